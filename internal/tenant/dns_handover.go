package tenant

import (
	"cmp"
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/rollout"
)

// This file replaces the CoreDNS pods of a cluster that has come from Kamaji.
//
// A plain rollout would lose queries: those pods exit before their probe finds them unready, for the reason given at lameDuck.
// So an interim Deployment takes all queries while they stop.

const (
	interimDNSName = "hangar-coredns-interim"
	// interimLabel is on the interim pods alone, so that the Service can select them alone.
	interimLabel = "hangar.cluster.x-k8s.io/interim"

	// watchersReturn is how long after an outage every kube-proxy follows the API again. They back off for up to a minute.
	watchersReturn = 2 * time.Minute
	// longestProxyWait gives up on kube-proxy's rollout, which a dead node keeps from ending.
	longestProxyWait = 15 * time.Minute
)

// A dnsStep is what one pass does about CoreDNS.
type dnsStep string

const (
	// dnsWait leaves Kamaji's pods to serve. A kube-proxy that is being replaced, or has yet to find the API again, would miss a change of pods.
	dnsWait dnsStep = "wait"
	// dnsStartInterim runs the interim pods beside Kamaji's.
	dnsStartInterim dnsStep = "start the interim pods"
	// dnsReplace leads the Service to the interim pods, and rolls Hangar's own out.
	dnsReplace dnsStep = "replace"
	// dnsSettle is the usual state: Hangar's Deployment, and no other.
	dnsSettle dnsStep = "settle"
)

// dnsFacts are what the step depends on. A workload that does not exist is blank.
type dnsFacts struct {
	coreDNS, interim *appsv1.Deployment
	kubeProxy        *appsv1.DaemonSet
	// readyFor is how long the oldest of the API's pods has been ready.
	readyFor time.Duration
}

func (f dnsFacts) nextStep() dnsStep {
	kamajisPodsServe := isKamajisWorkload(f.coreDNS) && hasAvailablePod(f.coreDNS)
	proxiesMayLag := f.readyFor < watchersReturn || (isRollingOut(f.kubeProxy) && f.readyFor < longestProxyWait)
	interimMayStillCome := !hasRolledOut(f.interim) && !rollout.IsOverdue(f.interim)
	interimPodsServe := isHangars(f.interim) && hasAvailablePod(f.interim)
	// A rollout may be stuck for want of the room that the interim pods take.
	hasDoneWhatItCan := hasRolledOut(f.coreDNS) || (rollout.IsOverdue(f.coreDNS) && hasAvailablePod(f.coreDNS))
	isReplaced := isHangars(f.coreDNS) && hasDoneWhatItCan
	switch {
	case kamajisPodsServe && proxiesMayLag:
		return dnsWait
	case kamajisPodsServe && interimMayStillCome:
		return dnsStartInterim
	case interimPodsServe && !isReplaced:
		return dnsReplace
	default:
		return dnsSettle
	}
}

func hasAvailablePod(deployment *appsv1.Deployment) bool {
	return deployment.Status.AvailableReplicas > 0
}

// hasRolledOut says whether a Deployment has all its pods, up to date and available. Old ones may still be stopping.
func hasRolledOut(deployment *appsv1.Deployment) bool {
	status, wanted := deployment.Status, ptr.Deref(deployment.Spec.Replicas, 1)
	isObserved := status.ObservedGeneration == deployment.Generation
	return isObserved && status.Replicas == wanted && status.UpdatedReplicas == wanted && status.AvailableReplicas == wanted
}

func isRollingOut(daemons *appsv1.DaemonSet) bool {
	status := daemons.Status
	return status.ObservedGeneration < daemons.Generation || status.UpdatedNumberScheduled < status.DesiredNumberScheduled || status.NumberUnavailable > 0
}

// writeDNS writes CoreDNS's Service and Deployment. Pods are stopped only once the Service leads to others.
// It reports true if a later pass has more to do.
func (c *Contents) writeDNS(ctx context.Context, h kube.Host, wanted *appsv1.Deployment) (isDeferred bool, err error) {
	facts, err := readDNSFacts(ctx, h, c.ReadyFor)
	if err != nil {
		return false, err
	}
	wanted = keepScale(wanted, facts.coreDNS)
	switch facts.nextStep() {
	case dnsWait:
		return true, c.write(ctx, h, c.DNSService)
	case dnsStartInterim:
		return true, cmp.Or(c.write(ctx, h, c.DNSService), c.writeOver(ctx, h, facts.interim, interimLike(wanted)))
	case dnsReplace:
		diverted := c.DNSService.DeepCopy()
		diverted.Spec.Selector = interimLabels()
		if err := c.write(ctx, h, diverted); err != nil {
			return true, err
		}
		return true, c.writeOver(ctx, h, facts.coreDNS, wanted)
	default:
		err := cmp.Or(c.write(ctx, h, c.DNSService), c.writeOver(ctx, h, facts.coreDNS, wanted))
		if err != nil || facts.interim.UID == "" {
			return false, err
		}
		return false, kube.Prune(ctx, h, interimLike(wanted))
	}
}

func readDNSFacts(ctx context.Context, h kube.Host, readyFor time.Duration) (facts dnsFacts, err error) {
	facts = dnsFacts{kubeProxy: &appsv1.DaemonSet{}, readyFor: readyFor}
	facts.coreDNS, err = kube.GetLiveLike(ctx, h, &appsv1.Deployment{ObjectMeta: named(metav1.NamespaceSystem, coreDNSName)})
	if err != nil {
		return facts, err
	}
	facts.interim, err = kube.GetLiveLike(ctx, h, &appsv1.Deployment{ObjectMeta: named(metav1.NamespaceSystem, interimDNSName)})
	if err != nil || !isKamajisWorkload(facts.coreDNS) {
		return facts, err
	}
	facts.kubeProxy, err = kube.GetLiveLike(ctx, h, &appsv1.DaemonSet{ObjectMeta: named(metav1.NamespaceSystem, kubeProxyName)})
	return facts, err
}

// interimLabels include the usual label, by which NetworkPolicies let queries through.
func interimLabels() map[string]string {
	return kube.Merge(dnsLabels(), map[string]string{interimLabel: "true"})
}

// interimLike makes the interim Deployment, with pods like CoreDNS's own.
// They request next to nothing: with their priority, they would otherwise preempt the workload on workers that are full.
func interimLike(coreDNS *appsv1.Deployment) *appsv1.Deployment {
	interim := coreDNS.DeepCopy()
	interim.Name = interimDNSName
	interim.Spec.Selector.MatchLabels = interimLabels()
	interim.Spec.Template.Labels = interimLabels()
	interim.Spec.Template.Spec.Containers[0].Resources.Requests = podspec.Resources(corev1.ResourceRequirements{}, "10m", "16Mi").Requests
	return interim
}
