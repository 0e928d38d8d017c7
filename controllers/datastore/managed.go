package datastore

import (
	"cmp"
	"context"
	"errors"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// reconcileManaged is the pass of an etcd that Hangar runs.
func (r *Reconciler) reconcileManaged(ctx context.Context, store *hangarv1.DataStore, held *tenure) (pass outcome) {
	members := managed.For(store)
	applied, awaited, err := r.applyInTurn(ctx, store)
	pass.Apply = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, ""))
	pass.Expiry = applied.Expiry
	pass.awaitedStore = awaited
	if applied.IsRolling || applied.IsOnTrial {
		pass.awaitedStore = store.Name
	}
	observed := members.Observe(ctx, r.Host)
	pass.ReadyMembers, pass.Apart = observed.Ready, observed.Apart
	if applied.Keys == nil {
		pass.Serve = pass.Apply
		return pass
	}

	in := rebuildInputs{members: members, keys: *applied.Keys, held: held, isSpecUsable: applied.IsSpecUsable}
	in.snapshots = members.Snapshots(ctx, r.Host, *store.Spec.Managed, in.keys, r.Now())
	pass.Snapshots = status.StoreSnapshots{Verdict: in.snapshots.Verdict, Names: in.snapshots.Names, HasAnswered: in.snapshots.HasAnswered}
	hasQuorum := observed.Ready >= managed.Quorum && !in.keys.Rebuilds.Current.KeepsMembersDown()
	switch {
	case hasQuorum:
		in.store, in.keys, err = r.secureManaged(ctx, store, in.keys)
		pass.Serve = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, "etcd has a quorum, and keeps its tenants apart."))
		if observed.Trouble.Reason != v1alpha2.ReasonPodsStarting {
			pass.Heal = observed.Trouble
		}
	case pass.Apply.IsDone() || applied.IsOnTrial: // a trial is never why the members are down
		pass.Serve = observed.Trouble
	default:
		pass.Serve = pass.Apply
	}

	rebuild := r.followRebuild(ctx, in)
	pass.Serve = cmp.Or(rebuild.underWay, pass.Serve)
	pass.Request = rebuild.request
	pass.upkeepErr = errors.Join(rebuild.markErr, r.markRestored(ctx, store, in.keys.Rebuilds))
	if rebuild.isRaised {
		pass.RaisedAt = r.Now()
	}
	if in.store == nil {
		return pass
	}
	// A rebuild may be waiting for room, which only the upkeep frees.
	var healing plane.Verdict
	if pass.Serve.IsDone() {
		healing = plane.VerdictOf(members.Heal(ctx, r.Host, in.store.Etcd))
	}
	pass.Heal = cmp.Or(healing, pass.Heal)
	pass.Measure, err = r.maintainEtcd(ctx, *in.store, managed.MayPauseMember(observed.Ready, applied.IsRolling, healing))
	pass.upkeepErr = errors.Join(pass.upkeepErr, err, members.RetainVolumes(ctx, r.Host))
	return pass
}

// applyInTurn gives a new default image to one store at a time, so that one which cannot serve costs one member in all.
// It names the store that goes first, if this one has to wait.
func (r *Reconciler) applyInTurn(ctx context.Context, store *hangarv1.DataStore) (applied managed.Applied, awaited string, err error) {
	members, spec := managed.For(store), *store.Spec.Managed
	running, err := members.Running(ctx, r.Host)
	if err != nil {
		return managed.Applied{}, "", err
	}
	hasNewDefault := spec.Image == "" && running.Image != "" && running.Image != r.Mirror.EtcdImage()
	// Members that are being replaced may be stuck, and the new image may be the correction.
	if hasNewDefault && !running.IsRolling {
		r.newImage.Lock()
		defer r.newImage.Unlock()
		awaited, err = members.OtherRollingTo(ctx, r.Host, r.Mirror.EtcdImage())
		if err != nil {
			return managed.Applied{}, store.Name, err
		}
	}
	if awaited != "" {
		spec.Image = running.Image
	}
	applied, err = members.Apply(ctx, r.Host, spec, r.Mirror, r.OwnImage, r.Now())
	return applied, awaited, err
}

// secureManaged turns authentication on in a store that has a quorum, and notes that it has formed. The store is nil if that fails.
func (r *Reconciler) secureManaged(ctx context.Context, store *hangarv1.DataStore, keys managed.Keys) (*catalog.Store, managed.Keys, error) {
	opened, err := r.secure(ctx, store)
	if err != nil {
		return nil, keys, err
	}
	keys, err = managed.For(store).MarkFormed(ctx, r.Host, keys)
	if err != nil {
		return nil, keys, err
	}
	return &opened, keys, r.markServed(ctx, store)
}

// maintainEtcd erases what no one is left to claim, measures, compacts and defragments. One that fails keeps no other from being tried.
func (r *Reconciler) maintainEtcd(ctx context.Context, store catalog.Store, mayPauseMember bool) (status.StoreFigures, error) {
	sweepErr := r.Stores.Sweep(ctx, store)
	figures, space, measureErr := r.measureEtcd(ctx, store)
	if figures.Usage == nil {
		return figures, errors.Join(sweepErr, measureErr)
	}
	compactErr := store.Etcd.Compact(ctx, space, r.Now())
	var defragmentErr error
	if mayPauseMember {
		defragmentErr = store.Etcd.FreeSpace(ctx, space)
	}
	return figures, errors.Join(sweepErr, measureErr, compactErr, defragmentErr)
}
