package readiness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

// proxyStartTime is how long a new proxy may be unready before that counts as a failure.
const proxyStartTime = time.Minute

// Proxies is how the workers' proxies stand. One is ready only while the API server shakes hands through it.
type Proxies struct {
	// Verdict is Unknown if AreNone.
	Verdict plane.Verdict
	// AreNone is true if no worker has joined.
	AreNone bool
	// Generation is the DaemonSet's, once no other proxy than its present one takes connections. Until then it is zero.
	Generation int64
}

var (
	proxiesWork     = plane.Succeed(v1alpha2.ReasonAnswering, "The API server answers through the node proxy of every worker that reports.")
	proxiesStarting = plane.Retry(v1alpha2.ReasonPodsStarting, "A worker's node proxy is starting.")
)

// NodeProxies reads their DaemonSet, and their pods only if that leaves a doubt. Those on the lost Nodes do not count.
func NodeProxies(ctx context.Context, c *tenant.Client, lostNodes []string) Proxies {
	h, err := c.Host()
	if err != nil {
		return Proxies{Verdict: plane.VerdictOf(err)}
	}
	daemons, err := kube.GetLive[appsv1.DaemonSet](ctx, h, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: plane.NodeProxyName})
	if err != nil {
		return Proxies{Verdict: plane.Retry(v1alpha2.ReasonRequestFailed, "The node proxy cannot be looked at: %v", err)}
	}
	if daemons == nil || daemons.Status.ObservedGeneration == 0 {
		return Proxies{Verdict: proxiesStarting}
	}
	counts := daemons.Status
	workers := counts.DesiredNumberScheduled
	areCurrent := counts.ObservedGeneration == daemons.Generation && counts.UpdatedNumberScheduled == workers && counts.NumberReady == workers
	switch {
	case workers == 0:
		return Proxies{AreNone: true, Generation: daemons.Generation}
	case areCurrent:
		return Proxies{Verdict: proxiesWork, Generation: daemons.Generation}
	}
	pods, err := proxyPods(ctx, h)
	if err != nil {
		return Proxies{Verdict: plane.Retry(v1alpha2.ReasonRequestFailed, "The node proxy's pods cannot be listed: %v", err)}
	}
	missing := int(workers - counts.CurrentNumberScheduled)
	maps.DeleteFunc(pods, func(worker string, _ []corev1.Pod) bool { return slices.Contains(lostNodes, worker) })
	found := Proxies{Verdict: judgeProxies(pods, missing, time.Now())}
	// The DaemonSet's own counts go by a former proxy for as long as that drains, and by the workers that have died.
	if found.Verdict.IsDone() && !hasFormerProxy(pods, daemons.Annotations[appsv1.DeprecatedTemplateGeneration]) {
		found.Generation = daemons.Generation
	}
	return found
}

// templateLabel is on each pod of a DaemonSet, and has the generation of its template.
const templateLabel = "pod-template-generation"

func hasFormerProxy(byWorker map[string][]corev1.Pod, template string) bool {
	for _, pods := range byWorker {
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return kube.IsReady(pod) && pod.Labels[templateLabel] != template }) {
			return true
		}
	}
	return false
}

// proxyPods lists them by their workers, without those that drain. One that has yet to be scheduled is under no name.
// It keeps little but their status, and stops at a number of pods that no real cluster has.
func proxyPods(ctx context.Context, h kube.Host) (map[string][]corev1.Pod, error) {
	const pageSize, mostPages = 50, 200
	byWorker := map[string][]corev1.Pod{}
	var next string
	for range mostPages {
		var page corev1.PodList
		err := h.Client.List(ctx, &page, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabels{"k8s-app": plane.NodeProxyName}, client.Limit(pageSize), client.Continue(next))
		if err != nil {
			return nil, err
		}
		for _, pod := range page.Items {
			if worker := pod.Spec.NodeName; pod.DeletionTimestamp == nil {
				kept := metav1.ObjectMeta{Name: pod.Name, CreationTimestamp: pod.CreationTimestamp, Labels: map[string]string{templateLabel: pod.Labels[templateLabel]}}
				byWorker[worker] = append(byWorker[worker], corev1.Pod{ObjectMeta: kept, Status: pod.Status})
			}
		}
		next = page.Continue
		if next == "" {
			break
		}
	}
	return byWorker, nil
}

// judgeProxies gives the worst that any worker has to say. A worker that has stopped reporting is not the proxy's fault, and does not count.
// missing is the number of workers for which no pod has been made.
func judgeProxies(byWorker map[string][]corev1.Pod, missing int, now time.Time) plane.Verdict {
	var served int
	var stuckRollout string
	var isStarting bool
	for _, worker := range slices.Sorted(maps.Keys(byWorker)) {
		pods := byWorker[worker]
		failure, hasFailed := proxyFailure(pods, now)
		switch {
		case slices.ContainsFunc(pods, kube.IsReady):
			served++
			if hasFailed {
				stuckRollout = fmt.Sprintf(" Its replacement on %s is stuck, and the former one serves on. %s", worker, failure)
			}
		case hasFailed:
			return plane.Retry(v1alpha2.ReasonNodeProxyNotReady, "The pods on %s have no working node proxy, and no Machine is remediated meanwhile. %s", cmp.Or(worker, "a worker"), failure)
		case slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return isYoung(pod, now) }):
			isStarting = true
		}
	}
	switch {
	case missing > 0:
		return plane.Retry(v1alpha2.ReasonPodsStarting,
			"%d of the workers have no pod of the node proxy yet. If that lasts, the events of DaemonSet %s in kube-system say why.", missing, plane.NodeProxyName)
	case isStarting:
		return proxiesStarting
	case served == 0:
		return plane.Retry(v1alpha2.ReasonNoWorkers, "No worker with a node proxy reports.")
	default:
		verdict := proxiesWork
		verdict.Message += stuckRollout
		return verdict
	}
}

// proxyFailure says what the kubelet reports against one of a worker's proxies.
func proxyFailure(pods []corev1.Pod, now time.Time) (message string, hasFailed bool) {
	trouble, hasTrouble := kube.PodTrouble(pods)
	if trouble.Reason == v1alpha2.ReasonImageUnavailable {
		trouble.Message += " Workers may need spec.addons.nodeProxy.image or imagePullSecrets."
	}
	if hasTrouble {
		return trouble.Message, true
	}
	for _, pod := range pods {
		if tunnel.Condition(&pod, corev1.ContainersReady).Status == corev1.ConditionFalse && !isYoung(pod, now) {
			return fmt.Sprintf("The events of pod %s in kube-system say why it does not get through.", pod.Name), true
		}
	}
	return "", false
}

func isYoung(pod corev1.Pod, now time.Time) bool {
	return now.Sub(pod.CreationTimestamp.Time) < proxyStartTime
}
