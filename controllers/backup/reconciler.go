// Package backup reconciles Backups: it has each one taken, and reports how far it has come.
package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	"github.com/hangar-capi/hangar/internal/task"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=get;list;watch;patch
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

	tasks   *task.Runner[backup.Note]
	written kube.Writes
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	r.tasks = task.NewRunner[backup.Note]()
	return builder.ControllerManagedBy(mgr).Named("backup").WithOptions(options).
		For(&hangarv1.Backup{}, builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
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
	if wanted == nil {
		r.forget(key)
		return reconcile.Result{}, nil
	}
	note, err := backup.NoteOf(wanted)
	if err != nil {
		return reconcile.Result{}, r.report(ctx, wanted, status.OfBackup(wanted, wanted.Status, plane.VerdictOf(err)))
	}
	if note != nil {
		r.forget(key)
		return reconcile.Result{}, r.report(ctx, wanted, status.OfBackup(wanted, note.Figures(), note.Verdict(wanted)))
	}

	kcp, err := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, client.ObjectKey{Namespace: key.Namespace, Name: wanted.Spec.ControlPlaneName})
	if err != nil {
		return reconcile.Result{}, err
	}
	isComplete := backup.IsComplete(*wanted)
	switch {
	case kcp == nil && r.IsShard && isComplete:
		return reconcile.Result{}, nil
	case kcp == nil && r.IsShard:
		return reconcile.Result{RequeueAfter: lookEvery}, nil
	case isComplete: // it has lost its note, or is older than those
		return reconcile.Result{}, r.saveNote(ctx, wanted, backup.NoteFromStatus(wanted, destinationOf(wanted, kcp)))
	default:
		return r.take(ctx, wanted, kcp)
	}
}

func (r *Reconciler) forget(key client.ObjectKey) {
	r.tasks.Stop(key)
	r.Keyring.SecretWatcher.Forget(key)
}

// take has the backup taken by a task. It reports how far that has come, or notes the file, which starts the pass that reports that.
func (r *Reconciler) take(ctx context.Context, wanted *hangarv1.Backup, kcp *v1alpha2.KamajiControlPlane) (reconcile.Result, error) {
	key := client.ObjectKeyFromObject(wanted)
	var taking task.Status[backup.Note]
	order, err := r.orderFor(ctx, wanted, kcp)
	r.Keyring.SecretWatcher.Prune(key)
	if err != nil {
		r.tasks.Stop(key)
		taking.Err = err
	} else {
		record := order.Record
		taking = r.tasks.Run(key, task.Task[backup.Note]{
			Name: "take a backup",
			// A task has the control plane as it was, so it starts again if that changes in what a backup records.
			ID:      fmt.Sprint(wanted.UID, kcp.UID, order.ID.Cluster, order.Destination.URL, record.Engine, record.CA, record.Ran, record.Talos),
			Inputs:  order.Destination.SecretVersions,
			Retries: true,
			Work:    order.Take,
		})
	}
	if taking.HasSucceeded() {
		return reconcile.Result{}, r.saveNote(ctx, wanted, taking.Result)
	}
	verdict := plane.VerdictOr(taking.Err, plane.Wait(v1alpha2.ReasonBackingUp, "The backup is being taken, or others come first."))
	statusErr := r.report(ctx, wanted, status.OfBackup(wanted, hangarv1.BackupStatus{Keys: taking.Done, TotalKeys: taking.Total}, verdict))
	if err := errors.Join(plane.Unexpected(verdict), statusErr); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: lookEvery}, nil
}

func (r *Reconciler) saveNote(ctx context.Context, wanted *hangarv1.Backup, note backup.Note) error {
	changed := wanted.DeepCopy()
	if err := note.WriteTo(changed); err != nil {
		return err
	}
	if err := r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(wanted, client.MergeFromWithOptimisticLock{})); err != nil {
		return kube.WriteError(client.IgnoreNotFound(err), changed)
	}
	r.written.Note(changed)
	return nil
}

func (r *Reconciler) report(ctx context.Context, wanted *hangarv1.Backup, now hangarv1.BackupStatus) error {
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, wanted, func(changed *hangarv1.Backup) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, wanted.Status.Conditions, now.Conditions)
	}
	return err
}
