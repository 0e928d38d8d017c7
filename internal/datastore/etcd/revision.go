package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/dial"
)

const (
	// MostRaisingWrites bounds a raise of the revision, which only writes can bring about. Each takes space until it is compacted.
	MostRaisingWrites = 2_000_000
	// AlwaysAccepted is the size of a value that any etcd accepts.
	AlwaysAccepted = 1 << 20
	raiseKey       = "hangar/filler"
	raisingWriters = 64
	// emptyTimeout allows for a range that holds a whole quota.
	emptyTimeout = 2 * time.Minute
)

// Open implements datastore.Store.
func (s *Store) Open(ctx context.Context, login datastore.Login) (*datastore.Keyspace, error) {
	// A connection of its own, so that a bulk of data does not queue before other tenants' claims.
	client, err := Dial(s.network, s.endpoints, s.access.Credential)
	if err != nil {
		return nil, err
	}
	keys := &datastore.Keyspace{Client: client, Prefix: dataPrefix(login.Schema)}
	release, err := s.holdHistory(ctx, keys)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	keys.Close = func() {
		release()
		_ = client.Close() // every call has returned
	}
	return keys, nil
}

// OpenPrefix gives the keys below a prefix of someone else's etcd, once the credential has been shown to reach them.
func OpenPrefix(ctx context.Context, network dial.Network, access datastore.Access, prefix string) (*datastore.Keyspace, error) {
	server, err := Open(network, access, nil, false)
	if err != nil {
		return nil, err
	}
	err = server.attempt(ctx, func(ctx context.Context) error {
		_, err := server.client.Get(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return &datastore.Keyspace{Client: server.client, Prefix: prefix, Close: func() {
		_ = server.Close() // every call has returned
	}}, nil
}

// Delete implements datastore.Store.
func (s *Store) Delete(ctx context.Context, tenant datastore.Tenant, keys []string) error {
	var deletions []clientv3.Op
	for _, key := range keys {
		deletions = append(deletions, clientv3.OpDelete(dataPrefix(tenant.Schema)+key))
	}
	return s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.Txn(ctx).Then(deletions...).Commit()
		return err
	})
}

// Revision implements datastore.Store. All tenants share one.
func (s *Store) Revision(ctx context.Context, _ datastore.Tenant) (revision int64, err error) {
	err = s.attempt(ctx, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, raiseKey)
		if err == nil {
			revision = reply.Header.Revision
		}
		return err
	})
	return revision, err
}

// Ceiling implements datastore.Store.
func (s *Store) Ceiling(ctx context.Context) (int64, error) {
	revision, err := s.Revision(ctx, datastore.Tenant{})
	return revision + MostRaisingWrites, err
}

// Empty implements datastore.Store.
func (s *Store) Empty(ctx context.Context, login datastore.Login, floor int64) error {
	limited, cancel := context.WithTimeout(ctx, emptyTimeout)
	defer cancel()
	if _, err := s.client.Delete(limited, dataPrefix(login.Schema), clientv3.WithPrefix()); err != nil {
		return fmt.Errorf("emptying schema %s: %w", login.Schema, err)
	}
	return s.Raise(ctx, floor)
}

// Raise writes until the revision has passed the floor.
func (s *Store) Raise(ctx context.Context, floor int64) error {
	start, err := s.Revision(ctx, datastore.Tenant{})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for range raisingWriters {
		group.Go(func() (err error) {
			for revision := start; revision <= floor && err == nil; {
				err = s.attempt(ctx, func(ctx context.Context) error {
					reply, err := s.client.Put(ctx, raiseKey, "")
					if err == nil {
						revision = reply.Header.Revision
					}
					return err
				})
			}
			return err
		})
	}
	return group.Wait()
}

// Accepts says whether etcd accepts a value of that size, which depends on its --max-request-bytes. It stores nothing.
func (s *Store) Accepts(ctx context.Context, size int) (takes bool, err error) {
	const allowanceForKey = 1 << 10
	if size <= AlwaysAccepted {
		return true, nil
	}
	never := clientv3.Compare(clientv3.Version(raiseKey), "<", 0)
	err = s.attempt(ctx, func(ctx context.Context) error {
		_, err := s.client.Txn(ctx).If(never).Then(clientv3.OpPut(raiseKey, strings.Repeat(" ", size+allowanceForKey))).Commit()
		if errors.Is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted {
			return nil
		}
		takes = err == nil
		return err
	})
	return takes, err
}
