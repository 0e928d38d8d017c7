// Package backup reconciles Backups: it has each one taken, and reports how far it has come.
package backup

import (
	"context"
	"errors"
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
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/task"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=get;list;watch
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups/status,verbs=patch

// lookEvery is how often an unfinished Backup's progress, or its control plane, is looked at. That takes no request.
const lookEvery = 2 * time.Second

// Reconciler reconciles Backups.
type Reconciler struct {
	Host kube.Host
	// Keyring's SecretWatcher is this controller's.
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	Events  events.EventRecorder
	// IsShard says that a control plane which is not in the cache may be another manager's.
	IsShard bool
	Now     func() time.Time

	tasks   *task.Runner[backup.Result]
	written kube.Writes
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	r.tasks = task.NewRunner[backup.Result]()
	return builder.ControllerManagedBy(mgr).Named("backup").WithOptions(options).
		For(&hangarv1.Backup{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(r.Keyring.SecretWatcher).
		WatchesRawSource(r.tasks).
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
		r.tasks.Stop(key)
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
	r.Keyring.SecretWatcher.Prune(key)
	statusErr := r.report(ctx, wanted, status.OfBackup(wanted, figures, verdict))
	if err := errors.Join(plane.Unexpected(verdict), statusErr); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: lookEvery}, nil
}

// take has the backup taken by a task, and returns its figures so far. It returns no error once the backup is complete.
func (r *Reconciler) take(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (hangarv1.BackupStatus, error) {
	key := client.ObjectKeyFromObject(wanted)
	order, err := r.orderFor(ctx, wanted, kcp)
	if err != nil {
		r.tasks.Stop(key)
		return hangarv1.BackupStatus{}, err
	}
	record := order.Record
	taking := r.tasks.Run(key, task.Task[backup.Result]{
		Name: "take a backup",
		// A task has the control plane as it was, so it starts again if that changes in what a backup records.
		ID:      fmt.Sprint(wanted.UID, kcp.UID, order.ID.Cluster, order.Destination.URL, record.CA, record.Ran, record.Talos),
		Inputs:  order.Destination.SecretVersions,
		Retries: true,
		Work:    order.Take,
	})
	if !taking.HasSucceeded() {
		underWay := plane.Wait(v1alpha2.ReasonBackingUp, "The backup is being taken, or others come first.")
		return hangarv1.BackupStatus{Keys: taking.Done, TotalKeys: taking.Total}, plane.VerdictOr(taking.Err, underWay)
	}
	result := taking.Result
	return hangarv1.BackupStatus{
		URL:       order.File().String(),
		Keys:      result.Records,
		TotalKeys: result.Records,
		Revision:  result.Revision,
		Checksum:  result.Checksum,
		Size:      resource.NewQuantity((result.Size+1023)/1024*1024, resource.BinarySI),
		TakenAt:   new(metav1.NewTime(result.Taken)),
	}, nil
}

// orderFor gathers what taking the backup needs, or says why it cannot be taken. The control plane is nil if there is none.
func (r *Reconciler) orderFor(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (order backup.Order, err error) {
	if kcp == nil {
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names no KamajiControlPlane in this namespace.")
	}
	order = backup.Order{Keyring: r.Keyring, Stores: r.Stores, Now: r.Now, Backup: wanted, Spec: kcp.Spec, ID: plane.Identify(kcp, nil)}
	order.ID.Cluster = plane.ClusterName(kcp)
	order.Record, err = plane.ReadRecord(kcp.Annotations)
	if err != nil {
		return order, err
	}
	order.Spec.Settings, err = lastgood.DeployedSettings(ctx, r.Host, kcp)
	if err != nil {
		return order, err
	}
	order.Spec.Backup, err = lastgood.BackupSchedule(ctx, r.Host, kcp)
	if err != nil {
		return order, err
	}
	destination := wanted.Spec.Destination
	if destination == nil && order.Spec.Backup != nil {
		destination = &order.Spec.Backup.Destination
	}
	switch {
	case order.Record.Engine == v1alpha2.EngineKamaji:
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names a control plane of the Kamaji engine, which Hangar cannot back up.")
	case destination == nil:
		return order, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.destination is needed, since the control plane has no valid spec.backup.")
	case order.Record.Storage == "" || order.ID.Cluster == "":
		return order, plane.Wait(v1alpha2.ReasonNotServed, "The control plane has to serve first.")
	}
	order.Destination, err = backup.Locate(ctx, r.Host, r.Keyring.SecretWatcher, client.ObjectKeyFromObject(wanted), *destination)
	return order, err
}

func (r *Reconciler) report(ctx context.Context, wanted *hangarv1.Backup, now hangarv1.BackupStatus) error {
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, wanted, func(changed *hangarv1.Backup) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, wanted.Status.Conditions, now.Conditions)
	}
	return err
}
