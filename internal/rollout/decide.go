package rollout

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// expiryMargin is how long before the pods' certificates end that their replacement stops waiting for a turn.
const expiryMargin = 30 * 24 * time.Hour

// Facts are all that the decision on one Deployment depends on.
type Facts struct {
	// Running describes the Deployment's template, and Wanted the one that would be written.
	Running, Wanted Note
	// Pods and Progress are the Deployment's as it stands.
	Pods     plane.Pods
	Progress Progress
	// SpecReplicas is the number of pods that the spec asks for. The Deployment has yet to be told of a change.
	SpecReplicas int32
	Now          time.Time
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
	// Waking writes it without a turn, since no pod is replaced, but only if another control plane has tried it.
	Waking
	// Unhealthy keeps it. A rollout would fail for the control plane's own reasons, and halt all others.
	Unhealthy
	// NeedsTurn writes it once the Queue allows.
	NeedsTurn
)

// Decide chooses the action. The first case that applies wins.
func Decide(f Facts) Action {
	isDown := f.Pods.Ready == 0
	expiresSoon := !f.Running.Expiry.IsZero() && f.Running.Expiry.Sub(f.Now) < expiryMargin
	needsNewInputs := f.Running.Inputs != f.Wanted.Inputs && (isDown || expiresSoon)
	mayBeMended := f.Running.HasOtherMounted(f.Wanted) && isDown

	switch {
	case f.Running.Template == f.Wanted.Template:
		return UpToDate
	case f.Running.Asked != f.Wanted.Asked:
		return Asked
	case f.SpecReplicas == 0:
		return Asleep
	case needsNewInputs || mayBeMended:
		return Urgent
	case f.Pods.Wanted == 0:
		return Waking
	case f.mayNeedCorrection():
		return Urgent
	case !f.isHealthy():
		return Unhealthy
	default:
		return NeedsTurn
	}
}

// mayNeedCorrection says whether the present template does not work, or has yet to show that it does.
// Pods that once served and now crash do not count: an outage of their store would roll the whole fleet.
func (f Facts) mayNeedCorrection() bool {
	isDown := f.Pods.Ready == 0
	hasNeverServed := isDown && !f.Progress.IsComplete
	cannotStart := isDown && (f.Pods.Trouble.Reason == v1alpha2.ReasonImageUnavailable || f.Pods.Trouble.Reason == v1alpha2.ReasonPodsRefused)
	return f.Running.HasTurn || f.Progress.HasFailed() || hasNeverServed || cannotStart
}

func (f Facts) isHealthy() bool {
	isSettled := f.Progress.IsComplete && f.Pods.UpToDate >= f.Pods.Total
	return isSettled && f.Pods.Ready > 0 && f.Pods.Trouble.State == plane.Unknown && f.Pods.WithoutAgents == ""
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
