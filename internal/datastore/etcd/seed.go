package etcd

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/internal/datastore"
)

// IsEmpty says whether the tenant has no key.
func (s *Store) IsEmpty(ctx context.Context, tenant datastore.Tenant) (isEmpty bool, err error) {
	err = s.attempt(ctx, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, dataPrefix(tenant.Schema), clientv3.WithPrefix(), clientv3.WithCountOnly())
		isEmpty = err == nil && reply.Count == 0
		return err
	})
	return isEmpty, err
}

// Seed gives a tenant that has no key all of the records, and any other tenant none. So its API server may be starting meanwhile.
func (s *Store) Seed(ctx context.Context, tenant datastore.Tenant, records []datastore.Record) error {
	// etcd allows a transaction 128 operations, and each one within it as many as its parent has left over.
	const perPart = 100
	prefix := dataPrefix(tenant.Schema)
	var parts []clientv3.Op
	for part := range slices.Chunk(records, perPart) {
		var puts []clientv3.Op
		for _, record := range part {
			puts = append(puts, clientv3.OpPut(prefix+record.Key, string(record.Value)))
		}
		parts = append(parts, clientv3.OpTxn(nil, puts, nil))
	}
	isEmpty := clientv3.Compare(clientv3.CreateRevision(prefix).WithPrefix(), "=", 0)
	return s.attempt(ctx, func(ctx context.Context) error {
		if _, err := s.client.Txn(ctx).If(isEmpty).Then(parts...).Commit(); err != nil {
			return fmt.Errorf("seeding schema %s: %w", tenant.Schema, err)
		}
		return nil
	})
}
