package builtin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/tunnel"
	"github.com/hangar-capi/hangar/internal/workload"
)

// halt scales the Deployment to zero, and leaves the rest of it as it is.
func (r *run) halt(ctx context.Context) error {
	if r.state.Pods == nil || r.state.Pods.Wanted == 0 {
		return nil
	}
	deployment := &appsv1.Deployment{ObjectMeta: r.hosted.Meta(r.hosted.Name)}
	return kube.WriteError(r.host.Client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":0}}`))), deployment)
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

	notePodsThatStay(seen, pods)
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			seen.Leaving++
			if pod.DeletionTimestamp.After(seen.LeavingUntil) {
				seen.LeavingUntil = pod.DeletionTimestamp.Time
			}
		}
		if since, ready := kube.ReadySince(pod); ready && (seen.ReadySince.IsZero() || since.Before(seen.ReadySince)) {
			seen.ReadySince = since
		}
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			// A pod on its way out still serves, and so still counts.
			if container.Name == workload.APIServerContainer && ptr.Deref(container.Started, false) {
				seen.Versions[pod.Annotations[workload.VersionAnnotation]]++
			}
		}
	}
	seen.Trouble, _ = kube.PodTrouble(pods)
	if strings.Contains(seen.Trouble.Message, "permission denied") {
		seen.Trouble.Message += fmt.Sprintf(" By default the containers run as user %d, and a host path stays its owner's. "+
			"Use an emptyDir or a volume claim, or set spec.deployment.podSecurityContext.runAsUser to that owner.", podspec.NonRootUser)
	}
	for _, condition := range status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			seen.Trouble = plane.Wait(v1alpha2.ReasonPodsRefused, "Deployment %s cannot make a pod: %s", deployment.Name, condition.Message)
		}
	}
	return seen, nil
}

// notePodsThatStay notes the ages of the pods that are not shutting down, and how they stand with the tunnel's gate.
func notePodsThatStay(seen *plane.Pods, pods []corev1.Pod) {
	var admitted [][]byte
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		created := pod.CreationTimestamp.Time
		if seen.OldestCreated.IsZero() || created.Before(seen.OldestCreated) {
			seen.OldestCreated = created
		}
		if created.After(seen.NewestCreated) {
			seen.NewestCreated = created
		}
		gate := tunnel.Condition(&pod, plane.AgentsGate)
		if gate.Status == corev1.ConditionFalse {
			seen.AwaitingAgents = pod.Name
		}
		if gate.Reason == string(v1alpha2.ReasonAgentsLate) {
			seen.WithoutAgents = pod.Name
		}
		if gate.Status == corev1.ConditionTrue || kube.IsReady(pod) {
			admitted = append(admitted, []byte(pod.Name))
		}
	}
	seen.Admitted = kube.Digest(admitted...)
}
