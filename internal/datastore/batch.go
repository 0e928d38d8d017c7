package datastore

import (
	"bytes"
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file has what a Keyspace asks of etcd alone, which is mostly transactions of several keys.

// The bounds of a Batch are well within etcd's defaults, which are 128 operations and 1.5 MiB, and keep it from delaying other tenants' writes.
const (
	mostBatchKeys  = 100
	mostBatchBytes = 512 << 10
)

// A Change is the writing of a key, or its deletion.
type Change struct {
	Record
	IsDeletion bool
}

// A Batch is changes that fit into one transaction. It has the last one for each key.
type Batch struct {
	changes map[string]Change
	bytes   int
}

// A Batcher packs changes into batches.
type Batcher struct {
	// Send takes each batch that is complete, in the order of the changes.
	Send func(Batch) error

	open Batch
}

// Add adds a change, in place of an earlier one of its key. It sends the open batch first if that has no room. An empty one takes any.
func (b *Batcher) Add(change Change) error {
	size := len(change.Key) + len(change.Value)
	hasRoom := len(b.open.changes) < mostBatchKeys && b.open.bytes+size <= mostBatchBytes
	if !hasRoom {
		if err := b.Flush(); err != nil {
			return err
		}
	}
	if b.open.changes == nil {
		b.open.changes = map[string]Change{}
	}
	b.open.changes[change.Key] = change
	b.open.bytes += size
	return nil
}

// Flush sends the open batch, unless that is empty.
func (b *Batcher) Flush() error {
	batch := b.open
	if len(batch.changes) == 0 {
		return nil
	}
	b.open = Batch{}
	return b.Send(batch)
}

// Write makes all of the changes, or none. It is safe for concurrent use.
func (k *Keyspace) Write(ctx context.Context, batch Batch) error {
	k.moved.Add(int64(batch.bytes))
	var operations []clientv3.Op
	for key, change := range batch.changes {
		if change.IsDeletion {
			operations = append(operations, clientv3.OpDelete(k.Prefix+key))
			continue
		}
		lease, err := k.lease(ctx, change.TTL)
		if err != nil {
			return fmt.Errorf("making a lease: %w", err)
		}
		operations = append(operations, clientv3.OpPut(k.Prefix+key, string(change.Value), clientv3.WithLease(lease)))
	}
	if _, err := k.commit(ctx, operations...); err != nil {
		return fmt.Errorf("writing %d keys: %w", len(batch.changes), err)
	}
	return nil
}

// Verify fails unless the keys are as the changes leave them. It leaves out those that may have expired.
func (k *Keyspace) Verify(ctx context.Context, batch Batch) error {
	var expected []Change
	var reads []clientv3.Op
	for key, change := range batch.changes {
		if change.TTL == 0 {
			expected = append(expected, change)
			reads = append(reads, clientv3.OpGet(k.Prefix+key))
		}
	}
	reply, err := k.commit(ctx, reads...)
	if err != nil {
		return fmt.Errorf("reading %d keys back: %w", len(reads), err)
	}
	for i, change := range expected {
		found := reply.Responses[i].GetResponseRange().Kvs
		isGone := len(found) == 0
		if isGone != change.IsDeletion || !isGone && !bytes.Equal(found[0].Value, change.Value) {
			return fmt.Errorf("the key %.300q that was read back differs from what was written", change.Key)
		}
	}
	return nil
}

// Revision gives the store's present revision. Unlike Snapshot, it takes no longer for many keys.
func (k *Keyspace) Revision(ctx context.Context) (int64, error) {
	reply, err := k.get(ctx, k.Prefix, clientv3.WithCountOnly())
	if err != nil {
		return 0, fmt.Errorf("reading the revision: %w", err)
	}
	return reply.Header.Revision, nil
}

// CountLasting counts the keys without the events, which each store lets expire in its own time.
func (k *Keyspace) CountLasting(ctx context.Context) (int64, error) {
	count := func(prefix string) clientv3.Op {
		return clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	}
	reply, err := k.commit(ctx, count(k.Prefix), count(k.Prefix+"events/"))
	if err != nil {
		return 0, fmt.Errorf("counting the keys: %w", err)
	}
	all, events := reply.Responses[0].GetResponseRange(), reply.Responses[1].GetResponseRange()
	return all.Count - events.Count, nil
}

func (k *Keyspace) commit(ctx context.Context, operations ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return call(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return k.Client.Txn(ctx).Then(operations...).Commit()
	})
}
