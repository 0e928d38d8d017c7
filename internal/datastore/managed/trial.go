package managed

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// A trial is a pod that only prints etcd's version. The members get a new image once its trial has passed,
// since a StatefulSet stops a member first, and only then finds that the image cannot be pulled.

// trialApp is the application's name in a trial's labels. It keeps the pod out of the members' Services.
const trialApp = "etcd-trial"

// IsTrial says whether a pod in the storage namespace is the trial of an image.
func IsTrial(pod corev1.Pod) bool { return pod.Labels[appLabel] == trialApp }

// tryImage returns nil once the members may have the layout's image, and otherwise what that waits for.
func (e Etcd) tryImage(ctx context.Context, h kube.Host, l layout) error {
	if l.isNew || l.image == l.runningImage {
		_, err := e.keepOnlyTrial(ctx, h, "")
		return err
	}
	wanted, err := e.trial(l)
	if err != nil {
		return err
	}
	trial, err := e.keepOnlyTrial(ctx, h, wanted.Name)
	if err != nil {
		return err
	}
	if trial != nil {
		return judgeTrial(*trial, l.image)
	}
	if err := h.Client.Create(ctx, wanted); client.IgnoreAlreadyExists(err) != nil {
		return kube.Explain(err, wanted)
	}
	return judgeTrial(*wanted, l.image)
}

// keepOnlyTrial returns the trial of that name, or nil. It deletes all others, and any that its node has given up on.
func (e Etcd) keepOnlyTrial(ctx context.Context, h kube.Host, name string) (kept *corev1.Pod, err error) {
	pods, err := kube.PodsOf(ctx, h, hangarv1.StorageNamespace, e.Store)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		if !IsTrial(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		if pod.Name == name && pod.Status.Phase != corev1.PodFailed {
			kept = &pod
		} else if err := kube.Delete(ctx, h, &pod); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// judgeTrial returns nil if the trial has passed. It asks the container, since an injected sidecar keeps the pod running.
func judgeTrial(trial corev1.Pod, image string) error {
	hasPassed := slices.ContainsFunc(trial.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		ended := status.State.Terminated
		return status.Name == containerName && ended != nil && ended.ExitCode == 0
	})
	if hasPassed {
		return nil
	}
	if trouble, found := kube.PodTrouble([]corev1.Pod{trial}); found {
		return plane.Wait(trouble.Reason, "The members stay as they are until their new image has run once. %s", trouble.Message)
	}
	return plane.Wait(plane.ReasonPodsStarting, "Pod %s tries the image %s before any member gets it.", trial.Name, image)
}

// trial renders the pod, for the nodes that members may run on. It is named after its spec, which cannot be changed.
func (e Etcd) trial(l layout) (*corev1.Pod, error) {
	spec := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: containerName, Image: l.image, Command: []string{"etcd", "--version"},
			Resources:                podspec.Resources(corev1.ResourceRequirements{}, "1m", "32Mi"),
			SecurityContext:          podspec.Confined(),
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
		RestartPolicy:                corev1.RestartPolicyOnFailure,
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		NodeSelector:                 l.spec.NodeSelector,
		Tolerations:                  l.spec.Tolerations,
	}
	// A rule that keeps the members apart could leave no node for a fourth pod.
	if affinity := l.spec.Affinity; affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, fmt.Errorf("encoding the trial of %s: %w", l.image, err)
	}
	meta := e.owned(e.Name() + "-trial-" + kube.Digest(encoded))
	meta.Labels[appLabel] = trialApp
	return &corev1.Pod{ObjectMeta: meta, Spec: spec}, nil
}
