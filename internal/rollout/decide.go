package rollout

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/plane"
)

// expiryMargin is how long before the pods' certificates end that their replacement stops waiting for a turn.
const expiryMargin = 30 * 24 * time.Hour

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
	var progressing appsv1.DeploymentCondition
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentProgressing {
			progressing = condition
		}
	}
	switch {
	case progressing.Reason == reasonComplete:
		return Progress{IsComplete: true}
	case deployment.Status.ObservedGeneration < deployment.Generation:
		return Progress{} // the trouble, if any, may be a former template's
	case progressing.Reason == reasonTimedOut && pods.Trouble.State == plane.Unknown:
		return Progress{Failure: plane.Wait(plane.ReasonPodsStarting, "%s", progressing.Message)}
	default:
		return Progress{Failure: pods.Trouble}
	}
}

// HasEnded says whether the rollout is complete, and its last old pod has gone.
func (p Progress) HasEnded(pods plane.Pods) bool {
	return p.IsComplete && !pods.RollingOut && pods.Leaving == 0 && pods.Available >= pods.Wanted
}

// HasFailed says whether the rollout is stuck.
func (p Progress) HasFailed() bool { return p.Failure.State != plane.Unknown }

// Facts are all that the decision on one Deployment depends on.
type Facts struct {
	// Running describes the Deployment's template, and Wanted the one that would be written.
	Running, Wanted Note
	// Pods and Progress are the Deployment's as it stands.
	Pods     plane.Pods
	Progress Progress
	// Replicas is the number of pods that the spec wants.
	Replicas int32
	Now      time.Time
}

// An Action is what becomes of a Deployment's pod template.
type Action int

// The actions.
const (
	// UpToDate means that the template is the wanted one already.
	UpToDate Action = iota
	// Asked writes the template at once, because the user asked for it.
	Asked
	// Urgent writes it at once, because waiting would not spare anything that works.
	Urgent
	// Asleep keeps it. There is no pod to try the new one on.
	Asleep
	// Waking writes it without a turn, since no pod is replaced, unless another rollout has failed.
	Waking
	// Unhealthy keeps it. A rollout would fail for the control plane's own reasons, and halt all others.
	Unhealthy
	// NeedsTurn writes it once the Queue allows.
	NeedsTurn
)

// Decide chooses the action.
func Decide(f Facts) Action {
	hasNewInputs := f.Running.Inputs != f.Wanted.Inputs
	isDown := f.Pods.Ready == 0
	expiresSoon := !f.Running.Expiry.IsZero() && f.Running.Expiry.Sub(f.Now) < expiryMargin
	isHealthy := f.Progress.IsComplete && f.Pods.UpToDate >= f.Pods.Total && !isDown && f.Pods.Trouble.State == plane.Unknown

	switch {
	case f.Running.Template == f.Wanted.Template:
		return UpToDate
	case f.Running.Asked != f.Wanted.Asked:
		return Asked
	case f.Replicas == 0:
		return Asleep
	case hasNewInputs && (isDown || expiresSoon):
		return Urgent
	case f.Pods.Wanted == 0:
		return Waking
	case f.Progress.HasFailed() || f.Running.HasTurn:
		// The present template does not work, or is still being tried. The new one may be its correction.
		return Urgent
	case !f.Progress.IsComplete && isDown:
		// It is starting for the first time, or after a sleep.
		return Urgent
	case !isHealthy:
		return Unhealthy
	default:
		return NeedsTurn
	}
}

// Images lists the images of a pod.
func Images(pod corev1.PodSpec) (images []string) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		images = append(images, container.Image)
	}
	return images
}

// NewImages lists those that the wanted pod has, and the running one has not.
func NewImages(running, wanted corev1.PodSpec) []string {
	known := Images(running)
	return slices.DeleteFunc(Images(wanted), func(image string) bool { return slices.Contains(known, image) })
}
