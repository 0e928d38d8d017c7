package kamaji

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A conversion pauses the TenantControlPlane, and scales Kamaji's Deployment itself. So neither the stop nor the way back waits in Kamaji's queue,
// and the TenantControlPlane's spec stays as it was.

const (
	// PausedAnnotation stops Kamaji, whatever its value. pausedForConversion is the value that Hangar gives it, and takes away again.
	PausedAnnotation    = "kamaji.clastix.io/paused"
	pausedForConversion = "hangar-conversion"

	// stopTimeout gives up on pods that do not go, such as those of a dead node.
	stopTimeout = 10 * time.Minute
	// lookEvery is how often the pods are looked at meanwhile. The cache has only Hangar's own.
	lookEvery = 250 * time.Millisecond
)

func (t *Tenant) isPausedByHangar() bool {
	return t.object.GetAnnotations()[PausedAnnotation] == pausedForConversion
}

// IsPausedByUser says whether Kamaji has been paused for another reason than a conversion.
func (t *Tenant) IsPausedByUser() bool {
	_, isPaused := t.object.GetAnnotations()[PausedAnnotation]
	return isPaused && !t.isPausedByHangar()
}

// A Halt identifies one unbroken time in which a tenant has no pod.
type Halt struct {
	deployment types.UID
	generation int64
}

// Stop pauses Kamaji for the tenant, and returns once its pods have gone.
func (e *Engine) Stop(ctx context.Context, t *Tenant) (halt Halt, err error) {
	log.FromContext(ctx).Info("Pausing Kamaji, and stopping its pods")
	if err := e.setPause(ctx, t, `"`+pausedForConversion+`"`); err != nil {
		return Halt{}, err
	}
	err = wait.PollUntilContextTimeout(ctx, lookEvery, stopTimeout, true, func(ctx context.Context) (isHalted bool, err error) {
		// Each time, since Kamaji may have been in the middle of the tenant when it was paused.
		if err := e.scale(ctx, t, 0); err != nil {
			return false, err
		}
		halt, isHalted, err = e.presentHalt(ctx, t)
		return isHalted, err
	})
	if wait.Interrupted(err) {
		return Halt{}, plane.Retry(v1alpha2.ReasonTimedOut, "Kamaji's pods do not stop.")
	}
	return halt, err
}

// HasStayedDown says whether the tenant is still paused, and has had no pod since Stop returned that.
func (e *Engine) HasStayedDown(ctx context.Context, t *Tenant, since Halt) (bool, error) {
	halt, isHalted, err := e.presentHalt(ctx, t)
	return isHalted && halt == since && t.isPausedByHangar(), err
}

func (e *Engine) presentHalt(ctx context.Context, t *Tenant) (halt Halt, isHalted bool, err error) {
	deployment, err := e.deploymentOf(ctx, t)
	if err != nil {
		return Halt{}, false, err
	}
	if deployment != nil {
		halt = Halt{deployment: deployment.UID, generation: deployment.Generation}
		isObserved := deployment.Status.ObservedGeneration >= deployment.Generation
		if ptr.Deref(deployment.Spec.Replicas, 1) > 0 || !isObserved || deployment.Status.Replicas > 0 {
			return halt, false, nil
		}
	}
	hasPods, err := e.hasPods(ctx, t.key(t.Name()))
	return halt, !hasPods && err == nil, err
}

// deploymentOf is Kamaji's for the tenant, or nil. One of the same name that Hangar has made is not.
func (e *Engine) deploymentOf(ctx context.Context, t *Tenant) (*appsv1.Deployment, error) {
	deployment, err := kube.GetLive[appsv1.Deployment](ctx, e.Host, t.key(t.Name()))
	if deployment == nil || deployment.Labels[plane.OwnerLabel] != "" {
		return nil, err
	}
	return deployment, nil
}

// IsPodOf says whether an object has the labels of a pod that Kamaji runs for the tenant of that name.
func IsPodOf(pod metav1.ObjectMeta, name string) bool {
	return pod.Labels[plane.PodLabel] == name && pod.Labels[plane.StageLabel] == plane.StageServing && pod.Labels[plane.OwnerLabel] == ""
}

// hasPods says whether one of Kamaji's may still run for the tenant. One that is shutting down does.
func (e *Engine) hasPods(ctx context.Context, key types.NamespacedName) (bool, error) {
	var pods corev1.PodList
	if err := e.Host.Live.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingLabels{plane.PodLabel: key.Name}); err != nil {
		return false, fmt.Errorf("listing Kamaji's pods: %w", err)
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return IsPodOf(pod.ObjectMeta, key.Name) && !kube.HasEnded(pod) }), nil
}

// Resume undoes Stop. It makes no request for a tenant that the cache does not show as stopped.
func (e *Engine) Resume(ctx context.Context, cached *Tenant) error {
	if !cached.isPausedByHangar() {
		return nil
	}
	t, err := ReadTenant(ctx, e.Host.Live, cached.key(cached.Name()))
	if t == nil || !t.isPausedByHangar() {
		return err
	}
	log.FromContext(ctx).Info("Having Kamaji serve again")
	// The pods come first, since they need no answer from Kamaji's webhook. And while the pause is there, this is tried again.
	if err := e.scale(ctx, t, t.seen.Spec.ControlPlane.Deployment.Replicas); err != nil {
		return err
	}
	return e.setPause(ctx, t, "null")
}

// setPause gives the annotation a value in JSON.
func (e *Engine) setPause(ctx context.Context, t *Tenant, value string) error {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, PausedAnnotation, value))
	return kube.WriteError(e.Host.Client.Patch(ctx, t.object.DeepCopy(), patch), t.object)
}

func (e *Engine) scale(ctx context.Context, t *Tenant, replicas int32) error {
	deployment, err := e.deploymentOf(ctx, t)
	if deployment == nil || ptr.Deref(deployment.Spec.Replicas, 1) == replicas {
		return err
	}
	return kube.Scale(ctx, e.Host, deployment, replicas)
}
