package builtin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tunnel"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Observation is the result of Observe.
type Observation struct {
	status.Workload
	// Access has no credential until that has been issued.
	Access readiness.Access
}

// Observe looks at the pods, and changes nothing in any cluster. What it cannot read, it leaves out.
// It tells the queue of rollouts what it sees, since a turn must be followed even in a pass that can do nothing else.
func (e *Engine) Observe(ctx context.Context, targets hosting.Targets, record plane.Record, now time.Time) (seen Observation) {
	management, target := targets.Management, targets.Pods
	seen.Access.Endpoint = target.ID.ServiceEndpoint()
	if record.Remote { // that cluster's Services are not reached from here
		seen.Access.Endpoint = record.Endpoint
	}
	admins, _ := kube.GetCached[corev1.Secret](ctx, management.Host, management.ID.Key(management.ID.AdminSecret()))
	if admins != nil {
		seen.Access.Admin = superAdminIn(admins.Data)
	}

	deployment, err := kube.GetCached[appsv1.Deployment](ctx, target.Host, target.ID.Self())
	if err == nil {
		seen.Pods, err = podsOf(ctx, target, deployment)
	}
	seen.Verdict = plane.VerdictOf(err)
	if err == nil && deployment != nil {
		seen.RolloutFailure = e.followTurn(management.ID.Self(), deployment, *seen.Pods, now)
	}
	return seen
}

// podsOf sums up a Deployment, which may be nil, and its pods.
func podsOf(ctx context.Context, target hosting.Target, deployment *appsv1.Deployment) (*plane.Pods, error) {
	if deployment == nil {
		return &plane.Pods{}, nil
	}
	pods, err := kube.PodsOf(ctx, target.Host, target.ID.Namespace, target.ID.Name)
	if err != nil {
		return nil, err
	}
	return new(summarize(deployment, pods)), nil
}

func summarize(deployment *appsv1.Deployment, pods []corev1.Pod) plane.Pods {
	pods = slices.DeleteFunc(pods, kube.HasEnded)
	counts := deployment.Status
	seen := plane.Pods{
		IsDeployed:     true,
		Version:        deployment.Spec.Template.Annotations[workload.VersionAnnotation],
		Wanted:         ptr.Deref(deployment.Spec.Replicas, 1),
		Total:          counts.Replicas,
		Ready:          counts.ReadyReplicas,
		Available:      counts.AvailableReplicas,
		UpToDate:       counts.UpdatedReplicas,
		RollingOut:     counts.ObservedGeneration < deployment.Generation || counts.UpdatedReplicas < counts.Replicas,
		OverrideStores: deployment.Annotations[workload.OverridesAnnotation],
		Stores:         workload.StoresOf(deployment.Spec.Template.ObjectMeta),
		Files:          workload.FilesOf(deployment),
		Versions:       startedVersions(pods),
		Trouble:        troubleOf(deployment, pods),
	}
	seen.Encryption, _ = workload.DeployedEncryption(deployment)
	var admitted [][]byte
	for _, pod := range pods {
		seen.Stores = append(seen.Stores, workload.StoresOf(pod.ObjectMeta)...)
		if pod.DeletionTimestamp != nil {
			seen.Leaving++
			seen.LeavingUntil = plane.Later(seen.LeavingUntil, pod.DeletionTimestamp.Time)
			continue
		}
		seen.RunsAPIServer = seen.RunsAPIServer || kube.StatusOf(pod, plane.APIServerContainer).State.Running != nil
		seen.OldestCreated = plane.Earliest(seen.OldestCreated, pod.CreationTimestamp.Time)
		seen.NewestCreated = plane.Later(seen.NewestCreated, pod.CreationTimestamp.Time)
		readySince, isReady := kube.ReadySince(pod)
		if isReady {
			seen.ReadySince = plane.Earliest(seen.ReadySince, readySince)
		}
		gate := tunnel.Condition(&pod, plane.AgentsGate)
		if tunnel.IsFirst(&pod) && (isReady || tunnel.MayServeEarly(&pod)) {
			seen.FirstPodAnswers = true
		}
		if gate.Status == corev1.ConditionFalse {
			seen.AwaitingAgents = pod.Name
		}
		if gate.Reason == string(v1alpha2.ReasonAgentsLate) {
			seen.WithoutAgents = pod.Name
		}
		if gate.Status == corev1.ConditionTrue || isReady {
			admitted = append(admitted, []byte(pod.Name))
		}
	}
	seen.Admitted = kube.Digest(admitted...)
	return seen
}

// startedVersions counts the API servers that have started. One on its way out still serves, and so still counts.
func startedVersions(pods []corev1.Pod) map[string]int32 {
	versions := map[string]int32{}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if container.Name == plane.APIServerContainer && ptr.Deref(container.Started, false) {
				versions[pod.Annotations[workload.VersionAnnotation]]++
			}
		}
	}
	return versions
}

// troubleOf says what keeps a pod from being made, or from running.
func troubleOf(deployment *appsv1.Deployment, pods []corev1.Pod) plane.Verdict {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return plane.Wait(v1alpha2.ReasonPodsRefused, "Deployment %s cannot make a pod: %s", deployment.Name, condition.Message)
		}
	}
	trouble, _ := kube.PodTrouble(pods)
	if strings.Contains(trouble.Message, "permission denied") {
		trouble.Message += fmt.Sprintf(" By default the containers run as user %d, and a host path stays its owner's. "+
			"Use an emptyDir or a volume claim, or set spec.deployment.podSecurityContext.runAsUser to that owner.", podspec.NonRootUser)
	}
	return trouble
}
