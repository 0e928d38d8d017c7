// Package backup reconciles Backups: it has each one taken, and reports how far it has come.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=get;list;watch
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups/status,verbs=patch

// lookEvery is how often an unfinished Backup's progress, or its control plane, is looked at. That takes no request.
const lookEvery = 2 * time.Second

// Reconciler reconciles Backups.
type Reconciler struct {
	Host kube.Host
	// Keyring's follower is this controller's.
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Events  events.EventRecorder
	// IsShard says that a control plane which is not in the cache may be another manager's.
	IsShard bool
	Now     func() time.Time

	jobs    backup.Jobs
	written kube.Writes
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	return builder.ControllerManagedBy(mgr).Named("backup").WithOptions(options).
		For(&hangarv1.Backup{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(r.Keyring.SecretWatcher).
		WatchesRawSource(&r.jobs).
		Complete(r)
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	wanted, err := kube.GetAfterOwnWrites[hangarv1.Backup](ctx, r.Host, &r.written, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	if wanted == nil || meta.IsStatusConditionTrue(wanted.Status.Conditions, hangarv1.CompleteCondition) {
		r.jobs.Stop(key)
		r.Keyring.SecretWatcher.Forget(key)
		return reconcile.Result{}, nil
	}
	kcp, err := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, client.ObjectKey{Namespace: key.Namespace, Name: wanted.Spec.ControlPlaneName})
	if err != nil {
		return reconcile.Result{}, err
	}
	if kcp == nil && r.IsShard {
		return reconcile.Result{RequeueAfter: lookEvery}, nil
	}
	figures, err := r.take(ctx, wanted, kcp)
	verdict := plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonComplete, "The backup is whole at its destination."))
	if err := r.report(ctx, wanted, status.OfBackup(wanted, figures, verdict)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: lookEvery}, nil
}

func (r *Reconciler) take(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (figures hangarv1.BackupStatus, err error) {
	key := client.ObjectKeyFromObject(wanted)
	order, err := r.order(ctx, wanted, kcp)
	if err != nil {
		r.jobs.Stop(key)
		return figures, err
	}
	// A job has the control plane as it was, so it starts again if that changes in what a backup records.
	record := order.ID.Record
	job := r.jobs.Run(key, fmt.Sprint(wanted.UID, kcp.UID, order.ID.Cluster, order.Place.Digest, record.CA, record.Ran, record.Talos), true, order.Take)
	result, hasEnded, err := job.Outcome()
	if !hasEnded || err != nil {
		figures.Keys, figures.TotalKeys = job.Keys.Load(), job.Total.Load()
		return figures, cmp.Or(err, error(plane.Wait(v1alpha2.ReasonBackingUp, "The backup is being taken, or others come first.")))
	}
	return hangarv1.BackupStatus{
		URL: order.File().String(), Keys: result.Records, TotalKeys: result.Records, Revision: result.Revision, Checksum: result.Checksum,
		Size: resource.NewQuantity((result.Size+1023)/1024*1024, resource.BinarySI), TakenAt: new(metav1.NewTime(result.Taken)),
	}, nil
}

func (r *Reconciler) order(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (order backup.Order, err error) {
	if kcp == nil {
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names no KamajiControlPlane in this namespace.")
	}
	order = backup.Order{Keyring: r.Keyring, Stores: r.Stores, Plane: kcp, Backup: wanted, Now: r.Now}
	order.ID, err = plane.Identify(kcp, nil)
	order.ID.Cluster = plane.ClusterName(kcp)
	destination := wanted.Spec.Destination
	if destination == nil && kcp.Spec.Backup != nil {
		destination = &kcp.Spec.Backup.Destination
	}
	switch {
	case err != nil:
		return order, err
	case order.ID.Record.Engine == v1alpha2.EngineKamaji:
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names a control plane of the Kamaji engine, which Hangar cannot back up.")
	case destination == nil:
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.destination is needed, since the control plane has no spec.backup.")
	case order.ID.Record.Storage == "" || order.ID.Cluster == "":
		return order, plane.Wait(v1alpha2.ReasonNotServed, "The control plane has to serve first.")
	}
	order.Place, err = backup.Locate(ctx, r.Host, r.Keyring.SecretWatcher, client.ObjectKeyFromObject(wanted), *destination)
	return order, err
}

func (r *Reconciler) report(ctx context.Context, wanted *hangarv1.Backup, now hangarv1.BackupStatus) error {
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, wanted, func(changed *hangarv1.Backup) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, wanted.Status.Conditions, now.Conditions)
	}
	return err
}
