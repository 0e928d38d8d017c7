// Package tunnel opens the readiness gate of each control plane's pods, once the tunnel's agents have reached the pod, or while no pod serves, once its API server answers.
// It works on paused and stalled control planes too, since Kubernetes goes on replacing their pods.
package tunnel

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/endpoints"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

// +kubebuilder:rbac:groups="",resources=pods;pods/status,verbs=patch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=get;list;watch;create;patch;delete

// How often the agents are counted at a pod that waits, and at one that was let in without any.
const (
	countEvery     = time.Second
	countLateEvery = 5 * time.Second
)

// Reconciler reconciles the pods that have the gate.
type Reconciler struct {
	Host kube.Host
	Now  func() time.Time
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	hasGate := predicate.NewPredicateFuncs(func(object client.Object) bool {
		pod, isPod := object.(*corev1.Pod)
		return isPod && tunnel.HasGate(pod)
	})
	return builder.ControllerManagedBy(mgr).Named("tunnel").WithOptions(options).
		For(&corev1.Pod{}, builder.WithPredicates(hasGate)).
		Owns(&discoveryv1.EndpointSlice{}, builder.MatchEveryOwner).
		Complete(r)
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pod, err := kube.GetCached[corev1.Pod](ctx, r.Host, request.NamespacedName)
	if pod == nil {
		return reconcile.Result{}, err
	}
	gate := tunnel.Condition(pod, plane.AgentsGate)
	isRunning := tunnel.Condition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue
	isAdmitted := gate.Status == corev1.ConditionTrue
	hasStoppedRunning := gate.Status != "" && !isRunning
	switch {
	case tunnel.IsFirst(pod):
		return r.followFirstPod(ctx, pod)
	case pod.DeletionTimestamp != nil || hasStoppedRunning:
		return reconcile.Result{}, r.removeSlices(ctx, pod)
	case kube.IsReady(*pod):
		err := r.removeSlices(ctx, pod)
		if err != nil || gate.Reason != string(v1alpha2.ReasonAgentsLate) {
			return reconcile.Result{}, err
		}
		return r.awaitLateAgent(ctx, pod)
	case isAdmitted:
		return reconcile.Result{}, nil // the slices stay until the Service's own lead to the pod
	default:
		return r.awaitAgents(ctx, pod, gate, isRunning)
	}
}

// awaitLateAgent follows a pod that was let in without an agent. Until one comes, its rollout counts as failed.
func (r *Reconciler) awaitLateAgent(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	agents := tunnel.CountAgents(ctx, r.Host.Network, pod.Status.PodIP)
	if agents < 1 {
		return reconcile.Result{RequeueAfter: countLateEvery}, nil
	}
	return reconcile.Result{}, r.setGate(ctx, pod, corev1.ConditionTrue, plane.Succeed(v1alpha2.ReasonAgentsConnected, "An agent has connected since it was let in."))
}

// awaitAgents leads the agents to a new pod, and lets it in once they have come.
func (r *Reconciler) awaitAgents(ctx context.Context, pod *corev1.Pod, gate corev1.PodCondition, isRunning bool) (reconcile.Result, error) {
	facts, err := r.gather(ctx, pod, gate)
	if err != nil {
		return reconcile.Result{}, err
	}
	if !facts.HasServingPod && !isRunning {
		return r.awaitFirstAnswer(ctx, pod)
	}
	verdict := tunnel.Admit(facts)
	if verdict.IsDone() {
		return reconcile.Result{}, r.admit(ctx, pod, verdict)
	}
	// An agent's token is reviewed by the pod's own API server, so no agent is sent there before that runs.
	if !isRunning {
		return reconcile.Result{}, nil
	}
	for _, slice := range tunnel.Slices(pod) {
		if _, err := kube.Apply(ctx, r.Host, slice); err != nil {
			// Its wait runs all the same, or a refused slice would keep the pod out for good.
			log.FromContext(ctx).Error(err, "Cannot lead the tunnel's agents to a new pod")
		}
	}
	if gate.Status == "" {
		err = r.setGate(ctx, pod, corev1.ConditionFalse, verdict)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: countEvery}, nil
}

// gather counts the agents at the pod, and at the other pods of its control plane that take traffic.
func (r *Reconciler) gather(ctx context.Context, pod *corev1.Pod, gate corev1.PodCondition) (facts tunnel.Facts, err error) {
	all, err := kube.PodsOf(ctx, r.Host, pod.Namespace, pod.Labels[plane.OwnerLabel])
	if err != nil {
		return facts, err
	}
	for _, other := range all {
		facts.HasServingPod = facts.HasServingPod || kube.IsReady(other)
		if kube.IsReady(other) && tunnel.AcceptsTokensOf(pod, &other) {
			facts.Serving = append(facts.Serving, tunnel.CountAgents(ctx, r.Host.Network, other.Status.PodIP))
		}
	}
	if gate.Status == corev1.ConditionFalse {
		facts.Own = tunnel.CountAgents(ctx, r.Host.Network, pod.Status.PodIP)
		facts.Waited = r.Now().Sub(gate.LastTransitionTime.Time)
	}
	return facts, nil
}

// admit has the Service select the pod, and then lets it turn ready. In the other order, an old pod could go while nothing leads to this one.
func (r *Reconciler) admit(ctx context.Context, pod *corev1.Pod, why plane.Verdict) error {
	selected, err := r.label(ctx, pod)
	if err != nil {
		return ignoreOutdated(err)
	}
	return r.setGate(ctx, selected, corev1.ConditionTrue, why)
}

// label has the Service select the pod, and returns that as it then stands.
func (r *Reconciler) label(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	selected := pod.DeepCopy()
	metav1.SetMetaDataLabel(&selected.ObjectMeta, plane.StageLabel, plane.StageServing)
	if err := r.Host.Client.Patch(ctx, selected, client.MergeFromWithOptions(pod, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, fmt.Errorf("labelling the pod for its Service: %w", err)
	}
	return selected, nil
}

// setGate writes the one condition, and leaves the kubelet's as they are. It writes nothing if the pod has changed since it was read.
func (r *Reconciler) setGate(ctx context.Context, pod *corev1.Pod, status corev1.ConditionStatus, why plane.Verdict) error {
	condition := corev1.PodCondition{Type: plane.AgentsGate, Status: status, Reason: string(why.Reason), Message: why.Message, LastTransitionTime: metav1.NewTime(r.Now())}
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{metav1.ObjectMeta{ResourceVersion: pod.ResourceVersion}, corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}})
	if err != nil {
		return fmt.Errorf("encoding the readiness gate: %w", err)
	}
	if err := r.Host.Client.Status().Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, patch)); ignoreOutdated(err) != nil {
		return fmt.Errorf("setting the readiness gate: %w", err)
	}
	return nil
}

// ignoreOutdated drops the error of a write to a pod that has changed or gone. That event starts the next pass.
func ignoreOutdated(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (r *Reconciler) removeSlices(ctx context.Context, pod *corev1.Pod) error {
	return endpoints.Prune(ctx, r.Host, tunnel.SliceMeta(pod))
}
