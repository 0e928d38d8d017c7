package builtin

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/workload"
)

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
func propose(p *plane.Plane, in workload.Inputs, current *appsv1.Deployment, pods plane.Pods, now time.Time) (change proposal, err error) {
	hasOlderPod := !pods.OldestCreated.IsZero() && pods.OldestCreated.Before(p.RolloutAfter)
	in.IsRolloutDue = hasOlderPod && !now.Before(p.RolloutAfter)

	change = proposal{current: current, action: rollout.Asked}
	change.wanted, err = workload.Deployment(p, in, current)
	if err != nil {
		return proposal{}, err
	}
	change.running, change.next, err = workload.Notes(p, in, current, change.wanted)
	if err != nil {
		return proposal{}, err
	}
	progress := rollout.ProgressOf(current, pods)
	hasEnded := progress.Outcome(pods, now).HasEnded
	change.hasFinishedTurn = change.running.HasTurn && hasEnded && pods.Wanted > 0
	if hasEnded || in.Replicas == 0 {
		change.running.HasTurn = false
		change.running.IsForMounted = false
	}
	if exists := current.UID != ""; exists {
		change.action = rollout.Decide(rollout.Facts{Running: change.running, Wanted: change.next, Pods: pods, Progress: progress, SpecReplicas: in.Replicas, Now: now})
	}
	return change, nil
}

// held is the wanted Deployment with the pod template that it has now.
func (p proposal) held() (*appsv1.Deployment, error) {
	deployment := p.wanted.DeepCopy()
	workload.KeepTemplate(deployment, p.current)
	return deployment, p.running.WriteTo(deployment)
}

// made is the wanted Deployment with its new pod template.
func (p proposal) made() (*appsv1.Deployment, error) {
	note, hasOtherMounted := p.next, p.running.HasOtherMounted(p.next)
	switch {
	case p.action == rollout.NeedsTurn:
		note.HasTurn = true
		note.IsForMounted = hasOtherMounted
	case p.action == rollout.Asked || hasOtherMounted:
		// The user's own change takes the control plane out of the queue: its failure must not halt the others.
	default:
		note.HasTurn = p.running.HasTurn
		note.IsForMounted = p.running.IsForMounted
	}
	deployment := p.wanted.DeepCopy()
	return deployment, note.WriteTo(deployment)
}

// askQueue says whether the current pod template stays, and gives RolloutPending's verdict. It takes a turn if the action needs one.
func (e *Engine) askQueue(key types.NamespacedName, change proposal, stores []string) (pending plane.Verdict, isHeld bool) {
	newImages := rollout.NewImages(change.current.Spec.Template.Spec, change.wanted.Spec.Template.Spec)
	var obstacle error
	switch change.action {
	case rollout.Asleep:
		return plane.Succeed(v1alpha2.ReasonSleeping, "Its pod template is looked at when it wakes."), true
	case rollout.Unhealthy:
		obstacle = plane.Wait(v1alpha2.ReasonNotHealthy, "A rollout starts only while the present pods are well, and none is under way.")
	case rollout.Waking:
		obstacle = e.Rollouts.AskToWake(newImages)
	case rollout.NeedsTurn:
		obstacle = e.Rollouts.Ask(key, rollout.Request{Stores: stores, NewImages: newImages})
	}
	if obstacle == nil {
		return plane.Succeed(v1alpha2.ReasonUpToDate, ""), false
	}
	pending = plane.VerdictOf(obstacle)
	pending.Message += " To replace the pods now, set spec.rollout.after to the present time."
	return pending, true
}

// followTurn tells the queue how a Deployment that holds a turn is doing. It returns a stall if the rollout has failed.
func (e *Engine) followTurn(key types.NamespacedName, deployment *appsv1.Deployment, pods plane.Pods, now time.Time) plane.Verdict {
	note, _ := rollout.NoteOf(deployment)
	if !note.HasTurn {
		return plane.Verdict{}
	}
	outcome := rollout.ProgressOf(deployment, pods).Outcome(pods, now)
	hasFailed := outcome.Failure.State != plane.Unknown
	switch {
	case pods.Wanted == 0:
		e.Rollouts.Leave(key) // no pod has tried the template
	case hasFailed && note.IsForMounted:
		e.Rollouts.Leave(key)
		return plane.Stall(v1alpha2.ReasonRolloutFailed, "The pods were to be replaced since a Secret or a ConfigMap of theirs had changed, and the new ones fail. %s", outcome.Failure.Message)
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
