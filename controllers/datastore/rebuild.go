package datastore

import (
	"context"
	"crypto/rand"
	"slices"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has the phases of a managed etcd's rebuild in which its members run. The package managed has the rules, and the other phases.

// rebuildInputs are what one pass has found.
type rebuildInputs struct {
	members   managed.Etcd
	keys      managed.Keys
	snapshots managed.Snapshots
	// store is nil unless it has just answered.
	store *catalog.Store
	held  *tenure
	// isSpecUsable is as in managed.Applied.
	isSpecUsable bool
}

// rebuildOutcome is the result of followRebuild.
type rebuildOutcome struct {
	// underWay keeps the store from being ready. request says why an annotation is not acted on.
	underWay, request plane.Verdict
	// isRaised is true if a rebuild has just ended that tenants have to follow.
	isRaised bool
	// markErr is from noting how far the store has come. It serves without that.
	markErr error
}

// followRebuild begins the rebuild that is due, or does the work of the one that is under way. Without one, it advances the mark.
func (r *Reconciler) followRebuild(ctx context.Context, in rebuildInputs) (result rebuildOutcome) {
	rebuilds := in.keys.Rebuilds
	facts := managed.RebuildFacts{
		ID: rand.Text(), Asked: in.members.Asked(), IsSpecUsable: in.isSpecUsable,
		Answers: in.store != nil, Snapshots: in.snapshots.Names, KeeperAnswers: in.snapshots.HasAnswered, Now: r.Now(),
	}
	found := isCurrent
	if in.store != nil && rebuilds.Current.Phase == "" {
		var err error
		found, err = r.standingOf(ctx, *in.store, in.held)
		if err != nil {
			return rebuildOutcome{markErr: err}
		}
	}
	facts.HasGoneBack = found == hasGoneBack
	next, request := rebuilds.Begin(facts)
	result.request = request
	switch {
	case next != rebuilds:
		result.underWay = plane.VerdictOr(in.members.SaveRebuilds(ctx, r.Host, in.keys, next), saving(next.Current))
	case in.store == nil || found == awaitsData:
	case rebuilds.Current.Phase == managed.Saving:
		result.underWay = plane.VerdictOr(r.saveFirst(ctx, in), saving(rebuilds.Current))
	case rebuilds.Current.Phase == managed.Starting:
		err := r.finishRebuild(ctx, in)
		result.underWay = plane.VerdictOf(err)
		result.isRaised = err == nil && rebuilds.Current.From != ""
	default:
		result.markErr = r.advanceMarkIfDue(ctx, *in.store, in.held)
	}
	return result
}

// markRestored notes on the object that its restore-snapshot is being acted on.
func (r *Reconciler) markRestored(ctx context.Context, store *hangarv1.DataStore, rebuilds managed.Rebuilds) error {
	asked := managed.For(store).Asked()
	if asked.Restored == asked.Restore || !rebuilds.IsRestoring(asked.Restore) {
		return nil
	}
	return r.annotate(ctx, store, hangarv1.RestoredSnapshotAnnotation, asked.Restore)
}

func saving(rebuild managed.Rebuild) plane.Verdict {
	if rebuild.From != rebuild.Saved {
		return plane.Retry(v1alpha2.ReasonRebuilding, "The store is about to be rebuilt from the snapshot %s.", rebuild.From)
	}
	return plane.Retry(v1alpha2.ReasonRebuilding, "The store has gone back in time, or was asked to raise its revision. "+
		"Its tenants are locked out, and it is rebuilt from a new snapshot.")
}

// saveFirst is the work of Saving. The tenants are locked out before the snapshot, so that it has every write that was acknowledged.
func (r *Reconciler) saveFirst(ctx context.Context, in rebuildInputs) error {
	rebuild := in.keys.Rebuilds.Current
	if slices.Contains(in.snapshots.Names, rebuild.Saved) {
		return in.members.SaveRebuilds(ctx, r.Host, in.keys, in.keys.Rebuilds.Advanced())
	}
	err := in.store.SetBehind(ctx, rebuild.Revision)
	// A full store takes no fence. Going back to a snapshot is one way out of that, and drops the last writes anyway.
	goesWithoutFence := plane.VerdictOf(err).Reason == v1alpha2.ReasonSpaceAlarm && rebuild.From != rebuild.Saved
	if err != nil && !goesWithoutFence {
		return err
	}
	if !in.snapshots.HasAnswered {
		return plane.Retry(v1alpha2.ReasonRebuilding, "The tenants are locked out, and the rebuild waits for a snapshot of the present data. %s", in.snapshots.Verdict.Message)
	}
	if err := in.members.AskForSnapshot(ctx, r.Host, in.keys); err != nil || in.snapshots.Failure == "" {
		return err
	}
	return plane.Retry(v1alpha2.ReasonRebuilding, "The tenants are locked out, and the rebuild waits for a snapshot of the present data, which fails: %s", in.snapshots.Failure)
}

// finishRebuild is the work of Starting. The claims of an older snapshot do not know yet that their tenants have to restart.
func (r *Reconciler) finishRebuild(ctx context.Context, in rebuildInputs) error {
	if err := in.store.SetBehind(ctx, in.keys.Rebuilds.Current.Revision); err != nil {
		return err
	}
	if err := r.advanceMark(ctx, *in.store, in.held); err != nil {
		return err
	}
	return in.members.SaveRebuilds(ctx, r.Host, in.keys, in.keys.Rebuilds.Advanced())
}
