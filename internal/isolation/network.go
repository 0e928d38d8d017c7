package isolation

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// PolicyLabels are on the pods that a control plane's NetworkPolicy holds for. They come with the pod template,
// so a policy that cuts the pods off from what they need fails a rollout, and the pods from before serve on.
var PolicyLabels = map[string]string{"hangar.cluster.x-k8s.io/network-policy": "true"}

// internet leaves out the private ranges, and the addresses of clouds' metadata services. In IPv6, all of those lie outside the global range.
var internet = []networkingv1.NetworkPolicyPeer{
	{IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: []string{
		"10.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4",
	}}},
	{IPBlock: &networkingv1.IPBlock{CIDR: "2000::/3"}},
}

// Destinations are what a control plane's pods call, beside what all do.
type Destinations struct {
	// Stores are the addresses of its DataStores.
	Stores []plane.Endpoint
	// Machines are its workers.
	Machines []clusterv1.Machine
}

// NetworkPolicy says what a control plane's pods may call. The user's rules come first, so that they keep their numbers.
func NetworkPolicy(p *plane.Plane, to Destinations) *networkingv1.NetworkPolicy {
	ownPods := networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{MatchLabels: p.Selector()}}
	rules := slices.Concat(p.Spec.NetworkPolicy.ExtraEgress, []networkingv1.NetworkPolicyEgressRule{
		DNS(),
		{To: internet},
		{To: []networkingv1.NetworkPolicyPeer{ownPods}}, // a sidecar may call the API through its Service
	})
	for _, store := range to.Stores {
		rules = append(rules, storeRules(store)...)
	}
	if workers := addressesOf(to.Machines); p.Spec.Addons.Konnectivity == nil && len(workers) > 0 {
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: workers})
	}
	return &networkingv1.NetworkPolicy{ObjectMeta: p.Meta(PolicyName(p.Identity)), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: kube.Merge(p.Selector(), PolicyLabels)},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
		Egress:      rules,
	}}
}

// PolicyName is not the control plane's own, which a policy of the user's may have.
func PolicyName(id plane.Identity) string { return id.Name + "-hangar" }

// DNS allows its port at any address, since a resolver may be a pod, a cache on the node or the cloud's.
func DNS() networkingv1.NetworkPolicyEgressRule {
	const port = 53
	overUDP := networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolUDP), Port: new(intstr.FromInt32(port))}
	return networkingv1.NetworkPolicyEgressRule{Ports: append(TCP(port), overUDP)}
}

// TCP is that one port.
func TCP(port int32) []networkingv1.NetworkPolicyPort {
	return []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(port))}}
}

// storeRules allow one address of a store. A policy sees a call to a Service as one to the pod behind it, at that pod's port.
func storeRules(store plane.Endpoint) []networkingv1.NetworkPolicyEgressRule {
	atPort := networkingv1.NetworkPolicyEgressRule{Ports: TCP(store.Port)}
	if ip, err := netip.ParseAddr(store.Host); err == nil {
		anyPod := networkingv1.NetworkPolicyPeer{NamespaceSelector: &metav1.LabelSelector{}} // it may be a Service's address
		atPort.To = []networkingv1.NetworkPolicyPeer{only(ip), anyPod}
		return []networkingv1.NetworkPolicyEgressRule{atPort}
	}
	service, namespace := serviceOf(store.Host)
	inNamespace := networkingv1.NetworkPolicyPeer{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}}
	if name, isEtcd := strings.CutSuffix(service, "-etcd"); isEtcd && namespace == hangarv1.StorageNamespace {
		inNamespace.PodSelector = &metav1.LabelSelector{MatchLabels: map[string]string{plane.OwnerLabel: name}}
		atPort.To = []networkingv1.NetworkPolicyPeer{inNamespace}
		return []networkingv1.NetworkPolicyEgressRule{atPort}
	}
	// A name moves to another address in a failover, which must not have to wait for the manager.
	rules := []networkingv1.NetworkPolicyEgressRule{atPort}
	if namespace != "" {
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: []networkingv1.NetworkPolicyPeer{inNamespace}})
	}
	return rules
}

// serviceOf reads a name such as db.team.svc or db-0.db.team.svc.cluster.local. Any other gives nothing.
func serviceOf(host string) (service, namespace string) {
	parts := strings.Split(strings.ToLower(host), ".")
	at := slices.Index(parts, "svc")
	if at < 2 || len(validation.IsDNS1123Label(parts[at-1])) > 0 {
		return "", ""
	}
	return parts[at-2], parts[at-1]
}

// addressesOf takes what the infrastructure provider has reported. A Node's own addresses are the tenant's to choose.
func addressesOf(machines []clusterv1.Machine) (peers []networkingv1.NetworkPolicyPeer) {
	var ips []netip.Addr
	for _, machine := range machines {
		for _, address := range machine.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && dial.CheckAddress(ip) == nil {
				ips = append(ips, ip)
			}
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	for _, ip := range slices.Compact(ips) {
		peers = append(peers, only(ip))
	}
	return peers
}

func only(ip netip.Addr) networkingv1.NetworkPolicyPeer {
	ip = ip.Unmap()
	return networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: netip.PrefixFrom(ip, ip.BitLen()).String()}}
}
