package managed

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file has what shields the members from the other pods of the management cluster.

// managerApp is the value of appLabel on the manager's pods.
const managerApp = "hangar"

// networkPolicy lets control planes reach the members' client port alone. Anyone can give a pod a label, so it is the certificates that keep strangers out.
func (e Etcd) networkPolicy() *networkingv1.NetworkPolicy {
	anyNamespace := &metav1.LabelSelector{}
	storesPods := networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{plane.OwnerLabel: e.Store}}}
	managers := networkingv1.NetworkPolicyPeer{NamespaceSelector: anyNamespace, PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: managerApp}}}
	controlPlanes := networkingv1.NetworkPolicyPeer{NamespaceSelector: anyNamespace, PodSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: plane.PodLabel, Operator: metav1.LabelSelectorOpExists}},
	}}
	return &networkingv1.NetworkPolicy{ObjectMeta: e.owned(e.Name()), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: e.labels()},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress: []networkingv1.NetworkPolicyIngressRule{
			{From: []networkingv1.NetworkPolicyPeer{storesPods, managers}},
			{From: []networkingv1.NetworkPolicyPeer{controlPlanes}, Ports: isolation.TCP(ClientPort)},
			{Ports: isolation.TCP(metricsPort)},
		},
		Egress: []networkingv1.NetworkPolicyEgressRule{isolation.DNS(), {To: []networkingv1.NetworkPolicyPeer{storesPods}}},
	}}
}

// ensurePriorityClass has the members evicted after every tenant's pods. The class has no owner, and no label of clusterctl's or Helm's:
// without it, no member's pod could be made again.
func ensurePriorityClass(ctx context.Context, h kube.Host) error {
	const highestForUsers = 1_000_000_000
	class, err := kube.GetCached[schedulingv1.PriorityClass](ctx, h, client.ObjectKey{Name: podspec.StorePriorityClass})
	if class != nil || err != nil {
		return err
	}
	class = &schedulingv1.PriorityClass{
		ObjectMeta:  metav1.ObjectMeta{Name: podspec.StorePriorityClass},
		Value:       highestForUsers,
		Description: "The members of Hangar's managed etcds, on which every tenant depends.",
	}
	return kube.WriteError(client.IgnoreAlreadyExists(h.Client.Create(ctx, class)), class)
}
