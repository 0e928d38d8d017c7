package managed

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/datastore/trimmer"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// The trimmer is each member's second container. Its program is in the package trimmer, and so in Hangar's own image.
// etcd does not wait for it, so a member whose trimmer cannot start is not ready, but keeps its part in the quorum.

const (
	trimmerContainer = "trim-log"
	// standInAnnotation has the image that a pod's trimmer was given, since it could not run that of the template.
	// It leads to a roll later. The cache does not keep a pod's spec.
	standInAnnotation = "hangar.cluster.x-k8s.io/trimmer-image"
)

func trimmerOf(l layout) corev1.Container {
	container := ownProgram(l, trimmerContainer, []string{trimmer.Command, "--data-dir=" + memberDataDir})
	container.VolumeMounts = []corev1.VolumeMount{{Name: dataVolume, MountPath: dataDir}}
	if len(l.spec.Resources.Limits) > 0 { // a pod is of the class Guaranteed only if each container is
		container.Resources = podspec.Resources(corev1.ResourceRequirements{}, "50m", "128Mi")
		container.Resources.Limits = container.Resources.Requests
	}
	return container
}

// applyMembers writes the StatefulSet. A new image of Hangar's is no reason to replace the members, so their trimmers keep
// the one that they have until something else changes, or until it has failed one of them.
func (e Etcd) applyMembers(ctx context.Context, h kube.Host, l layout, replicas int32) (*appsv1.StatefulSet, error) {
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return nil, err
	}
	wanted := e.statefulSet(l, replicas)
	return kube.Sync(ctx, h, wanted, func(current *appsv1.StatefulSet) (*appsv1.StatefulSet, error) {
		asBefore := l
		asBefore.ownImage.Name = trimmerImage(current)
		kept := e.statefulSet(asBefore, replicas)
		if kube.IsUpToDate(h, current, kept) && !shouldRollToOwnImage(current, pods) {
			return kept, nil
		}
		return wanted, nil
	})
}

// shouldRollToOwnImage says whether the template's image has failed a trimmer, even once, and a roll is safe now.
// With Parallel pod management, a StatefulSet deletes its highest ordinal even while another pod is not ready.
func shouldRollToOwnImage(members *appsv1.StatefulSet, pods []corev1.Pod) bool {
	hasFailed := slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		standIn := pod.Annotations[standInAnnotation]
		return standIn != "" && standIn != trimmerImage(members)
	})
	areAllReady := len(pods) == Members && len(notReady(pods)) == 0
	return hasFailed && areAllReady && !isRolling(members)
}

// reviveTrimmers gives Hangar's present image to each trimmer that cannot run its own. It does so in the pod, whose etcd goes on running.
func (e Etcd) reviveTrimmers(ctx context.Context, h kube.Host, l layout) error {
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return err
	}
	change := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}, "spec": {"containers": [{"name": %q, "image": %q}]}}`,
		standInAnnotation, l.ownImage.Name, trimmerContainer, l.ownImage.Name)
	for _, pod := range pods {
		waiting := kube.StatusOf(pod, trimmerContainer).State.Waiting
		cannotRun := waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
		if !cannotRun || pod.Annotations[standInAnnotation] == l.ownImage.Name {
			continue
		}
		if err := h.Client.Patch(ctx, &pod, client.RawPatch(types.StrategicMergePatchType, change)); client.IgnoreNotFound(err) != nil {
			return kube.WriteError(err, &pod)
		}
	}
	return nil
}

func trimmerImage(members *appsv1.StatefulSet) string {
	for _, container := range members.Spec.Template.Spec.Containers {
		if container.Name == trimmerContainer {
			return container.Image
		}
	}
	return ""
}
