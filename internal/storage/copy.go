package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// This file has the work that a transfer's tasks do, outside any pass.

// writers share the wait for the store's disk.
const writers = 16

// target is the store and the place that the transfer fills.
func (s step) target(ctx context.Context) (catalog.Store, datastore.Place, error) {
	place := s.tenant().Place(s.placement().Transfer.ID)
	if isInPlace(s.placement()) {
		place.Purpose = datastore.ForData
	}
	store, err := s.targetStore(ctx)
	if err != nil {
		return store, place, asRetry(err) // a store can be mended without a change to the control plane
	}
	return store, place, nil
}

// untilServed repeats a change of a login while the store is busy with others'. A migration that fails is given up, perhaps with the pods stopped.
func untilServed(change func() error) error {
	for {
		if err := change(); plane.VerdictOf(err).Reason != v1alpha2.ReasonDataStoreBusy {
			return err
		}
	}
}

// fence runs one of the store's two verbs for that, however busy it is.
func fence(ctx context.Context, verb func(context.Context, datastore.Place) (datastore.Login, error), place datastore.Place) (login datastore.Login, err error) {
	err = untilServed(func() error {
		login, err = verb(ctx, place)
		return err
	})
	return login, err
}

// empty deletes a fenced place's keys, and raises the store's revision past the floor.
func empty(ctx context.Context, store catalog.Store, login datastore.Login, floor int64) error {
	log.FromContext(ctx).Info("Emptying the target, and raising its revision", "dataStore", store.Name, "revision", floor)
	return store.Empty(ctx, login, floor)
}

// prepareTarget shows that the pods could log in at the target. A migration also raises its revision now, which can take minutes.
func (s step) prepareTarget(ctx context.Context) error {
	if isInPlace(s.placement()) {
		return nil
	}
	store, place, err := s.target(ctx)
	if err != nil {
		return err
	}
	if err := untilServed(func() error { return store.Claim(ctx, place) }); err != nil {
		return err
	}
	connection, err := store.Connection(place.Tenant, nil, time.Now())
	if err != nil {
		return err
	}
	if err := store.ProveLogin(ctx, place.Tenant, connection); err != nil {
		return err
	}
	transfer := s.placement().Transfer
	if transfer.Restore != "" {
		return nil
	}
	login, err := fence(ctx, store.FenceToErase, place)
	if err != nil {
		return err
	}
	return empty(ctx, store, login, transfer.Floor)
}

// rereadBackup shows that the backup is still the one that was verified, and returns its size.
// It stalls if the backup has gone, has changed or cannot be reached, which ends the transfer.
func (s step) rereadBackup(ctx context.Context, from backup.Location) (data bulk, err error) {
	err = s.readVerified(ctx, from, func(record datastore.Record) error {
		data.add(record)
		return nil
	})
	if err != nil {
		return data, plane.Stall(v1alpha2.ReasonBackupRefused, "The backup cannot be read as it was verified. %s", plane.VerdictOf(err).Message)
	}
	return data, nil
}

// fenceInUse locks the pods out of the place whose data a restore replaces.
func (s step) fenceInUse(ctx context.Context) (datastore.Login, error) {
	store, err := s.storeInUse(ctx)
	if err != nil {
		return datastore.Login{}, err
	}
	login, err := fence(ctx, store.FenceToErase, s.tenant().Place(datastore.ForData))
	if err != nil {
		return login, asRetry(err) // to end the transfer would only begin it again, and stop the pods each time
	}
	return login, nil
}

// storeInUse opens the store whose data a restore replaces. If that is not the target, and is lost meanwhile, the data cannot be saved.
func (s step) storeInUse(ctx context.Context) (catalog.Store, error) {
	if isInPlace(s.placement()) {
		store, _, err := s.target(ctx)
		return store, err
	}
	store, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return store, cannotSave(err)
	}
	return store, nil
}

// asRetry keeps a stall from ending a restore's retries.
func asRetry(err error) plane.Verdict {
	verdict := plane.VerdictOf(err)
	verdict.State = plane.Retrying
	return verdict
}

