package tunnel

import (
	"context"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scrape"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

// This file lets in a pod that starts while no other serves: at a first start, a wake, or the end of a transfer.

const (
	// A new API server is asked often at first. One that takes long is short of CPU, and is left in peace.
	shortestAskPause = 50 * time.Millisecond
	longestAsking    = 30 * time.Second
	askTimeout       = time.Second
	// longestLead is how long it serves without being ready.
	longestLead = 30 * time.Second
	// overlap is how long Hangar's slices stay beside the Service's own.
	overlap = 3 * time.Second
)

// awaitFirstAnswer leads the Service to the pod once its API server answers. If the kubelet finds that first, the pod is let in as any other.
func (r *Reconciler) awaitFirstAnswer(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	if pod.Status.PodIP == "" || pod.Status.StartTime == nil || !tunnel.MayServeEarly(pod) {
		return reconcile.Result{}, r.removeSlices(ctx, pod)
	}
	age := r.Now().Sub(pod.Status.StartTime.Time)
	if age > longestAsking {
		return reconcile.Result{}, r.removeSlices(ctx, pod)
	}
	if !r.answers(ctx, pod) {
		return reconcile.Result{RequeueAfter: max(shortestAskPause, age/40)}, nil
	}
	for _, slice := range tunnel.FirstPodsSlices(pod) {
		if _, err := kube.Apply(ctx, r.Host, slice); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, r.setGate(ctx, pod, corev1.ConditionTrue, tunnel.Answering)
}

func (r *Reconciler) answers(ctx context.Context, pod *corev1.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err := scrape.Get(ctx, r.Host, client.ObjectKeyFromObject(pod), "/readyz", http.Header{})
	return err == nil && response.Body.Close() == nil
}

// followFirstPod hands such a pod over to the Service. That selects it only once it is ready, or its own slice would contradict Hangar's.
func (r *Reconciler) followFirstPod(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	readySince, isReady := kube.ReadySince(*pod)
	switch {
	case isReady && !tunnel.IsSelected(pod):
		_, err := r.label(ctx, pod)
		return reconcile.Result{}, ignoreOutdated(err)
	case isReady && r.Now().Sub(readySince).Abs() < overlap:
		return reconcile.Result{RequeueAfter: overlap}, nil
	case tunnel.IsSelected(pod) || pod.DeletionTimestamp != nil:
		return reconcile.Result{}, r.removeSlices(ctx, pod)
	}
	left := longestLead - r.Now().Sub(tunnel.Condition(pod, plane.AgentsGate).LastTransitionTime.Time)
	if left > 0 && tunnel.MayServeEarly(pod) {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	// From here on it is a pod like any other, which takes traffic when the kubelet says so.
	return reconcile.Result{}, r.admit(ctx, pod, tunnel.Admit(tunnel.Facts{}))
}
