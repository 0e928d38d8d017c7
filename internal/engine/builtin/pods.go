package builtin

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// pods sums up a Deployment, which may be nil, and its pods.
func (e *Engine) pods(ctx context.Context, id plane.Identity, deployment *appsv1.Deployment) (*plane.Pods, error) {
	seen := &plane.Pods{Versions: map[string]int32{}}
	if deployment == nil {
		return seen, nil
	}
	pods, err := kube.PodsOf(ctx, e.Host, id.Namespace, id.Name)
	if err != nil {
		return nil, err
	}
	status := deployment.Status
	seen.Wanted = ptr.Deref(deployment.Spec.Replicas, 1)
	seen.Total, seen.Ready, seen.Available, seen.UpToDate = status.Replicas, status.ReadyReplicas, status.AvailableReplicas, status.UpdatedReplicas
	seen.RollingOut = status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas

	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			seen.Leaving++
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
