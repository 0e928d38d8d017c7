package isolation_test

import (
	"net/netip"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

// allows reads a policy for an address that is no pod's.
func allows(policy *networkingv1.NetworkPolicy, address string) bool {
	target := netip.MustParseAddrPort(address)
	isIn := func(block string) bool { return netip.MustParsePrefix(block).Contains(target.Addr()) }
	isPeer := func(peer networkingv1.NetworkPolicyPeer) bool {
		return peer.IPBlock != nil && isIn(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, isIn)
	}
	isPort := func(port networkingv1.NetworkPolicyPort) bool { return port.Port.IntValue() == int(target.Port()) }
	return slices.ContainsFunc(policy.Spec.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool {
		return (len(rule.To) == 0 || slices.ContainsFunc(rule.To, isPeer)) && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, isPort))
	})
}

func TestPodsMayCallOnlyWhatTheyNeed(t *testing.T) {
	g := NewWithT(t)
	to := isolation.Destinations{
		Stores: []plane.Endpoint{{Host: "10.1.0.1", Port: 5432}, {Host: "default-etcd.hangar-storage.svc", Port: 2379}},
		Machines: []clusterv1.Machine{{Status: clusterv1.MachineStatus{Addresses: []clusterv1.MachineAddress{
			{Address: "10.2.0.1"}, {Address: "worker.example"}, {Address: "169.254.169.254"},
		}}}},
	}
	const extra = "networkPolicy: {extraEgress: [{to: [{ipBlock: {cidr: 10.3.0.0/24}}], ports: [{port: 443}]}]}"
	direct := isolation.NetworkPolicy(planetest.Valid(t, extra, ""), to)
	for address, isAllowed := range map[string]bool{
		"10.96.0.10:53": true, "203.0.113.1:443": true, "[2001:db8::1]:443": true, "10.1.0.1:5432": true, "10.2.0.1:10250": true, "10.3.0.1:443": true,
		"10.1.0.1:22": false, "10.1.0.2:5432": false, "10.1.0.2:2379": false, "10.3.0.1:80": false, "10.96.0.1:443": false, "172.16.0.1:6443": false, "192.168.0.1:10250": false,
		"169.254.169.254:80": false, "100.100.100.200:80": false, "168.63.129.16:80": false, "[fd00:ec2::254]:80": false, "[fe80::1]:80": false,
	} {
		g.Expect(allows(direct, address)).To(Equal(isAllowed), address)
	}
	g.Expect(allows(isolation.NetworkPolicy(planetest.Valid(t, "addons: {konnectivity: {}}", ""), to), "10.2.0.1:10250")).To(BeFalse(), "the tunnel's agents dial in")
}

func TestAStoreWithANameIsAllowedAtItsPortAlone(t *testing.T) {
	g := NewWithT(t)
	policy := isolation.NetworkPolicy(planetest.Valid(t, "", ""), isolation.Destinations{Stores: []plane.Endpoint{{Host: "db.example.com", Port: 5432}}})
	g.Expect(allows(policy, "10.1.0.1:5432")).To(BeTrue())
	g.Expect(allows(policy, "10.1.0.1:443")).To(BeFalse())
}
