package rollout

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The reasons that Kubernetes gives a Deployment's Progressing condition.
const (
	reasonComplete = "NewReplicaSetAvailable"
	reasonTimedOut = "ProgressDeadlineExceeded"
)

// Progress is how far a Deployment has come with its present template.
type Progress struct {
	// IsComplete is true once every pod has had the template and been available. A pod that fails later does not undo that.
	IsComplete bool
	// Failure is what keeps an incomplete rollout from going on. Its state is Unknown if nothing does.
	Failure plane.Verdict
}

// ProgressOf judges a Deployment and its pods.
func ProgressOf(deployment *appsv1.Deployment, pods plane.Pods) Progress {
	progressing := progressingOf(deployment)
	switch {
	case progressing.Reason == reasonComplete:
		return Progress{IsComplete: true}
	case deployment.Status.ObservedGeneration < deployment.Generation:
		return Progress{} // the trouble, if any, may be a former template's
	case progressing.Reason == reasonTimedOut && pods.Trouble.State == plane.Unknown:
		return Progress{Failure: plane.Wait(v1alpha2.ReasonPodsStarting, "%s", progressing.Message)}
	default:
		return Progress{Failure: pods.Trouble}
	}
}

// IsOverdue says whether the rollout of a Deployment's present template has passed its progress deadline.
func IsOverdue(deployment *appsv1.Deployment) bool {
	return deployment.Status.ObservedGeneration == deployment.Generation && progressingOf(deployment).Reason == reasonTimedOut
}

func progressingOf(deployment *appsv1.Deployment) appsv1.DeploymentCondition {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentProgressing {
			return condition
		}
	}
	return appsv1.DeploymentCondition{}
}

// HasFailed says whether the rollout is stuck.
func (p Progress) HasFailed() bool { return p.Failure.State != plane.Unknown }

// An Outcome is how a paced rollout stands. If it has neither ended nor failed, it is under way.
type Outcome struct {
	// HasEnded is true once the new pods work, and the last old one has gone or run out of time.
	HasEnded bool
	// Failure says why it cannot end. Its state is Unknown if it still may.
	Failure plane.Verdict
}

// Outcome judges a paced rollout. That asks more than Kubernetes does, since the rest of the fleet follows it.
func (p Progress) Outcome(pods plane.Pods, now time.Time) Outcome {
	isReplaced := p.IsComplete && !pods.RollingOut
	switch {
	case pods.WithoutAgents != "":
		return Outcome{Failure: plane.Wait(v1alpha2.ReasonAgentsLate, "None of the tunnel's agents has reached pod %s.", pods.WithoutAgents)}
	case !isReplaced:
		return Outcome{Failure: p.Failure}
	case pods.Available < pods.Wanted:
		return Outcome{Failure: pods.Trouble}
	default:
		return Outcome{HasEnded: now.After(pods.LeavingUntil)}
	}
}
