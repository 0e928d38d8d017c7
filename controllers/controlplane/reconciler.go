// Package controlplane reconciles KamajiControlPlanes. It orders the steps, and is the only writer of their status.
package controlplane

import (
	"cmp"
	"context"
	"fmt"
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
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/status"
)

// The longest pauses after a pass that depended on what cannot be watched.
const (
	gatePause      = 3 * time.Second  // pods in the tenant
	asidePause     = 15 * time.Second // an address that does not answer
	unwatchedPause = 30 * time.Second // a person's remedy, or DNS
	standDownPause = 10 * time.Second // the lease of Kamaji's provider
	silentPause    = 30 * time.Second // an API server that lets every request time out
)

// clusterGrace is how long a new control plane without a Cluster goes without a status.
const clusterGrace = 2 * time.Second

// Reconciler reconciles control planes.
type Reconciler struct {
	Host          kube.Host
	Engines       Engines
	Publisher     *infra.Publisher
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
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	turn, ok := r.lanes.Enter(ctx, request.NamespacedName)
	if !ok {
		return reconcile.Result{RequeueAfter: wait.Jitter(plane.DefaultInterval, 1)}, nil
	}
	var report status.Report
	defer func() { turn.End(report.GotNoAnswer()) }()
	defer r.Rollouts.Passed(request.NamespacedName)
	kcp, err := kube.GetAfterOwnWrites[v1alpha2.KamajiControlPlane](ctx, r.Host, &r.written, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	if kcp == nil {
		r.pace.Forget(request.NamespacedName)
		r.SecretWatcher.Forget(request.NamespacedName)
		r.Engines.Builtin.Forget(request.NamespacedName)
		metrics.ForgetControlPlane(request.Namespace, request.Name)
		return reconcile.Result{}, nil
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
	if annotations.HasPaused(kcp) || cluster != nil && annotations.IsPaused(cluster, kcp) {
		r.Rollouts.Leave(request.NamespacedName) // pausing is how a failed rollout is set aside
		return reconcile.Result{}, r.report(ctx, kcp, status.Paused(kcp))
	}
	if !kcp.DeletionTimestamp.IsZero() {
		r.Rollouts.Leave(request.NamespacedName)
		var isGone bool
		if report.Upkeep, isGone = r.release(ctx, kcp, cluster); isGone {
			return reconcile.Result{}, nil
		}
		if err := r.report(ctx, kcp, status.Deleting(kcp, report.Upkeep)); err != nil {
			return reconcile.Result{}, err
		}
		return r.next(request.NamespacedName, report), nil
	}

	// A manifest's Cluster is usually a moment behind. That is not worth a write.
	if cluster == nil && time.Since(kcp.CreationTimestamp.Time).Abs() < clusterGrace {
		return reconcile.Result{RequeueAfter: clusterGrace / 2}, nil
	}
	report = r.converge(ctx, kcp, cluster, turn)
	if err := r.report(ctx, kcp, status.From(kcp, report)); err != nil {
		return reconcile.Result{}, err
	}
	next := r.next(request.NamespacedName, report)
	if report.NextBackup != 0 {
		next.RequeueAfter = min(next.RequeueAfter, max(report.NextBackup, time.Millisecond))
	}
	if after := kcp.Spec.Rollout.After; after != nil && after.After(r.Now()) {
		next.RequeueAfter = min(next.RequeueAfter, max(after.Sub(r.Now()), time.Millisecond))
	}
	return next, nil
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

// clusterOf returns nil if there is none. It finds the owning Cluster by its name, which unlike its UID survives a restore. Cluster API takes seconds
// to set the owner reference, so until then it is the one Cluster that names this control plane.
func (r *Reconciler) clusterOf(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (*clusterv1.Cluster, error) {
	name := plane.OwnerName(kcp)
	if name == "" {
		var naming clusterv1.ClusterList
		if err := r.Host.Client.List(ctx, &naming, client.InNamespace(kcp.Namespace), client.MatchingFields{controlPlaneIndex: kcp.Name}); err != nil || len(naming.Items) != 1 || naming.Items[0].DeletionTimestamp != nil {
			return nil, err
		}
		return &naming.Items[0], nil
	}
	cluster, err := kube.GetCachedOrLive[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: kcp.Namespace, Name: name})
	if err != nil {
		return nil, fmt.Errorf("finding the owner: %w", err)
	}
	return cluster, nil
}

// next schedules the pass that no watch would bring about.
func (r *Reconciler) next(key types.NamespacedName, report status.Report) reconcile.Result {
	interval := cmp.Or(report.Policy.Interval, plane.DefaultInterval)
	retry := func(verdict plane.Verdict, longest time.Duration) reconcile.Result {
		return reconcile.Result{RequeueAfter: r.pace.Pause(key, verdict.Reason, r.Now(), longest)}
	}
	if retrying, found := report.First(plane.Retrying); found {
		// Where no attempts are counted, a fleet that has long been silent need not cost a pass each in every interval.
		if retrying == report.APIServer && retrying.Reason == v1alpha2.ReasonTimedOut && report.Policy.MaxAttempts == 0 {
			return retry(retrying, max(interval, silentPause))
		}
		return retry(retrying, interval)
	}
	// Nothing in a hosting cluster is watched.
	if waiting, found := report.Awaited(); found && report.Record.Remote {
		return retry(waiting, interval)
	}
	if report.Gate != nil && report.Gate.State == plane.Retrying {
		return reconcile.Result{RequeueAfter: gatePause}
	}
	// These may last long in a sound cluster, so they are allowed to slow down further.
	for _, aside := range []plane.Verdict{report.Rotation, report.Tunnel, report.Reachable, report.FromPods, report.Backup} {
		if aside.State == plane.Retrying {
			return retry(aside, min(r.Resync, max(interval, asidePause)))
		}
	}
	r.pace.Forget(key)
	pause := r.Resync
	if _, found := report.First(plane.Stalled); found || report.Unwatched {
		pause = min(pause, unwatchedPause)
	}
	return reconcile.Result{RequeueAfter: wait.Jitter(pause, 0.2)}
}
