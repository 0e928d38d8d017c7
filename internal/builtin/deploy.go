package builtin

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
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
	// Sync may render twice. A turn that is asked for twice is granted once.
	deployment, err := kube.Sync(ctx, r.host, &appsv1.Deployment{ObjectMeta: p.Meta(p.Name)}, func(current *appsv1.Deployment) (*appsv1.Deployment, error) {
		change, err := r.propose(ctx, in, current)
		if err != nil {
			return nil, err
		}
		// The rollout may have ended since the start of this pass, and the write below removes the note of its turn.
		if change.hasFinishedTurn {
			r.Rollouts.Finished(r.p.Key(r.p.Name), rollout.Images(change.current.Spec.Template.Spec))
		}
		var isHeld bool
		if pending, isHeld = r.askQueue(change); isHeld {
			return change.held()
		}
		return change.made()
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
	isThrough := !note.HasTurn && !isWaiting
	if isThrough {
		r.Rollouts.Leave(r.p.Key(r.p.Name))
	}
	r.state.Rollout = plane.Rollout{Pending: pending, Failure: r.followTurn(r.p.Identity, deployment, *r.state.Pods), IsThrough: isThrough}
	_, err = kube.Apply(ctx, r.host, workload.Budget(p))
	return err
}

// A proposal is the step from the Deployment that runs to the one that is wanted.
type proposal struct {
	current, wanted *appsv1.Deployment
	// running and next describe their pod templates.
	running, next rollout.Note
	action        rollout.Action
	// hasFinishedTurn is true if the Deployment holds a turn, and its pods have shown that the template works.
	hasFinishedTurn bool
}

// propose renders the Deployment, and decides how urgent its pod template is. It changes nothing.
func (r *run) propose(ctx context.Context, in workload.Inputs, current *appsv1.Deployment) (proposal, error) {
	p := r.hosted
	pods, err := podsOf(ctx, r.host, p.Identity, current)
	if err != nil {
		return proposal{}, err
	}
	hasOlderPod := !pods.OldestCreated.IsZero() && pods.OldestCreated.Before(p.RolloutAfter)
	in.IsRolloutDue = hasOlderPod && !r.now.Before(p.RolloutAfter)

	change := proposal{current: current, action: rollout.Asked}
	if change.wanted, err = workload.Deployment(p, in, current); err != nil {
		return proposal{}, err
	}
	if change.running, change.next, err = workload.Notes(p, in, current, change.wanted); err != nil {
		return proposal{}, err
	}
	progress := rollout.ProgressOf(current, *pods)
	hasEnded := progress.Outcome(*pods, r.now).HasEnded
	change.hasFinishedTurn = change.running.HasTurn && hasEnded && pods.Wanted > 0
	if hasEnded || p.Replicas == 0 {
		change.running.HasTurn = false
	}
	if exists := current.UID != ""; exists {
		change.action = rollout.Decide(rollout.Facts{Running: change.running, Wanted: change.next, Pods: *pods, Progress: progress, SpecReplicas: p.Replicas, Now: r.now})
	}
	return change, nil
}

// held is the wanted Deployment with the pod template that it has now.
func (p proposal) held() (*appsv1.Deployment, error) {
	workload.KeepTemplate(p.wanted, p.current)
	return p.wanted, p.running.WriteTo(p.wanted)
}

// made is the wanted Deployment with its new pod template.
func (p proposal) made() (*appsv1.Deployment, error) {
	takesTurn := p.action == rollout.NeedsTurn
	// The user's own change takes the control plane out of the queue: its failure must not halt the others.
	keepsTurn := p.running.HasTurn && p.action != rollout.Asked
	p.next.HasTurn = takesTurn || keepsTurn
	return p.wanted, p.next.WriteTo(p.wanted)
}

// askQueue says whether the current pod template stays, and gives RolloutPending's verdict. It takes a turn if the action needs one.
func (r *run) askQueue(change proposal) (pending plane.Verdict, isHeld bool) {
	newImages := rollout.NewImages(change.current.Spec.Template.Spec, change.wanted.Spec.Template.Spec)
	var obstacle error
	switch change.action {
	case rollout.Asleep:
		return plane.Succeed(v1alpha2.ReasonSleeping, "Its pod template is looked at when it wakes."), true
	case rollout.Unhealthy:
		obstacle = plane.Wait(v1alpha2.ReasonNotHealthy, "A rollout starts only while the present pods are well, and none is under way.")
	case rollout.Waking:
		obstacle = r.Rollouts.AskToWake(newImages)
	case rollout.NeedsTurn:
		obstacle = r.Rollouts.Ask(r.p.Key(r.p.Name), rollout.Request{Stores: r.keys.Placement.StoresInUse(), NewImages: newImages})
	}
	if obstacle == nil {
		return plane.Succeed(v1alpha2.ReasonUpToDate, ""), false
	}
	pending = plane.VerdictOf(obstacle)
	pending.Message += " To replace the pods now, set spec.rollout.after to the present time."
	return pending, true
}

// followTurn tells the queue how a Deployment that holds a turn is doing. It returns a stall if the rollout has failed.
func (e *Engine) followTurn(id plane.Identity, deployment *appsv1.Deployment, pods plane.Pods) plane.Verdict {
	if note, _ := rollout.NoteOf(deployment); !note.HasTurn {
		return plane.Verdict{}
	}
	key := id.Key(id.Name)
	outcome := rollout.ProgressOf(deployment, pods).Outcome(pods, e.Now())
	hasFailed := outcome.Failure.State != plane.Unknown
	switch {
	case pods.Wanted == 0:
		e.Rollouts.Leave(key) // no pod has tried the template
	case outcome.HasEnded:
		e.Rollouts.Finished(key, rollout.Images(deployment.Spec.Template.Spec))
	default:
		e.Rollouts.Rolling(key, hasFailed)
	}
	if !hasFailed {
		return plane.Verdict{}
	}
	return plane.Stall(v1alpha2.ReasonRolloutFailed, "A rollout that Hangar began has failed, and no other starts until it is mended. %s", outcome.Failure.Message)
}
