package controlplane

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// The longest pauses after a pass that depended on what cannot be watched.
const (
	gatePause      = 3 * time.Second  // pods in the tenant
	optionalPause  = 15 * time.Second // an address that does not answer
	unwatchedPause = 30 * time.Second // a person's remedy, DNS, the size of an SQL database, or a rollout of the node proxies
	silentPause    = 30 * time.Second // an API server that lets every request time out
)

// report writes the status, and schedules the pass that no watch would bring about.
// An error that no step expected is returned, so that controller-runtime logs it, counts it and tries again.
func (r *Reconciler) report(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, policy plane.Policy, results status.Results) (reconcile.Result, error) {
	statusErr := r.writeStatus(ctx, kcp, status.OfControlPlane(kcp, results))
	if err := errors.Join(results.Unexpected(), statusErr); err != nil {
		return reconcile.Result{}, err
	}
	pause := r.pauseFor(client.ObjectKeyFromObject(kcp), nextPass(results, policy, r.Resync))
	for _, deadline := range []time.Time{results.Backups.RecheckAt, results.Record.RecheckAt, results.Reload.RecheckAt, ptr.Deref(kcp.Spec.Rollout.After, metav1.Time{}).Time} {
		if left := deadline.Sub(r.Now()); left > 0 {
			pause = min(pause, left)
		}
	}
	if due := results.Sleep.RecheckAt; !due.IsZero() { // this one counts even if it has come during the pass
		pause = min(pause, max(due.Sub(r.Now()), time.Millisecond))
	}
	return reconcile.Result{RequeueAfter: pause}, nil
}

// reportDeletion is report for a control plane that is being deleted. With no obstacle, it has gone.
func (r *Reconciler) reportDeletion(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, obstacle plane.Verdict) (reconcile.Result, error) {
	if !obstacle.IsUnmet() {
		return reconcile.Result{}, nil
	}
	statusErr := r.writeStatus(ctx, kcp, status.Deleting(kcp, obstacle))
	if err := errors.Join(plane.Unexpected(obstacle), statusErr); err != nil {
		return reconcile.Result{}, err
	}
	next := requeue{longest: min(r.Resync, unwatchedPause)}
	if obstacle.State == plane.Retrying {
		next = requeue{retried: obstacle.Reason, longest: plane.DefaultInterval}
	}
	return reconcile.Result{RequeueAfter: r.pauseFor(client.ObjectKeyFromObject(kcp), next)}, nil
}

// writeStatus writes the status if it has changed, and sends an event for each change.
func (r *Reconciler) writeStatus(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, now v1alpha2.KamajiControlPlaneStatus) error {
	metrics.ObserveControlPlane(kcp, now)
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, kcp, func(changed *v1alpha2.KamajiControlPlane) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, kcp.Status.Conditions, now.Conditions)
	}
	return err
}

// A requeue says when the next pass comes.
type requeue struct {
	// retried is the reason of a wait whose pauses start short and grow. If it is empty, the pause is the longest, with jitter.
	retried v1alpha2.Reason
	longest time.Duration
}

func (r *Reconciler) pauseFor(key types.NamespacedName, next requeue) time.Duration {
	if next.retried != "" {
		return r.pace.Pause(key, next.retried, r.Now(), next.longest)
	}
	r.pace.Forget(key)
	return wait.Jitter(next.longest, 0.2)
}

// nextPass decides how soon a control plane is looked at again if no event comes.
func nextPass(results status.Results, policy plane.Policy, resync time.Duration) requeue {
	if retrying, isFound := status.First(results.Required(), plane.Retrying); isFound {
		// Where no attempts are counted, a fleet that has long been silent need not cost a pass each in every interval.
		isSilent := retrying == results.Prove.APIServer && retrying.Reason == v1alpha2.ReasonTimedOut
		if isSilent && policy.MaxAttempts == 0 {
			return requeue{retried: retrying.Reason, longest: max(policy.Interval, silentPause)}
		}
		return requeue{retried: retrying.Reason, longest: policy.Interval}
	}
	// After a move, the source lets go of the data a moment after the control plane has left it.
	if results.Claim.Reason == v1alpha2.ReasonHeldElsewhere {
		return requeue{retried: results.Claim.Reason, longest: unwatchedPause}
	}
	// Nothing in a hosting cluster is watched.
	isRemote := results.Record.Saved.Remote
	if waiting, isFound := results.Awaited(); isFound && isRemote {
		return requeue{retried: waiting.Reason, longest: policy.Interval}
	}
	if gate := results.Record.Gate; gate != nil && gate.State == plane.Retrying {
		return requeue{longest: gatePause}
	}
	if retrying, isFound := status.First(results.Optional(), plane.Retrying); isFound {
		return requeue{retried: retrying.Reason, longest: min(resync, max(policy.Interval, optionalPause))}
	}
	_, isStalled := status.First(results.Required(), plane.Stalled)
	isPolled := results.Sync.DependsOnDNS || results.Sync.IsDeferred || results.Quota.IsPolled || results.FromPods.IsPolled
	if isStalled || isRemote || isPolled {
		return requeue{longest: min(resync, unwatchedPause)}
	}
	return requeue{longest: resync}
}
