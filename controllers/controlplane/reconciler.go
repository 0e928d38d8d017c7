// Package controlplane reconciles KamajiControlPlanes. It orders the steps, and is the only writer of their record and their status.
//
// Reconcile has the guards. reconcileNormal begins a pass, and reconcileBuiltin and reconcileKamaji each list its steps.
package controlplane

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/conversion"
	"github.com/hangar-capi/hangar/internal/hostname"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/status"
)

const (
	// clusterGrace is how long a new control plane without a Cluster goes without a status.
	clusterGrace = 2 * time.Second
	// standDownPause is how often the lease of Kamaji's provider is looked at while that holds it.
	standDownPause = 10 * time.Second
)

// Reconciler reconciles control planes.
type Reconciler struct {
	Host        kube.Host
	Builtin     *builtin.Engine
	Kamaji      *kamaji.Engine
	Conversions *conversion.Reconciler
	// DefaultEngine runs a new control plane that names none.
	DefaultEngine v1alpha2.Engine
	Publisher     *infra.Publisher
	Hostnames     hostname.Registry
	Keyring       keyring.Keyring
	Kinds         *kube.Kinds
	SecretWatcher *kube.SecretWatcher
	Events        events.EventRecorder
	Mirror        plane.Mirror
	Rollouts      *rollout.Queue
	// ProviderLease is the lease that Kamaji's own provider holds while it runs.
	ProviderLease types.NamespacedName
	// Resync is how often a settled control plane's tenant is checked for drift.
	Resync time.Duration
	Now    func() time.Time

	lanes   *pacing.Lanes
	pace    pacing.Pace
	written kube.Writes
	// queue is nil until the controller has started.
	queue atomic.Pointer[requestQueue]
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	turn, hasTurn := r.lanes.Enter(ctx, key)
	if !hasTurn {
		return reconcile.Result{RequeueAfter: wait.Jitter(plane.DefaultInterval, 1)}, nil
	}
	gotNoAnswer := false
	defer func() { turn.End(gotNoAnswer) }()
	defer r.Rollouts.Passed(key)

	kcp, err := kube.GetAfterOwnWrites[v1alpha2.KamajiControlPlane](ctx, r.Host, &r.written, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	if kcp == nil {
		r.forget(key)
		return reconcile.Result{}, r.Hostnames.ReleaseIfGone(ctx, key)
	}
	isStandingDown, err := r.standDown(ctx, kcp)
	if err != nil {
		return reconcile.Result{}, err
	}
	if isStandingDown {
		return reconcile.Result{RequeueAfter: wait.Jitter(standDownPause, 0.2)}, nil
	}
	cluster, err := r.clusterOf(ctx, kcp)
	if err != nil {
		return reconcile.Result{}, err
	}

	// Pause outranks deletion: a move deletes paused objects, and their data must survive.
	if isPaused(kcp, cluster) {
		r.Builtin.StopTasks(key)
		r.Conversions.Tasks.Stop(key)
		r.Rollouts.Leave(key) // pausing is how a failed rollout is set aside
		return reconcile.Result{}, r.writeStatus(ctx, kcp, status.Paused(kcp))
	}
	if !kcp.DeletionTimestamp.IsZero() {
		r.Rollouts.Leave(key)
		obstacle := r.reconcileDelete(ctx, kcp, cluster)
		gotNoAnswer = obstacle.State >= plane.Retrying
		return r.reportDeletion(ctx, kcp, obstacle)
	}
	// A manifest's Cluster is usually a moment behind. That is not worth a write.
	if cluster == nil && time.Since(kcp.CreationTimestamp.Time).Abs() < clusterGrace {
		return reconcile.Result{RequeueAfter: clusterGrace / 2}, nil
	}

	this := &pass{Reconciler: r, kcp: kcp, cluster: cluster, id: plane.Identify(kcp, cluster), turn: turn}
	results := this.reconcileNormal(ctx)
	results.Annotations = kcp.Annotations
	results.Remediation = this.checkRemediation(ctx)
	gotNoAnswer = results.GotNoAnswer()
	r.SecretWatcher.Prune(key)
	r.Builtin.ConfigMapWatcher.Prune(key)
	return r.report(ctx, this.kcp, this.id.Policy, results)
}

func isPaused(kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) bool {
	if cluster == nil {
		return annotations.HasPaused(kcp)
	}
	return annotations.IsPaused(cluster, kcp)
}

// forget drops what is kept in memory for a control plane that has gone.
func (r *Reconciler) forget(key types.NamespacedName) {
	r.pace.Forget(key)
	r.SecretWatcher.Forget(key)
	r.Builtin.Forget(key)
	r.Conversions.Tasks.Stop(key)
	metrics.ForgetControlPlane(key.Namespace, key.Name)
}

// standDown says whether Kamaji's provider is at work. The two would fight over every field, the status included,
// so Hangar says this only in an event and a metric.
func (r *Reconciler) standDown(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (bool, error) {
	isLeading, err := kamaji.ProviderLeads(ctx, r.Host, r.ProviderLease, r.Now())
	if !isLeading {
		metrics.StandingDown.WithLabelValues().Set(0)
		return false, err
	}
	metrics.StandingDown.WithLabelValues().Set(1)
	r.Events.Eventf(kcp, nil, corev1.EventTypeWarning, string(v1alpha2.ReasonOtherProvider), "StandDown",
		"Kamaji's provider holds the lease %s. Hangar does nothing until that provider is stopped.", r.ProviderLease)
	return true, nil
}

// clusterOf returns the control plane's Cluster, or nil. It finds the owner by its name, which unlike its UID survives a restore.
// Cluster API takes seconds to set the owner reference, so until then it is the one Cluster that names this control plane.
func (r *Reconciler) clusterOf(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (*clusterv1.Cluster, error) {
	if name := plane.OwnerName(kcp); name != "" {
		return kube.GetCachedOrLive[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: kcp.Namespace, Name: name})
	}
	var naming clusterv1.ClusterList
	if err := r.Host.Client.List(ctx, &naming, client.InNamespace(kcp.Namespace), client.MatchingFields{controlPlaneIndex: kcp.Name}); err != nil {
		return nil, fmt.Errorf("listing the Clusters that name this control plane: %w", err)
	}
	if len(naming.Items) != 1 || !naming.Items[0].DeletionTimestamp.IsZero() {
		return nil, nil
	}
	return &naming.Items[0], nil
}
