package datastore

import (
	"bytes"
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file has what a Keyspace asks of etcd alone: transactions of several keys.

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

// A Batch is changes that fit into one transaction. It has the last one for each key. The zero value is empty.
type Batch struct {
	changes map[string]Change
	bytes   int
}

// Len counts the keys.
func (b *Batch) Len() int { return len(b.changes) }

// HasRoomFor says whether the record can be added. An empty batch takes any.
func (b *Batch) HasRoomFor(record Record) bool {
	isSmallEnough := b.bytes+len(record.Key)+len(record.Value) <= mostBatchBytes
	return b.Len() == 0 || b.Len() < mostBatchKeys && isSmallEnough
}

// Add adds a change, in place of an earlier one of its key.
func (b *Batch) Add(change Change) {
	if b.changes == nil {
		b.changes = map[string]Change{}
	}
	b.changes[change.Key] = change
	b.bytes += len(change.Key) + len(change.Value)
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
		return fmt.Errorf("writing %d keys: %w", batch.Len(), err)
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
