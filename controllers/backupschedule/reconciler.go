// Package backupschedule makes the Backups that a control plane's schedule asks for, and deletes the surplus.
// It writes nothing else, so no fault in the rest of the spec stops a backup. The control plane's pass reports BackedUp.
package backupschedule

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/schedule"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=list;watch;create;delete

// Reconciler reconciles the schedules of control planes.
type Reconciler struct {
	Host   kube.Host
	Events events.EventRecorder
	Now    func() time.Time
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	specChanged := predicate.GenerationChangedPredicate{}
	return builder.ControllerManagedBy(mgr).Named("backupschedule").WithOptions(options).
		For(&v1alpha2.KamajiControlPlane{}, builder.WithPredicates(predicate.Or(specChanged, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{}, ownerOrStoreChanged))).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(byControlPlane), builder.WithPredicates(specChanged)).
		Watches(&hangarv1.Backup{}, handler.EnqueueRequestsFromMapFunc(byControlPlane)).
		Watches(&hangarv1.DataStore{}, handler.EnqueueRequestsFromMapFunc(r.byDataStore), builder.WithPredicates(specChanged)).
		Complete(r)
}

// ownerOrStoreChanged tells when a control plane gets its Cluster, and when its data has come to another store.
var ownerOrStoreChanged = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	was, _ := update.ObjectOld.(*v1alpha2.KamajiControlPlane)
	is, _ := update.ObjectNew.(*v1alpha2.KamajiControlPlane)
	return plane.OwnerName(was) != plane.OwnerName(is) || was.Status.DataStoreName != is.Status.DataStoreName
}}

func (r *Reconciler) byDataStore(ctx context.Context, store client.Object) (requests []reconcile.Request) {
	var all v1alpha2.KamajiControlPlaneList
	if err := r.Host.Client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list control planes")
	}
	for i := range all.Items {
		if all.Items[i].Status.DataStoreName == store.GetName() {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&all.Items[i])})
		}
	}
	return requests
}

func byControlPlane(_ context.Context, object client.Object) []reconcile.Request {
	key := types.NamespacedName{Namespace: object.GetNamespace()}
	switch object := object.(type) {
	case *clusterv1.Cluster:
		key.Name = object.Spec.ControlPlaneRef.Name
	case *hangarv1.Backup:
		key.Name = object.Spec.ControlPlaneName
	}
	return []reconcile.Request{{NamespacedName: key}}
}

// Reconcile makes the Backup that is due, and comes back when the next one is.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	kcp, err := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	if kcp == nil {
		metrics.LastBackup.DeleteLabelValues(key.Namespace, key.Name)
		return reconcile.Result{}, nil
	}
	record, _ := plane.ReadRecord(kcp.Annotations) // the control plane's own conditions report a damaged one
	history, err := backup.ReadHistory(ctx, r.Host, key, record.Storage)
	if err != nil {
		return reconcile.Result{}, err
	}
	if history.Last != nil {
		metrics.LastBackup.WithLabelValues(key.Namespace, key.Name).Set(float64(history.Last.TakenAt.Unix()))
	} else {
		metrics.LastBackup.DeleteLabelValues(key.Namespace, key.Name)
	}
	wanted, err := r.activeSchedule(ctx, kcp, record)
	if wanted == nil {
		return reconcile.Result{}, err
	}

	times, _ := schedule.Parse(wanted.Schedule) // a Coverage has been checked
	due, next := times.Around(r.Now())
	if history.Lacks(due) {
		if err := r.create(ctx, kcp, history.Scheduled(key, due)); err != nil {
			return reconcile.Result{}, err
		}
	}
	spared := ptr.Deref(kcp.Spec.Restore, v1alpha2.Restore{}).Backup()
	if surplus := history.Surplus(backup.RetentionCount(wanted.BackupSchedule), spared); surplus != nil {
		log.FromContext(ctx).Info("Deleting a Backup that newer ones have pushed out", "backup", surplus.Name)
		if err := kube.Delete(ctx, r.Host, surplus); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{RequeueAfter: max(next.Sub(r.Now()), time.Millisecond)}, nil
}

// activeSchedule returns the one that covers the control plane, or nil if none does, or if that has not served, is paused or is being deleted.
func (r *Reconciler) activeSchedule(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, record plane.Record) (*backup.Coverage, error) {
	if record.Storage == "" || !kcp.DeletionTimestamp.IsZero() {
		return nil, nil
	}
	cluster, err := kube.GetCached[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: kcp.Namespace, Name: plane.ClusterName(kcp)})
	if cluster == nil || annotations.IsPaused(cluster, kcp) {
		return nil, err
	}
	return lastgood.BackupCoverage(ctx, r.Host, kcp)
}

func (r *Reconciler) create(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, due *hangarv1.Backup) error {
	log.FromContext(ctx).Info("Making the Backup that is due", "backup", due.Name)
	err := kube.WriteError(client.IgnoreAlreadyExists(r.Host.Client.Create(ctx, due)), due)
	if err != nil {
		r.Events.Eventf(kcp, nil, corev1.EventTypeWarning, string(v1alpha2.ReasonBackupOverdue), "Schedule", "%s", plane.Shorten(err.Error(), 1000))
	}
	return err
}
