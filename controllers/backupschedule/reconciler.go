// Package backupschedule makes the Backups that a control plane's schedule asks for, and deletes the surplus.
// It writes nothing else, so no fault in the rest of the spec stops a backup. The control plane's pass reports BackedUp.
package backupschedule

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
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
		For(&v1alpha2.KamajiControlPlane{}, builder.WithPredicates(predicate.Or(specChanged, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{}, ownersChanged))).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(byControlPlane), builder.WithPredicates(specChanged)).
		Watches(&hangarv1.Backup{}, handler.EnqueueRequestsFromMapFunc(byControlPlane)).
		Complete(r)
}

// ownersChanged tells when a control plane gets its Cluster.
var ownersChanged = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	return plane.OwnerName(update.ObjectOld) != plane.OwnerName(update.ObjectNew)
}}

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
	history, err := backup.ReadHistory(ctx, r.Host, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	if !history.LastTaken.IsZero() {
		metrics.LastBackup.WithLabelValues(key.Namespace, key.Name).Set(float64(history.LastTaken.Unix()))
	}
	wanted, err := r.activeSchedule(ctx, kcp)
	if wanted == nil {
		return reconcile.Result{}, err
	}

	schedule, _ := backup.ParseSchedule(wanted.Schedule) // BackupSchedule has checked it
	due, next := schedule.Around(r.Now())
	if history.Lacks(due) {
		if err := r.create(ctx, kcp, backup.Scheduled(key, due)); err != nil {
			return reconcile.Result{}, err
		}
	}
	if surplus := history.Surplus(backup.RetentionCount(*wanted)); surplus != nil {
		log.FromContext(ctx).Info("Deleting a Backup that newer ones have pushed out", "backup", surplus.Name)
		if err := kube.Delete(ctx, r.Host, surplus); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{RequeueAfter: max(next.Sub(r.Now()), time.Millisecond)}, nil
}

// activeSchedule returns the control plane's spec.backup, or nil if it has no schedule, has not served, is paused or is being deleted.
func (r *Reconciler) activeSchedule(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (*v1alpha2.BackupSchedule, error) {
	record, _ := plane.ReadRecord(kcp.Annotations) // the control plane's own conditions report a damaged one
	if kcp.Spec.Backup == nil || record.Storage == "" || !kcp.DeletionTimestamp.IsZero() {
		return nil, nil
	}
	cluster, err := kube.GetCached[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: kcp.Namespace, Name: plane.ClusterName(kcp)})
	if cluster == nil || annotations.IsPaused(cluster, kcp) {
		return nil, err
	}
	wanted, err := lastgood.BackupSchedule(ctx, r.Host, kcp)
	if wanted == nil || wanted.Schedule == "" {
		return nil, err
	}
	return wanted, nil
}

func (r *Reconciler) create(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, due *hangarv1.Backup) error {
	log.FromContext(ctx).Info("Making the Backup that is due", "backup", due.Name)
	err := kube.WriteError(client.IgnoreAlreadyExists(r.Host.Client.Create(ctx, due)), due)
	if err != nil {
		r.Events.Eventf(kcp, nil, corev1.EventTypeWarning, string(v1alpha2.ReasonBackupOverdue), "Schedule", "%s", plane.Shorten(err.Error(), 1000))
	}
	return err
}
