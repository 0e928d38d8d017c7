package builtin

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/workload"
)

// deploy applies the Deployment and its budget. A pod template that the user did not ask for is held back until its turn.
func (r *run) deploy(ctx context.Context, in workload.Inputs) error {
	if err := r.checkAnonymousPaths(ctx); err != nil {
		return err
	}
	p := r.hosted
	var pending plane.Verdict
	deployment, err := kube.Sync(ctx, r.host, &appsv1.Deployment{ObjectMeta: p.Meta(p.Name)}, func(current *appsv1.Deployment) (wanted *appsv1.Deployment, err error) {
		wanted, pending, err = r.renderPaced(ctx, in, current)
		return wanted, err
	})
	if plane.VerdictOf(err).State == plane.Stalled {
		r.Rollouts.Leave(r.p.Key(r.p.Name)) // a Deployment that is refused has started no rollout
	}
	if err != nil {
		return err
	}
	if r.state.Pods, err = podsOf(ctx, r.host, p.Identity, deployment); err != nil {
		return err
	}
	note, _ := rollout.NoteOf(deployment)
	isWaiting := pending.State == plane.Waiting
	if !note.HasTurn && !isWaiting {
		r.Rollouts.Leave(r.p.Key(r.p.Name))
	}
	r.state.Rollout = plane.Rollout{
		Pending:     pending,
		Failure:     r.followTurn(r.p.Identity, deployment, *r.state.Pods),
		HoldsAddons: isWaiting || note.HasTurn,
	}
	_, err = kube.Apply(ctx, r.host, workload.Budget(p))
	return err
}

// renderPaced renders the Deployment with the template that it may have now, and says what a newer one waits for.
func (r *run) renderPaced(ctx context.Context, in workload.Inputs, current *appsv1.Deployment) (*appsv1.Deployment, plane.Verdict, error) {
	p := r.hosted
	pods, err := podsOf(ctx, r.host, p.Identity, current)
	if err != nil {
		return nil, plane.Verdict{}, err
	}
	hasOlderPod := !pods.OldestCreated.IsZero() && pods.OldestCreated.Before(p.RolloutAfter)
	in.IsRolloutDue = hasOlderPod && !r.now.Before(p.RolloutAfter)
	wanted, err := workload.Deployment(p, in, current)
	if err != nil {
		return nil, plane.Verdict{}, err
	}
	running, next, err := workload.Notes(p, in, current, wanted)
	if err != nil {
		return nil, plane.Verdict{}, err
	}

	progress := rollout.ProgressOf(current, *pods)
	running.HasTurn = running.HasTurn && !progress.HasEnded(*pods) && p.Replicas > 0
	action := rollout.Asked
	if current.UID != "" {
		action = rollout.Decide(rollout.Facts{Running: running, Wanted: next, Pods: *pods, Progress: progress, Replicas: p.Replicas, Now: r.now})
	}
	pending, isHeld := r.hold(action, current, wanted)
	if isHeld {
		workload.KeepTemplate(wanted, current)
		return wanted, pending, running.WriteTo(wanted)
	}
	// The user's own change takes the control plane out of the queue: its failure must not halt the others.
	next.HasTurn = action == rollout.NeedsTurn || running.HasTurn && action != rollout.Asked
	return wanted, plane.Succeed(plane.ReasonUpToDate, ""), next.WriteTo(wanted)
}

// hold says whether the current template stays, and why. It takes a turn if the action needs one.
func (r *run) hold(action rollout.Action, current, wanted *appsv1.Deployment) (why plane.Verdict, isHeld bool) {
	var obstacle error
	switch action {
	case rollout.Asleep:
		return plane.Succeed(plane.ReasonSleeping, "It gets the new pod template when it wakes."), true
	case rollout.Unhealthy:
		obstacle = plane.Wait(plane.ReasonNotHealthy, "A rollout starts only while the present pods are well, and none is under way.")
	case rollout.Waking:
		obstacle = r.Rollouts.Halted()
	case rollout.NeedsTurn:
		obstacle = r.Rollouts.Ask(r.p.Key(r.p.Name), rollout.Request{
			Stores:    r.keys.Placement.StoresInUse(),
			NewImages: rollout.NewImages(current.Spec.Template.Spec, wanted.Spec.Template.Spec),
		})
	}
	if obstacle == nil {
		return plane.Verdict{}, false
	}
	why = plane.VerdictOf(obstacle)
	why.Message += " To replace the pods now, set spec.rollout.after to the present time."
	return why, true
}

// followTurn tells the queue how a Deployment that holds a turn is doing. It returns a stall if the rollout has failed.
func (e *Engine) followTurn(id plane.Identity, deployment *appsv1.Deployment, pods plane.Pods) plane.Verdict {
	if note, _ := rollout.NoteOf(deployment); !note.HasTurn {
		return plane.Verdict{}
	}
	key, progress := id.Key(id.Name), rollout.ProgressOf(deployment, pods)
	switch {
	case pods.Wanted == 0:
		e.Rollouts.Leave(key) // no pod has tried the template
	case progress.HasEnded(pods):
		e.Rollouts.Finished(key, rollout.Images(deployment.Spec.Template.Spec))
	default:
		e.Rollouts.Rolling(key, progress.HasFailed())
	}
	if !progress.HasFailed() {
		return plane.Verdict{}
	}
	return plane.Stall(plane.ReasonRolloutFailed, "A rollout that Hangar began has failed, and no other starts until it is mended. %s", progress.Failure.Message)
}
