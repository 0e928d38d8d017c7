package datastore

import (
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// This file changes stored values while the tenant's API servers run, and keeps the note of which key they are under.

// rewriters share the wait for the store's disk.
const rewriters = 8

// A Rewrite changes the values of some keys.
type Rewrite struct {
	// Prefix picks the keys. It ends in a slash, and is given without the tenant's.
	Prefix string
	// Change gives a value's replacement. It reports false for one that needs none.
	Change func(value []byte) ([]byte, bool)
	// Budget is how many bytes may be written, since each old value stays until the store is compacted. Zero is no bound.
	Budget int64
	// Looked is called for each key, with the number of all.
	Looked func(total int64)
}

var errBudgetSpent = errors.New("the budget is spent")

// Rewrite reports false if the budget ran out first. It is safe to run again, and then writes only what is left.
func (k *Keyspace) Rewrite(ctx context.Context, rewrite Rewrite) (isComplete bool, err error) {
	part := &Keyspace{Client: k.Client, Prefix: k.Prefix + rewrite.Prefix, IsKine: k.IsKine}
	revision, total, err := part.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(rewriters)
	if k.IsKine { // on MySQL, one of two writes that overlap may fail
		group.SetLimit(1)
	}
	var spent int64
	scanErr := part.Scan(writing, revision, func(record Record) error {
		k.moved.Add(SizeOf(record.Key, record.Value))
		rewrite.Looked(total)
		if _, needsChange := rewrite.Change(record.Value); !needsChange {
			return nil
		}
		if rewrite.Budget > 0 && spent >= rewrite.Budget {
			return errBudgetSpent
		}
		spent += SizeOf(record.Key, record.Value)
		group.Go(func() error { return part.replace(writing, record.Key, rewrite.Change) })
		return nil
	})
	if err := group.Wait(); err != nil {
		return false, err
	}
	if errors.Is(scanErr, errBudgetSpent) {
		return false, nil
	}
	return scanErr == nil, scanErr
}

// replace changes a key's present value. If someone else writes or deletes it meanwhile, theirs stands, and is looked at in its turn.
func (k *Keyspace) replace(ctx context.Context, name string, change func([]byte) ([]byte, bool)) error {
	key := k.Prefix + name
	for {
		present, err := k.get(ctx, key)
		if err != nil {
			return fmt.Errorf("reading key %q: %w", name, err)
		}
		if len(present.Kvs) == 0 {
			return nil
		}
		entry := present.Kvs[0]
		value, needsChange := change(entry.Value)
		if !needsChange {
			return nil
		}
		// kine knows an update only in the shape that the API server gives it.
		reply, err := call(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return k.Client.Txn(ctx).
				If(clientv3.Compare(clientv3.ModRevision(key), "=", entry.ModRevision)).
				Then(clientv3.OpPut(key, string(value), clientv3.WithLease(clientv3.LeaseID(entry.Lease)))).
				Else(clientv3.OpGet(key)).
				Commit()
		})
		if err != nil {
			return fmt.Errorf("writing key %q: %w", name, err)
		}
		if reply.Succeeded {
			return nil
		}
	}
}

// EncryptedWith implements Claims.
func (l *Ledger) EncryptedWith(ctx context.Context, tenant Tenant) (keyName string, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, held claim) error {
		keyName = held.EncryptedWith
		return nil
	})
	return keyName, err
}

// NoteEncryptedWith implements Claims. It fails if the data is being replaced, or has gone back in time.
func (l *Ledger) NoteEncryptedWith(ctx context.Context, tenant Tenant, keyName string) error {
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if held.Holder != holderOf(tenant) {
			return Missing(tenant)
		}
		if held.Fenced || held.Floor != 0 {
			return errors.New("the data was replaced, or went back in time, while it was being rewritten")
		}
		held.EncryptedWith = keyName
		_, err := l.write(ctx, entry, held)
		return err
	})
}
