package managed

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/datastore/trimmer"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// The trimmer is each member's second container. Its program is in the package trimmer, and so in Hangar's own image.
// etcd does not wait for it, so a member whose trimmer cannot start is not ready, but keeps its part in the quorum.

const trimmerContainer = "trim-log"

func trimmerOf(l layout) corev1.Container {
	container := ownProgram(l, trimmerContainer, []string{trimmer.Command, "--data-dir=" + memberDataDir})
	container.VolumeMounts = []corev1.VolumeMount{{Name: dataVolume, MountPath: dataDir}}
	if len(l.spec.Resources.Limits) > 0 { // a pod is of the class Guaranteed only if each container is
		container.Resources = podspec.Resources(corev1.ResourceRequirements{}, "50m", "128Mi")
		container.Resources.Limits = container.Resources.Requests
	}
	return container
}

// applyMembers writes the StatefulSet. A new image of Hangar's is no reason to replace the members,
// so their trimmers keep the one that they have until something else changes, or until one cannot run it.
func (e Etcd) applyMembers(ctx context.Context, h kube.Host, l layout, replicas int32) (*appsv1.StatefulSet, error) {
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return nil, err
	}
	isTrimmerStuck := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return kube.IsStuck(pod, trimmerContainer) })
	wanted := e.statefulSet(l, replicas)
	return kube.Sync(ctx, h, wanted, func(current *appsv1.StatefulSet) (*appsv1.StatefulSet, error) {
		asBefore := l
		asBefore.ownImage.Name = trimmerImage(current)
		if kept := e.statefulSet(asBefore, replicas); !isTrimmerStuck && kube.IsUpToDate(h, current, kept) {
			return kept, nil
		}
		return wanted, nil
	})
}

func trimmerImage(members *appsv1.StatefulSet) string {
	for _, container := range members.Spec.Template.Spec.Containers {
		if container.Name == trimmerContainer {
			return container.Image
		}
	}
	return ""
}
