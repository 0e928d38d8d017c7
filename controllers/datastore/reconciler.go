// Package datastore reconciles DataStores: it runs each managed etcd, and reports whether a store may take tenants.
package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/backup"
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
	// WakeTenant asks for a pass of the control plane of that namespace/name, if it is this manager's.
	WakeTenant func(name string)
	// WatchFilter leaves alone the stores that are labelled for another manager. One without the label is every manager's.
	WatchFilter string
	// Identity tells this manager from those that serve other control planes.
	Identity string
	OwnImage managed.OwnImage
	Now      func() time.Time

	pace    pacing.Pace
	written kube.Writes
	// counted is when each store's keys were last counted.
	counted sync.Map
	// leases are the keys of those that this manager has held.
	leases sync.Map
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
		r.Stores.Forget(request.Name)
		r.pace.Forget(request.NamespacedName)
		metrics.ForgetStore(request.Name)
		return reconcile.Result{}, nil
	}
	if theirs := store.Labels[clusterv1.WatchLabel]; theirs != "" && r.WatchFilter != "" && theirs != r.WatchFilter {
		metrics.ForgetStore(request.Name)
		r.Stores.StopGuard(request.Name)
		return reconcile.Result{}, r.noteRolling(ctx, store, "") // this manager's control planes may use it all the same
	}

	var users []string
	if store.DeletionTimestamp.IsZero() {
		store, err = r.patchFinalizer(ctx, store, controllerutil.AddFinalizer)
	} else {
		users, err = r.reconcileDelete(ctx, store)
	}
	if err != nil || store == nil {
		return reconcile.Result{}, err
	}
	if isGone := !store.DeletionTimestamp.IsZero() && len(users) == 0; isGone {
		return reconcile.Result{}, nil
	}

	return r.tend(ctx, store, users)
}

// tend works on a store, unless another manager does.
func (r *Reconciler) tend(ctx context.Context, store *hangarv1.DataStore, users []string) (reconcile.Result, error) {
	key := client.ObjectKeyFromObject(store)
	held, err := r.acquire(ctx, store)
	var pass outcome
	switch refusal := plane.VerdictOf(err); {
	case refusal.State == plane.Stalled: // as while the storage namespace is being deleted
		pass.Serve = refusal
	case err != nil:
		return reconcile.Result{}, err
	case held == nil:
		metrics.ForgetStore(store.Name)
		r.Stores.StopGuard(store.Name)
		if err := r.noteRolling(ctx, store, ""); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: checkEvery}, nil
	case store.Spec.Managed != nil:
		pass = r.reconcileManaged(ctx, store, held)
	default:
		pass = r.reconcileExternal(ctx, store, held)
	}
	var drainErr error
	if pass.Serve.IsDone() {
		pass.Drain, drainErr = r.drain(ctx, store)
	}
	pass.Users = users
	pass.Backup = checkBackup(store)
	r.Stores.SecretWatcher.Prune(key)
	rollingErr := r.noteRolling(ctx, store, pass.awaitedStore)
	statusErr := r.report(ctx, store, status.OfDataStore(store, pass.StoreResults))
	if err := errors.Join(plane.Unexpected(pass.Apply, pass.Serve, pass.Heal), pass.upkeepErr, drainErr, rollingErr, statusErr); err != nil {
		return reconcile.Result{}, err
	}
	return r.next(key, pass.StoreResults), nil
}

// checkBackup stalls on a spec.backup that cannot be used.
func checkBackup(store *hangarv1.DataStore) plane.Verdict {
	if problems := backup.CheckSchedule(backup.ScheduleOfStore(store)); len(problems) > 0 {
		return plane.Stall(v1alpha2.ReasonInvalidSpec, "%s. No tenant is backed up by it until this is corrected.", plane.ListProblems(problems))
	}
	return plane.Verdict{}
}

