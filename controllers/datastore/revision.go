package datastore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file notices that a store has gone back in time, and has an external one raised. A managed one is rebuilt, in rebuild.go.

// A standing is how a store's mark compares with its copy.
type standing int

const (
	isCurrent standing = iota
	hasGoneBack
	// awaitsData is an empty store from which clusters have served, as before a dump is loaded. The copy must stay as it is, to judge that by.
	awaitsData
)

// standingOf compares the store's mark with its copy. A store that no cluster has served from has no watcher that could notice.
func (r *Reconciler) standingOf(ctx context.Context, store catalog.Store, held *tenure) (standing, error) {
	inside, err := store.ReadMark(ctx, store.UID)
	if err != nil {
		return isCurrent, err
	}
	// With only other DataStores' marks in it, this one was made again over old volumes, which may be out of date.
	isRestored := store.Spec.Managed != nil && inside.HasOnlyOthers
	if inside.Count >= held.mark.Count && !isRestored {
		return isCurrent, nil
	}
	tenants, err := store.Tenants(ctx)
	if err != nil || len(tenants) > 0 {
		return hasGoneBack, err
	}
	users, err := r.usersOf(ctx, store.Name)
	hasServed := func(kcp v1alpha2.KamajiControlPlane) bool { return kcp.Status.Initialized }
	if slices.ContainsFunc(users, hasServed) {
		return awaitsData, err
	}
	return isCurrent, err
}

// advanceMarkIfDue notes how far the store has come, now and then.
func (r *Reconciler) advanceMarkIfDue(ctx context.Context, store catalog.Store, held *tenure) error {
	if r.Now().Sub(held.mark.At).Abs() < renewEvery {
		return nil
	}
	return r.advanceMark(ctx, store, held)
}

// advanceMark writes to the store first, so that the copy is never ahead of a store that has not gone back.
func (r *Reconciler) advanceMark(ctx context.Context, store catalog.Store, held *tenure) error {
	count, err := store.AdvanceMark(ctx, store.UID)
	if err != nil {
		return err
	}
	held.mark.Count, held.mark.At, held.mark.Floor = count, r.Now().UTC(), 0
	return r.renew(ctx, held)
}

// followExternal keeps an external store's revision from going back. It says whether it has just had the tenants restart.
func (r *Reconciler) followExternal(ctx context.Context, object *hangarv1.DataStore, store catalog.Store, held *tenure) (isRaised bool, err error) {
	if held.mark.Floor == 0 {
		found, err := r.standingOf(ctx, store, held)
		if err != nil || found == awaitsData {
			return false, err
		}
		if found == isCurrent {
			return false, r.advanceMarkIfDue(ctx, store, held)
		}
		held.mark.Floor = floorAfter(held.mark, store, r.Now())
		log.FromContext(ctx).Info("The store has gone back in time", "floor", held.mark.Floor)
		if err := r.renew(ctx, held); err != nil {
			return false, err
		}
	}

	floor := held.mark.Floor
	if object.Annotations[v1alpha2.AcceptLowerRevisionAnnotation] == strconv.FormatInt(floor, 10) {
		floor = 1
	}
	if err := store.SetBehind(ctx, floor); err != nil {
		return false, err
	}
	if store.Etcd != nil {
		if err := raiseEtcd(ctx, store, floor); err != nil {
			return false, err
		}
	}
	return true, r.advanceMark(ctx, store, held)
}

// floorAfter is a revision that no watcher has seen. In etcd the mark is itself a revision, and each further one costs a write.
func floorAfter(last mark, store catalog.Store, now time.Time) int64 {
	if store.Etcd == nil {
		return datastore.RevisionAt(now)
	}
	return last.Count + datastore.Margin(now.Sub(last.At))
}

// raiseEtcd works for a part of one pass, and goes on in the next.
func raiseEtcd(ctx context.Context, store catalog.Store, floor int64) error {
	const longestStretch = 30 * time.Second
	ceiling, err := store.Ceiling(ctx)
	if err != nil {
		return err
	}
	if floor > ceiling {
		return plane.Stall(v1alpha2.ReasonRevisionTooLow, "etcd has gone back in time, too far to be raised from here, so its tenants are locked out. "+
			"Restore it with etcdutl snapshot restore --mark-compacted --bump-revision=%d. Or set the annotation %s to %[1]d, and restart every kubelet and pod of every tenant.",
			floor, v1alpha2.AcceptLowerRevisionAnnotation)
	}
	limited, cancel := context.WithTimeout(ctx, longestStretch)
	defer cancel()
	err = store.Etcd.Raise(limited, floor)
	if err != nil && limited.Err() != nil {
		return plane.Retry(v1alpha2.ReasonWentBack, "etcd has gone back in time. Its tenants are locked out until its revision has been raised to %d.", floor)
	}
	return err
}