// readVerified visits the backup's records, and fails at their end if they are not those that were verified.
func (s step) readVerified(ctx context.Context, from backup.Location, visit func(datastore.Record) error) error {
	summary, err := from.Read(ctx, visit)
	if err == nil && summary.Checksum != s.placement().Transfer.Checksum {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup %s has changed since it was verified.", from)
	}
	return err
}

// copyFromBackup replaces the target's keys with the backup's.
func (s step) copyFromBackup(ctx context.Context, from backup.Location, progress *task.Progress) error {
	exists, err := from.Exists(ctx)
	if err != nil {
		return err
	}
	if !exists {
		return missing(from)
	}
	header, err := from.Header(ctx)
	if err != nil {
		return err
	}
	progress.Total.Store(header.Records)
	return s.fillTarget(ctx, s.placement().Transfer.Floor, progress, func(visit func(datastore.Record) error) error {
		return s.readVerified(ctx, from, s.withPresentKeys(header, visit))
	})
}

// copyFromSource replaces the target's keys with those in the store in use, which it fences first.
func (s step) copyFromSource(ctx context.Context, progress *task.Progress) error {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return err
	}
	login, err := fence(ctx, source.FenceToRead, s.tenant().Place(datastore.ForData))
	if err != nil {
		return err
	}
	from, err := source.Open(ctx, login)
	if err != nil {
		return err
	}
	defer from.Close()
	// Its pace is that of another store, which no tenant chooses. And a store that needs room is the one that tenants must be able to leave.
	from.IsUnhurried.Store(true)
	revision, total, err := from.Snapshot(ctx)
	if err != nil {
		return err
	}
	progress.Total.Store(total)
	// The source has gone on since the plan. A floor of zero stays: the user has accepted a lower revision.
	floor := s.placement().Transfer.Floor
	if floor != 0 {
		floor = revision
	}
	err = s.fillTarget(ctx, floor, progress, func(visit func(datastore.Record) error) error { return from.Scan(ctx, revision, visit) })
	if copied := progress.Done.Load(); err == nil && copied != total {
		return fmt.Errorf("the source counted %d keys, and gave %d", total, copied)
	}
	return err
}

// fillTarget empties the target, and gives it the records.
func (s step) fillTarget(ctx context.Context, floor int64, progress *task.Progress, records archive.Source) error {
	store, place, err := s.target(ctx)
	if err != nil {
		return err
	}
	login, err := fence(ctx, store.FenceToErase, place)
	if err != nil {
		return err
	}
	transfer := s.placement().Transfer
	return store.Refill(ctx, login, cmp.Or(transfer.Restore, transfer.EarlierRestore), func() error {
		if err := empty(ctx, store, login, floor); err != nil {
			return err
		}
		return fill(ctx, store, login, progress, records)
	})
}

// fill writes the records into an empty place, and reads them back.
func fill(ctx context.Context, store catalog.Store, login datastore.Login, progress *task.Progress, records archive.Source) error {
	into, err := store.Open(ctx, login)
	if err != nil {
		return err
	}
	defer into.Close()
	log.FromContext(ctx).Info("Writing the keys", "dataStore", store.Name, "keys", progress.Total.Load())
	written, err := writeAll(ctx, into, records, progress)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		// Half of a copy is of no use, and would keep all the store's tenants from writing.
		overflowed := plane.Stall(v1alpha2.ReasonDoesNotFit, "DataStore %s has filled up during the copy, which has been erased again. Give it room, and the annotation %s a new value.", store.Name, v1alpha2.RetryAnnotation)
		return cmp.Or(store.Empty(ctx, login, 0), error(overflowed))
	}
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("Reading the keys back", "dataStore", store.Name)
	return readBack(ctx, into, written)
}

func writeAll(ctx context.Context, into *datastore.Keyspace, records archive.Source, progress *task.Progress) (tally, error) {
	var written tally
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	if into.IsKine {
		// When writes overlap, kine may fill the gap in its ids that one of them is about to take, and on MySQL that write then fails.
		group.SetLimit(1)
	}
	readErr := records(func(record datastore.Record) error {
		group.Go(func() error {
			progress.Done.Add(1)
			return into.Put(writing, record)
		})
		written.add(record)
		return writing.Err()
	})
	if err := group.Wait(); err != nil {
		return written, err
	}
	return written, readErr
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
