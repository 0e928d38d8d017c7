package storage

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// This file has the work that a transfer's tasks do, outside any pass.

// target is the store and the place that the transfer fills.
func (s step) target(ctx context.Context) (catalog.Store, datastore.Place, error) {
	place := s.tenant().Place(s.placement().Transfer.ID)
	if isInPlace(s.placement()) {
		place.Purpose = datastore.ForData
	}
	store, err := s.targetStore(ctx)
	if err != nil {
		return store, place, plane.AsRetry(err) // a store can be mended without a change to the control plane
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

// prepareTarget shows that the pods could log in at the target. A migration also raises its revision now, which can take minutes.
func (s step) prepareTarget(ctx context.Context) error {
	if isInPlace(s.placement()) {
		return nil
	}
	store, place, err := s.target(ctx)
	if err != nil {
		return err
	}
	if err := claimAndProve(ctx, store, place); err != nil {
		return err
	}
	transfer := s.placement().Transfer
	if transfer.Restore != "" {
		return nil
	}
	return emptyAndRaise(ctx, store, place, transfer.Floor)
}

// claimAndProve makes the place, and logs in there as the pods would.
func claimAndProve(ctx context.Context, store catalog.Store, place datastore.Place) error {
	if err := untilServed(func() error { return store.Claim(ctx, place) }); err != nil {
		return err
	}
	connection, err := store.Connection(place.Tenant, nil, time.Now())
	if err != nil {
		return err
	}
	return store.ProveLogin(ctx, place.Tenant, connection)
}

func emptyAndRaise(ctx context.Context, store catalog.Store, place datastore.Place, floor int64) error {
	login, err := fence(ctx, store.FenceToErase, place)
	if err != nil {
		return err
	}
	return destination{store: store, login: login}.empty(ctx, floor)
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
		return login, plane.AsRetry(err) // to end the transfer would only begin it again, and stop the pods each time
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
	records := func(visit func(datastore.Record) error) error {
		return s.readVerified(ctx, from, s.withPresentKeys(header, visit))
	}
	return s.refillTarget(ctx, func(to destination) error {
		return to.replaceKeys(ctx, s.placement().Transfer.Floor, progress, records)
	})
}

// copyFromSource replaces the target's keys with those in the store in use, which it fences first.
func (s step) copyFromSource(ctx context.Context, progress *task.Progress) error {
	from, err := s.openFencedSource(ctx)
	if err != nil {
		return err
	}
	defer from.Close()
	return s.refillTarget(ctx, func(to destination) error {
		_, err := s.copyAtOneRevision(ctx, from, to, progress)
		return err
	})
}

// openFencedSource locks the pods out of the store in use, and opens their keys.
func (s step) openFencedSource(ctx context.Context) (*datastore.Keyspace, error) {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return nil, err
	}
	login, err := fence(ctx, source.FenceToRead, s.tenant().Place(datastore.ForData))
	if err != nil {
		return nil, err
	}
	return openSource(ctx, source, login)
}

func openSource(ctx context.Context, source catalog.Store, login datastore.Login) (*datastore.Keyspace, error) {
	from, err := source.Open(ctx, login)
	if err != nil {
		return nil, err
	}
	// Its pace is that of another store, which no tenant chooses. And a store that needs room is the one that tenants must be able to leave.
	from.IsUnhurried.Store(true)
	return from, nil
}

// copyAtOneRevision replaces the destination's keys with the source's as they are now, and returns the revision of that moment.
func (s step) copyAtOneRevision(ctx context.Context, from *datastore.Keyspace, to destination, progress *task.Progress) (int64, error) {
	revision, total, err := from.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	progress.Total.Store(total)
	err = to.replaceKeys(ctx, s.floorFor(revision), progress, func(visit func(datastore.Record) error) error { return from.Scan(ctx, revision, visit) })
	if copied := progress.Done.Load(); err == nil && copied != total {
		return 0, fmt.Errorf("the source counted %d keys, and gave %d", total, copied)
	}
	return revision, err
}

// floorFor is the floor for a copy of that revision, since the source has gone on since the plan. A floor of zero stays: the user has accepted a lower revision.
func (s step) floorFor(revision int64) int64 {
	if s.placement().Transfer.Floor == 0 {
		return 0
	}
	return revision
}

// refillTarget fences the target, and runs the work that changes its keys. Until that has succeeded, the place counts as having no data.
func (s step) refillTarget(ctx context.Context, work func(destination) error) error {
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
		return work(destination{store: store, login: login})
	})
}
