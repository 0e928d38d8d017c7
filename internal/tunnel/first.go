package tunnel

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// While no pod serves, there are no agents to wait for, and the gate has another use. The kubelet takes about two seconds to find
// that an API server answers and to call its pod ready. So Hangar asks that server itself, and leads the Service to it meanwhile.

// Answering is the verdict with which such a first pod's gate opens.
var Answering = plane.Succeed(v1alpha2.ReasonAnswering, "No other pod serves, and its API server answers.")

// IsFirst says whether the pod's gate was opened for that.
func IsFirst(pod *corev1.Pod) bool {
	return Condition(pod, plane.AgentsGate).Reason == string(Answering.Reason)
}

// MayServeEarly says whether nothing speaks against leading the Service to a pod that is not ready.
func MayServeEarly(pod *corev1.Pod) bool {
	_, hasTrouble := kube.PodTrouble([]corev1.Pod{*pod})
	// Beside containers of the user's the API server is no sidecar, and their readiness has to count.
	isFirstRunOfSidecar := slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == plane.APIServerContainer && status.RestartCount == 0
	})
	return pod.DeletionTimestamp == nil && !hasTrouble && isFirstRunOfSidecar && !IsSelected(pod)
}

// IsSelected says whether the Service's own selector has the pod.
func IsSelected(pod *corev1.Pod) bool { return pod.Labels[plane.StageLabel] == plane.StageServing }
