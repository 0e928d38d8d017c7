// Package datastore reconciles DataStores: it runs each managed etcd, and reports whether a store may take tenants.
package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/status"
)

// checkEvery is how often a store is asked whether it still serves. Its pods' readiness is watched besides.
const checkEvery = 15 * time.Second

// Reconciler reconciles DataStores.
type Reconciler struct {
	Host   kube.Host
	Stores *catalog.Catalog
	Events events.EventRecorder
	Mirror plane.Mirror
	// Rollouts is told which stores are replacing their members.
	Rollouts *rollout.Queue
	// WatchFilter leaves alone the stores that are labelled for another manager. One without the label is every manager's.
	WatchFilter string
	Now         func() time.Time

	pace    pacing.Pace
	written kube.Writes
	// counted is when each store's keys were last counted.
	counted sync.Map
	// newImage is held while a store decides whether to take a new default image, and takes it.
	newImage sync.Mutex
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	store, err := kube.GetAfterOwnWrites[hangarv1.DataStore](ctx, r.Host, &r.written, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	if store == nil {
		r.Stores.Forget(ctx, request.Name)
		r.pace.Forget(request.NamespacedName)
		metrics.ForgetStore(request.Name)
		return reconcile.Result{}, nil
	}
	if theirs := store.Labels[clusterv1.WatchLabel]; theirs != "" && r.WatchFilter != "" && theirs != r.WatchFilter {
		metrics.ForgetStore(request.Name)
		return reconcile.Result{}, r.noteRolling(ctx, store, "") // this manager's control planes may use it all the same
	}

	users, err := r.hold(ctx, store)
	if err != nil || !store.DeletionTimestamp.IsZero() && len(users) == 0 {
		return reconcile.Result{}, err
	}

	report := status.StoreReport{Awaited: users}
	var awaited string
	if store.Spec.Managed != nil {
		awaited = r.runManaged(ctx, store, &report)
	} else {
		report.Serving = plane.VerdictOr(r.tendExternal(ctx, store, &report), plane.Succeed(v1alpha2.ReasonServing, "The database answers, and keeps its tenants apart."))
	}
	if err := errors.Join(r.noteRolling(ctx, store, awaited), r.report(ctx, store, status.OfDataStore(store, report))); err != nil {
		return reconcile.Result{}, err
	}
	return r.next(request.NamespacedName, report), nil
}

// noteRolling holds back the paced rollouts of a store's tenants while its members, or those of the awaited store, are being replaced.
func (r *Reconciler) noteRolling(ctx context.Context, store *hangarv1.DataStore, awaited string) error {
	if store.Spec.Managed != nil {
		running, err := managed.For(store).Running(ctx, r.Host)
		if err != nil {
			return err
		}
		if running.IsRolling || running.IsOnTrial {
			awaited = store.Name
		}
	}
	r.Rollouts.SetStore(store.Name, awaited)
	return nil
}

func (r *Reconciler) next(key client.ObjectKey, report status.StoreReport) reconcile.Result {
	for _, verdict := range []plane.Verdict{report.Applied, report.Serving, report.Healing} {
		if verdict.State == plane.Retrying {
			return reconcile.Result{RequeueAfter: r.pace.Pause(key, verdict.Reason, r.Now(), plane.DefaultInterval)}
		}
	}
	r.pace.Forget(key)
	if usage := report.Usage; usage != nil && (usage.IsTight || usage.Alarm) {
		return reconcile.Result{RequeueAfter: plane.DefaultInterval}
	}
	return reconcile.Result{RequeueAfter: checkEvery}
}

// hold keeps the finalizer on a store until it is deleted and unused. Once it is deleted, hold names its users.
func (r *Reconciler) hold(ctx context.Context, store *hangarv1.DataStore) (users []string, err error) {
	before, change := store.DeepCopy(), controllerutil.AddFinalizer
	if !store.DeletionTimestamp.IsZero() {
		// Past the cache, which may hold only this manager's share of them.
		var all v1alpha2.KamajiControlPlaneList
		if err := r.Host.Live.List(ctx, &all); err != nil {
			return nil, fmt.Errorf("listing control planes: %w", err)
		}
		for _, kcp := range all.Items {
			if slices.Contains(plane.DataStoresOf(&kcp), store.Name) {
				users = append(users, client.ObjectKeyFromObject(&kcp).String())
			}
		}
		change = controllerutil.RemoveFinalizer
	}
	if len(users) > 0 || !change(store, hangarv1.Finalizer) {
		return users, nil
	}
	if err := r.Host.Client.Patch(ctx, store, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("writing the finalizer: %w", err))
	}
	r.written.Note(store)
	return nil, nil
}

func (r *Reconciler) report(ctx context.Context, store *hangarv1.DataStore, now hangarv1.DataStoreStatus) error {
	metrics.ObserveStore(store.Name, now)
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, store, func(changed *hangarv1.DataStore) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, store.Status.Conditions, now.Conditions)
	}
	return err
}
