package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// batchesAtOnce share the wait for etcd's disk.
const batchesAtOnce = 4

// A destination is the fenced place that a transfer fills.
type destination struct {
	store catalog.Store
	login datastore.Login
}

// empty deletes the keys, and raises the store's revision past the floor.
func (d destination) empty(ctx context.Context, floor int64) error {
	log.FromContext(ctx).Info("Emptying the target, and raising its revision", "dataStore", d.store.Name, "revision", floor)
	return d.store.Empty(ctx, d.login, floor)
}

// replaceKeys empties the place, writes the records, and reads them back.
func (d destination) replaceKeys(ctx context.Context, floor int64, progress *task.Progress, records archive.Source) error {
	if err := d.empty(ctx, floor); err != nil {
		return err
	}
	into, err := d.store.Open(ctx, d.login)
	if err != nil {
		return err
	}
	defer into.Close()

	var written tally
	tallied := func(visit func(datastore.Record) error) error {
		return records(func(record datastore.Record) error {
			written.add(record)
			progress.Done.Add(1)
			return visit(record)
		})
	}
	log.FromContext(ctx).Info("Writing the keys", "dataStore", d.store.Name, "keys", progress.Total.Load())
	if into.IsKine {
		// When writes overlap, kine may fill the gap in its ids that one of them is about to take, and on MySQL that write then fails.
		err = tallied(func(record datastore.Record) error { return into.Put(ctx, record) })
	} else {
		err = writeInBatches(ctx, into, tallied)
	}
	if err != nil {
		return d.eraseIfFull(ctx, err)
	}
	log.FromContext(ctx).Info("Reading the keys back", "dataStore", d.store.Name)
	return readBack(ctx, into, written)
}

// eraseIfFull deals with the failure of a write. Half of a copy is of no use, and in a full store would keep all tenants from writing.
func (d destination) eraseIfFull(ctx context.Context, failure error) error {
	if !errors.Is(failure, rpctypes.ErrNoSpace) {
		return failure
	}
	overflowed := plane.Stall(v1alpha2.ReasonDoesNotFit, "DataStore %s has filled up during the copy, which has been erased again. Give it room, and the annotation %s a new value.",
		d.store.Name, v1alpha2.RetryAnnotation)
	return cmp.Or(d.store.Empty(ctx, d.login, 0), error(overflowed))
}

func writeInBatches(ctx context.Context, into *datastore.Keyspace, records archive.Source) error {
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(batchesAtOnce)
	batches := datastore.Batcher{Send: func(batch datastore.Batch) error {
		group.Go(func() error { return into.Write(writing, batch) })
		return writing.Err()
	}}
	readErr := records(func(record datastore.Record) error { return batches.Add(datastore.Change{Record: record}) })
	if readErr == nil {
		readErr = batches.Flush()
	}
	return cmp.Or(group.Wait(), readErr)
}

func readBack(ctx context.Context, from *datastore.Keyspace, written tally) error {
	revision, _, err := from.Snapshot(ctx)
	if err != nil {
		return err
	}
	var found tally
	err = from.Scan(ctx, revision, func(record datastore.Record) error {
		found.add(record)
		return nil
	})
	if err == nil && found != written {
		return fmt.Errorf("%d keys were written, and the %d that were read back differ from them", written.count, found.count)
	}
	return err
}

// A tally sums up records in any order, since stores sort differently. It leaves out those that may expire meanwhile.
type tally struct {
	count int64
	sum   [sha256.Size]byte
}

func (t *tally) add(record datastore.Record) {
	if record.TTL != 0 {
		return
	}
	value := sha256.Sum256(record.Value)
	both := sha256.Sum256(append(value[:], record.Key...))
	subtle.XORBytes(t.sum[:], t.sum[:], both[:])
	t.count++
}
