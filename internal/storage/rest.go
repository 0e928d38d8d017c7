package storage

import (
	"context"
	"maps"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
)

// workAtRest is the work of the phases in which no transfer is under way: it follows the spec's corrections, erases leftovers, and plans.
func (s step) workAtRest(ctx context.Context, phase v1alpha2.TransferPhase) Facts {
	request, placement := s.request(), s.placement()
	if phase != v1alpha2.TransferVerifying {
		s.Tasks.Stop(s.Spec.Self())
	}
	if !request.hasData(placement) && request.namesAnotherPlace(placement) {
		isUnused, err := s.dropIfUnused(ctx)
		if isUnused || err != nil {
			return Facts{IsUnused: isUnused, Verdict: plane.VerdictOf(err)}
		}
	}
	if problems := request.checkOverrides(placement); len(problems) > 0 {
		return Facts{Verdict: plane.InvalidSpec(problems)}
	}
	if !maps.Equal(placement.Overrides, request.Overrides) {
		return Facts{} // Next takes them over
	}
	erased, trouble := s.eraseLeftovers(ctx)
	if len(erased) > 0 {
		return Facts{Erased: erased}
	}
	if problems := request.checkNames(placement); len(problems) > 0 {
		return Facts{Verdict: plane.InvalidSpec(problems)}
	}

	switch phase {
	case v1alpha2.TransferVerifying:
		return s.planRestore(ctx)
	case v1alpha2.TransferPending:
		if request.IsStoreImplied { // the data is in its place, and stays there once it has served
			return Facts{}
		}
		return s.planMigration(ctx)
	case v1alpha2.TransferInterrupted:
		return Facts{Verdict: interrupted(placement)}
	case v1alpha2.TransferFailed:
		return Facts{Verdict: failed(placement, request)}
	default:
		return Facts{Verdict: trouble}
	}
}

func interrupted(p plane.Placement) plane.Verdict {
	verdict := plane.Stall(v1alpha2.ReasonDataMissing, "A restore was given up after it had begun to replace the data. Set spec.restore again.")
	if p.SafetyBackup != "" {
		verdict.Message += " The data from before it is in Backup " + p.SafetyBackup + "."
	}
	return verdict
}

func failed(p plane.Placement, r Request) plane.Verdict {
	if r.pendingRestore(p) != "" {
		return plane.Stall(v1alpha2.ReasonSafetyBackupFailed, "The cluster serves on its own data. To try again, give the annotation %s a new value. %s", v1alpha2.RetryAnnotation, p.Failed.Message)
	}
	return plane.Stall(v1alpha2.ReasonMigrationFailed, "The migration to DataStore %s failed, and %s serves on. To try again, give the annotation %s a new value. The cause: %s",
		r.Store, p.Store, v1alpha2.RetryAnnotation, p.Failed.Message)
}

// dropIfUnused says whether the place in use was never granted, and then removes any reservation of it.
func (s step) dropIfUnused(ctx context.Context) (isUnused bool, err error) {
	store, err := s.Stores.ReadyUnlessEmpty(ctx, s.placement().Store)
	if store == nil {
		return err == nil, err
	}
	holds, err := store.Holds(ctx, s.tenant())
	if holds || err != nil {
		return false, err
	}
	err = store.Drop(ctx, s.tenant().Place(datastore.ForData))
	return err == nil, err
}

// eraseLeftovers erases those that are no longer needed. It returns them, and the verdict on any that could not be erased.
func (s step) eraseLeftovers(ctx context.Context) (erased []plane.Leftover, trouble plane.Verdict) {
	hasArrived := sync.OnceValue(func() bool { return s.hasArrived(ctx) })
	for _, left := range s.placement().Leftovers {
		// The pods do not stop for a new override, so those that look settled may still have the old one.
		hasNewOverrides := s.Pods != nil && s.Pods.OverrideStores == s.placement().OverrideStores()
		if left.Purpose == datastore.ForOverride && !hasNewOverrides {
			continue
		}
		wasInUse := left.Purpose == datastore.ForData || left.Purpose == datastore.ForOverride
		mayGo := !wasInUse || hasArrived()
		if !mayGo {
			continue
		}
		if err := s.erase(ctx, left); err != nil {
			trouble = plane.Worst(trouble, plane.VerdictOf(err))
			continue
		}
		erased = append(erased, left)
	}
	return erased, trouble
}

// hasArrived says whether the pods serve from the place in use, or are asleep on it. A former place is kept until then.
func (s step) hasArrived(ctx context.Context) bool {
	if pods := s.Pods; pods != nil && pods.Available > 0 && !pods.RollingOut && pods.Leaving == 0 {
		return true
	}
	if !scale.IsAsleep(s.Spec, s.Record.Sleep) && s.request().hasData(s.placement()) {
		return false
	}
	store, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return false
	}
	holds, _ := store.Holds(ctx, s.tenant()) // if that is not known, the former place stays
	return holds
}

// erase removes one leftover. One in a store that has been given up counts as erased.
func (s step) erase(ctx context.Context, left plane.Leftover) error {
	err := s.fenceAndDrop(ctx, left)
	if err == nil {
		return nil
	}
	isGivenUp := s.Stores.IsGivenUp(ctx, left.Store)
	if !isGivenUp {
		return notErased(left.Store, err)
	}
	return nil
}

func notErased(store string, cause error) plane.Verdict {
	return plane.Retry(v1alpha2.ReasonWaitingForDataStore, "An old copy of the data cannot be erased from DataStore %s. If that store is lost, delete it. %v", store, cause)
}

func (s step) fenceAndDrop(ctx context.Context, left plane.Leftover) error {
	store, err := s.Stores.ReadyUnlessEmpty(ctx, left.Store)
	if store == nil {
		return err
	}
	isInUseAgain := left.Store == s.placement().Store && left.Purpose != datastore.ForOverride
	if isInUseAgain {
		return nil
	}
	place := s.tenant().Place(left.Purpose)
	holds, err := store.Holds(ctx, place.Tenant)
	if err != nil {
		return err
	}
	// A store that was down during a restore has not been fenced.
	if holds && left.Purpose == datastore.ForData {
		if _, err := store.FenceToErase(ctx, place); err != nil {
			return err
		}
	}
	log.FromContext(ctx).Info("Erasing a former place of the data", "dataStore", left.Store)
	return store.Drop(ctx, place)
}
