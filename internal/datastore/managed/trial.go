package managed

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// A trial is a pod that only prints etcd's version. The members get a new image once its trial has passed,
// since a StatefulSet stops a member first, and only then finds that the image cannot be pulled.

const (
	// trialApp is the application's name in a trial's labels. It keeps the pod out of the members' Services.
	trialApp = "etcd-trial"
	// retryTrialAfter spaces out the trials that a node rejects or evicts.
	retryTrialAfter = time.Minute
)

// tryImage returns nil once the members may have the layout's image, and otherwise what that waits for.
func (e Etcd) tryImage(ctx context.Context, h kube.Host, l layout, now time.Time) error {
	trials, err := e.trials(ctx, h)
	if err != nil {
		return err
	}
	if l.isNew || l.image == l.runningImage {
		return deletePods(ctx, h, trials)
	}
	wanted, err := e.trial(l)
	if err != nil {
		return err
	}
	for _, trial := range trials {
		isDueAgain := trial.Status.Phase == corev1.PodFailed && now.Sub(trial.CreationTimestamp.Time) > retryTrialAfter
		if trial.Name == wanted.Name && !isDueAgain {
			return judgeTrial(trial, l)
		}
	}
	if err := deletePods(ctx, h, trials); err != nil {
		return err
	}
	if err := h.Client.Create(ctx, wanted); client.IgnoreAlreadyExists(err) != nil {
		return kube.WriteError(err, wanted)
	}
	return judgeTrial(*wanted, l)
}

// trials lists the store's trials. There is one at most, unless the cache lags.
func (e Etcd) trials(ctx context.Context, h kube.Host) ([]corev1.Pod, error) {
	return e.podsOfApp(ctx, h, trialApp)
}

func deletePods(ctx context.Context, h kube.Host, pods []corev1.Pod) error {
	for _, pod := range pods {
		if err := kube.Delete(ctx, h, &pod); err != nil {
			return err
		}
	}
	return nil
}

// judgeTrial returns nil if the trial has passed. It asks the container, since an injected sidecar keeps the pod running.
func judgeTrial(trial corev1.Pod, l layout) error {
	if hasSucceeded(trial, containerName) {
		return nil
	}
	trouble, hasTrouble := kube.PodTrouble([]corev1.Pod{trial})
	if trial.Status.Phase == corev1.PodFailed {
		trouble = plane.Wait(v1alpha2.ReasonContainerFailing, "Pod %s was ended by its node: %s", trial.Name, trial.Status.Message)
	} else if !hasTrouble {
		return plane.Wait(v1alpha2.ReasonPodsStarting, "Pod %s tries the image %s before any member gets it.", trial.Name, l.image)
	}
	return plane.Stall(trouble.Reason, "The members take no change until their new image has run once. To keep the present one, set spec.managed.image to %s. %s",
		l.runningImage, trouble.Message)
}

// trial renders the pod, for the nodes that members may run on. It is named after its spec, which cannot be changed.
func (e Etcd) trial(l layout) (*corev1.Pod, error) {
	// The members' own requests may leave no room for a fourth pod. A ResourceQuota may demand limits.
	resources := podspec.Resources(corev1.ResourceRequirements{}, "50m", "128Mi")
	resources.Limits = resources.Requests
	spec := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: containerName, Image: l.image, Command: []string{"etcd", "--version"},
			Resources:                resources,
			SecurityContext:          podspec.Confined(),
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
		RestartPolicy:                 corev1.RestartPolicyOnFailure,
		TerminationGracePeriodSeconds: new(int64(0)), // so that one on a lost node does not keep its name
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		NodeSelector:                  l.spec.NodeSelector,
		Tolerations:                   l.spec.Tolerations,
		// A rule that keeps the members apart could leave no node for a fourth pod.
		Affinity: nodeAffinityOf(l.spec),
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, fmt.Errorf("encoding the trial of %s: %w", l.image, err)
	}
	meta := e.owned(e.Name() + "-trial-" + kube.Digest(encoded))
	meta.Labels[appLabel] = trialApp
	return &corev1.Pod{ObjectMeta: meta, Spec: spec}, nil
}
