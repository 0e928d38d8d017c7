package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file has the work of a transfer whose source is not one of Hangar's stores. The package conversion has its state, and orders it.

// LeaderLeases are the keys of the leases that stopped pods leave behind. A new leader would wait a whole lease duration for them.
var LeaderLeases = []string{"leases/kube-system/kube-controller-manager", "leases/kube-system/kube-scheduler"}

// kamajisWebhooks are the keys of those by which Kamaji refuses a tenant's writes, as in a migration. They fail closed, and nothing else would remove them.
var kamajisWebhooks = []string{"validatingwebhookconfigurations/kamaji-freeze", "validatingwebhookconfigurations/kamaji-write-permissions"}

// An Import brings data into the place that its keys name.
type Import struct {
	*Reconciler
	Spec *plane.Plane
	// Keys have the target as their placement. Check needs none.
	Keys keyring.Keys
	// Prefix is the one that the data has been written under.
	Prefix string
}

// A Measure is what one reading of the data has shown.
type Measure struct {
	revision int64
	bulk     bulk
	// boundKey has a value that can be read only under its present prefix, if any has.
	boundKey string
}

// MeasureData reads all of it.
func MeasureData(ctx context.Context, from datastore.Reader, progress *task.Progress) (measure Measure, err error) {
	measure.revision, err = snapshotOf(ctx, from, progress)
	if err != nil {
		return measure, err
	}
	err = from.Scan(ctx, measure.revision, func(record datastore.Record) error {
		progress.Done.Add(1)
		measure.bulk.add(record)
		if atrest.IsBoundToKey(record.Value) {
			measure.boundKey = record.Key
		}
		return nil
	})
	return measure, err
}

// snapshotOf gives the revision to read at. It fails if there are no keys, since an empty place must not pass for a cluster's data.
func snapshotOf(ctx context.Context, from datastore.Reader, progress *task.Progress) (int64, error) {
	revision, total, err := from.Snapshot(ctx)
	if err == nil && total == 0 {
		return 0, plane.Retry(v1alpha2.ReasonDataMissing, "The source holds no keys of this cluster.")
	}
	progress.Total.Store(total)
	return revision, err
}

// Target opens the store that the spec asks for, if the cluster may use it.
func (i Import) Target(ctx context.Context) (catalog.Store, error) {
	return i.openTarget(ctx, i.Spec.Identity, i.Spec.DataStore, i.Spec.WantedPlacement(""))
}

func (i Import) place() datastore.Place {
	return i.Keys.Tenant(i.Spec.Identity).Place(datastore.ForImport)
}

// Check stalls unless the target could take and serve that data. It writes nothing there.
func (i Import) Check(ctx context.Context, measure Measure) error {
	if measure.boundKey != "" {
		if err := i.checkPrefix(measure.boundKey); err != nil {
			return err
		}
	}
	target, err := i.Target(ctx)
	if err != nil {
		return err
	}
	if space := i.Stores.WithSpace(ctx, target.Name, plane.Verdict{}); space.State == plane.Stalled {
		return space
	}
	if err := i.checkFitFor(ctx, datastore.Tenant{}, target, measure.bulk); err != nil {
		return err
	}
	_, err = reachableFloor(ctx, i.Spec, target, measure.revision)
	return err
}

// checkPrefix stalls unless the value of that key would keep its whole key.
func (i Import) checkPrefix(boundKey string) error {
	if "/"+i.Spec.Spec.DataStoreSchema == i.Prefix {
		return nil
	}
	return plane.Stall(v1alpha2.ReasonInvalidSpec, "%.300s is encrypted with aesgcm or KMS, which binds it to its key. Set spec.dataStoreSchema to %s, in a store that has no schema of that name.",
		boundKey, i.Prefix[1:])
}

// Prepare does all that can be done while the source serves: it makes the place, tries its login, and raises its revision.
func (i Import) Prepare(ctx context.Context, from datastore.Reader) error {
	revision, _, err := from.Snapshot(ctx)
	if err != nil {
		return err
	}
	target, floor, err := i.targetAndFloor(ctx, revision)
	if err != nil {
		return err
	}
	if err := claimAndProve(ctx, target, i.place()); err != nil {
		return err
	}
	return emptyAndRaise(ctx, target, i.place(), floor)
}

func (i Import) targetAndFloor(ctx context.Context, revision int64) (catalog.Store, int64, error) {
	target, err := i.Target(ctx)
	if err != nil {
		return target, 0, err
	}
	floor, err := reachableFloor(ctx, i.Spec, target, revision)
	return target, floor, err
}

// Copy replaces the place's keys with the source's, and reads them back. Nothing may write to the source, and it fails if anything has.
func (i Import) Copy(ctx context.Context, from datastore.Reader, progress *task.Progress) error {
	revision, err := snapshotOf(ctx, from, progress)
	if err != nil {
		return err
	}
	target, floor, err := i.targetAndFloor(ctx, revision)
	if err != nil {
		return err
	}
	login, err := fence(ctx, target.FenceToErase, i.place())
	if err != nil {
		return err
	}
	records := func(visit func(datastore.Record) error) error {
		return from.Scan(ctx, revision, i.asServed(visit, progress))
	}
	return target.Refill(ctx, login, "", func() error {
		if err := (destination{store: target, login: login}).replaceKeys(ctx, floor, progress, records); err != nil {
			return err
		}
		if copied, total := progress.Done.Load(), progress.Total.Load(); copied != total {
			return fmt.Errorf("the source counted %d keys, and gave %d", total, copied)
		}
		isWritten, err := from.IsWrittenAfter(ctx, revision)
		if isWritten {
			return errors.New("something has written to the source during the copy, so an API server may still run")
		}
		return err
	})
}

// asServed turns the source's records into those that the built-in engine is to start on. It counts those that it leaves out as done.
func (i Import) asServed(visit func(datastore.Record) error, progress *task.Progress) func(datastore.Record) error {
	hasOwnEncryption := workload.HasOwnEncryption(i.Spec.Spec)
	rewriter := atrest.NewRewriter(nil, i.Keys.Encryption[0])
	return func(record datastore.Record) error {
		if slices.Contains(LeaderLeases, record.Key) || slices.Contains(kamajisWebhooks, record.Key) {
			progress.Done.Add(1)
			return nil
		}
		if atrest.IsBoundToKey(record.Value) {
			if err := i.checkPrefix(record.Key); err != nil {
				return err
			}
		}
		if !hasOwnEncryption {
			record.Value = rewriter.Protect(record.Key, record.Value)
		}
		return visit(record)
	}
}

// DropImports erases what the control plane's imports have left in those stores. A store that has been given up counts as erased.
func (r *Reconciler) DropImports(ctx context.Context, id plane.Identity, stores []string) error {
	for _, name := range stores {
		store, err := r.Stores.ReadyUnlessEmpty(ctx, name)
		if store != nil {
			err = store.DropImports(ctx, id.UID)
		}
		if err != nil && !r.Stores.IsGivenUp(ctx, name) {
			return notErased(name, err)
		}
	}
	return nil
}
