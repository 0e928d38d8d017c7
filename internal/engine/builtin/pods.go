package builtin

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tunnel"
	"github.com/hangar-capi/hangar/internal/workload"
)

// halt scales the Deployment to zero, and leaves the rest of it as it is.
func (r *run) halt(ctx context.Context) error {
	if r.state.Pods == nil || r.state.Pods.Wanted == 0 {
		return nil
	}
	deployment := &appsv1.Deployment{ObjectMeta: r.hosted.Meta(r.hosted.Name)}
	return kube.Explain(r.host.Client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":0}}`))), deployment)
}

// podsOf sums up a Deployment, which may be nil, and its pods.
func podsOf(ctx context.Context, host kube.Host, id plane.Identity, deployment *appsv1.Deployment) (*plane.Pods, error) {
	seen := &plane.Pods{Versions: map[string]int32{}}
	if deployment == nil {
		return seen, nil
	}
	pods, err := kube.PodsOf(ctx, host, id.Namespace, id.Name)
	if err != nil {
		return nil, err
	}
	// A pod that was evicted, or whose node was shut down, stays as an object long after it has been replaced.
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	status := deployment.Status
	seen.IsDeployed = true
	seen.Wanted = ptr.Deref(deployment.Spec.Replicas, 1)
	seen.OverrideStores = deployment.Annotations[workload.OverridesAnnotation]
	seen.Total, seen.Ready, seen.Available, seen.UpToDate = status.Replicas, status.ReadyReplicas, status.AvailableReplicas, status.UpdatedReplicas
	seen.RollingOut = status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas

	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			seen.Leaving++
		}
		isOldest := seen.OldestCreated.IsZero() || pod.CreationTimestamp.Time.Before(seen.OldestCreated)
		if isOldest && pod.DeletionTimestamp == nil {
			seen.OldestCreated = pod.CreationTimestamp.Time
		}
		if tunnel.Condition(&pod, plane.AgentsGate).Status == corev1.ConditionFalse && pod.DeletionTimestamp == nil {
			seen.AwaitingAgents = pod.Name
		}
		if since, ready := kube.ReadySince(pod); ready && (seen.ReadySince.IsZero() || since.Before(seen.ReadySince)) {
			seen.ReadySince = since
		}
		for _, container := range pod.Status.InitContainerStatuses {
			// A pod on its way out still serves, and so still counts.
			if container.Name == workload.APIServerContainer && ptr.Deref(container.Started, false) {
				seen.Versions[pod.Annotations[workload.VersionAnnotation]]++
			}
		}
	}
	seen.Trouble, _ = kube.PodTrouble(pods)
	for _, condition := range status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			seen.Trouble = plane.Wait(plane.ReasonPodsRefused, "Deployment %s cannot make a pod: %s", deployment.Name, condition.Message)
		}
	}
	return seen, nil
}
