package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// podSecurityContext is the user's, with a group that owns the volumes.
// Without one, no container could read a Secret of a strict mode, or write to a new volume claim.
func podSecurityContext(p *plane.Plane) *corev1.PodSecurityContext {
	pod := cmp.Or(p.Spec.Deployment.PodSecurityContext.DeepCopy(), &corev1.PodSecurityContext{})
	pod.FSGroup = cmp.Or(pod.FSGroup, pod.RunAsGroup, new(int64(podspec.NonRootUser)))
	pod.FSGroupChangePolicy = cmp.Or(pod.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	return pod
}

// confined is the security context of one of Hangar's containers. It leaves out what the user has set for the pod,
// since a container's setting would win.
func confined(p *plane.Plane, capabilities ...corev1.Capability) *corev1.SecurityContext {
	container := podspec.Confined(capabilities...)
	pod := p.Spec.Deployment.PodSecurityContext
	if pod == nil {
		return container
	}
	if pod.RunAsUser != nil {
		container.RunAsUser = nil
	}
	if pod.RunAsGroup != nil {
		container.RunAsGroup = nil
	}
	if pod.SeccompProfile != nil {
		container.SeccompProfile = nil
	}
	runsAsRoot := pod.RunAsUser != nil && *pod.RunAsUser == 0
	if runsAsRoot || pod.RunAsNonRoot != nil {
		container.RunAsNonRoot = nil
	}
	return container
}
