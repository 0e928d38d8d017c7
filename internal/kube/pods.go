package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// PodsOf lists the pods of a control plane or a DataStore, by name.
func PodsOf(ctx context.Context, h Host, namespace, owner string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	var owned client.ListOption = client.MatchingFields{OwnerIndex: owner}
	if h.Live == nil { // no cache, and so no index
		owned = client.MatchingLabels{plane.OwnerLabel: owner}
	}
	if err := h.Client.List(ctx, &pods, client.InNamespace(namespace), owned); err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods.Items, nil
}

// PodTrouble finds the first thing that keeps one of the pods from running.
func PodTrouble(pods []corev1.Pod) (plane.Verdict, bool) {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
				return plane.Wait(v1alpha2.ReasonPodUnschedulable, "Pod %s cannot be scheduled: %s", pod.Name, condition.Message), true
			}
		}
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if verdict, found := containerTrouble(pod.Name, container); found {
				return verdict, true
			}
		}
	}
	return plane.Verdict{}, false
}

// StatusOf gives the status of one of a pod's containers. It is empty if there is none yet.
func StatusOf(pod corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func containerTrouble(pod string, container corev1.ContainerStatus) (plane.Verdict, bool) {
	if container.Ready {
		return plane.Verdict{}, false
	}
	if waiting := container.State.Waiting; waiting != nil {
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			return plane.Wait(v1alpha2.ReasonImageUnavailable, "Pod %s cannot pull the image %s. Check the version and the registry.", pod, container.Image), true
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return plane.Wait(v1alpha2.ReasonContainerFailing, "Container %s of pod %s cannot start: %s", container.Name, pod, waiting.Message), true
		}
	}
	if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil && ended.ExitCode != 0 {
		return plane.Wait(v1alpha2.ReasonContainerFailing, "Container %s of pod %s exited with code %d: %s",
			container.Name, pod, ended.ExitCode, cmp.Or(lastLine(ended.Message), ended.Reason)), true
	}
	return plane.Verdict{}, false
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// HasEnded says whether nothing runs in a pod any more. One that was evicted, or whose node was shut down, stays as an object long after that.
func HasEnded(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// Scale changes the number of a Deployment's pods, and leaves the rest of it as it is.
func Scale(ctx context.Context, h Host, deployment *appsv1.Deployment, replicas int32) error {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas))
	return WriteError(h.Client.Patch(ctx, deployment, patch), deployment)
}

// IsReady says whether a pod is ready and not on its way out.
func IsReady(pod corev1.Pod) bool {
	_, ready := ReadySince(pod)
	return ready
}

// ReadySince is IsReady, with the time.
func ReadySince(pod corev1.Pod) (time.Time, bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.LastTransitionTime.Time, condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return time.Time{}, false
}