// An outcome is what one pass has found.
type outcome struct {
	status.StoreResults
	// awaitedStore is the store that this one's tenants wait for before they roll. It is this one while its members are being replaced.
	awaitedStore string
	// upkeepErr is from work that the store serves without, such as compacting. No condition shows it.
	upkeepErr error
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

// next schedules the pass that no watch would bring about.
func (r *Reconciler) next(key client.ObjectKey, results status.StoreResults) reconcile.Result {
	for _, verdict := range []plane.Verdict{results.Apply, results.Serve, results.Heal, results.Request, results.Drain.Verdict} {
		if verdict.State == plane.Retrying {
			return reconcile.Result{RequeueAfter: r.pace.Pause(key, verdict.Reason, r.Now(), plane.DefaultInterval)}
		}
	}
	r.pace.Forget(key)
	if usage := results.Measure.Usage; usage != nil && (usage.IsTight || usage.Alarm) {
		return reconcile.Result{RequeueAfter: plane.DefaultInterval}
	}
	return reconcile.Result{RequeueAfter: checkEvery}
}

// reconcileDelete lets a deleted store go once no control plane uses it. Until then it names those that do.
func (r *Reconciler) reconcileDelete(ctx context.Context, store *hangarv1.DataStore) (names []string, err error) {
	users, err := r.usersOf(ctx, store.Name)
	if err != nil {
		return nil, err
	}
	for _, kcp := range users {
		names = append(names, client.ObjectKeyFromObject(&kcp).String())
	}
	if len(names) == 0 {
		_, err = r.patchFinalizer(ctx, store, controllerutil.RemoveFinalizer)
	}
	return names, err
}

// usersOf lists the control planes that use a store. It reads past the cache, which may hold only this manager's share of them.
func (r *Reconciler) usersOf(ctx context.Context, store string) ([]v1alpha2.KamajiControlPlane, error) {
	var all v1alpha2.KamajiControlPlaneList
	if err := r.Host.Live.List(ctx, &all); err != nil {
		return nil, fmt.Errorf("listing control planes: %w", err)
	}
	return slices.DeleteFunc(all.Items, func(kcp v1alpha2.KamajiControlPlane) bool { return !slices.Contains(plane.DataStoresOf(&kcp), store) }), nil
}

// patchFinalizer adds or removes the finalizer. It returns the store as it then stands, or nil if that has gone.
func (r *Reconciler) patchFinalizer(ctx context.Context, store *hangarv1.DataStore, change func(client.Object, string) bool) (*hangarv1.DataStore, error) {
	changed := store.DeepCopy()
	if hasChanged := change(changed, hangarv1.Finalizer); !hasChanged {
		return store, nil
	}
	if err := r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(store, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("writing the finalizer: %w", err))
	}
	r.written.Note(changed)
	return changed, nil
}

func (r *Reconciler) report(ctx context.Context, store *hangarv1.DataStore, now hangarv1.DataStoreStatus) error {
	metrics.ObserveStore(store.Name, now)
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, store, func(changed *hangarv1.DataStore) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, store.Status.Conditions, now.Conditions)
	}
	return err
}

// secure opens a store, and has it show that it answers and keeps its tenants apart.
func (r *Reconciler) secure(ctx context.Context, store *hangarv1.DataStore) (catalog.Store, error) {
	opened, err := r.Stores.Open(ctx, store)
	if err != nil {
		return opened, err
	}
	return opened, opened.Secure(ctx)
}

// markServed notes on the object that the store may hold data from now on.
func (r *Reconciler) markServed(ctx context.Context, store *hangarv1.DataStore) error {
	if metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation) {
		return nil
	}
	return r.annotate(ctx, store, hangarv1.ServedAnnotation, "true")
}

func (r *Reconciler) annotate(ctx context.Context, store *hangarv1.DataStore, name, value string) error {
	marked := store.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, name, value)
	if err := r.Host.Client.Patch(ctx, marked, client.MergeFrom(store)); err != nil {
		return kube.WriteError(err, store)
	}
	r.written.Note(marked)
	return nil
}
