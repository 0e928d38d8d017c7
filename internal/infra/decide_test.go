package infra

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

var (
	none    plane.Endpoint
	ours    = plane.Endpoint{Host: "192.0.2.1", Port: 6443}
	theirs  = plane.Endpoint{Host: "api.example", Port: 443}
	nowhere = plane.Endpoint{Host: "198.51.100.1", Port: 6443}

	offered   = Own{Offer: plane.Offer{Endpoint: ours}, Source: "Service"}
	published = Own{Spec: ours, Record: plane.Record{Endpoint: ours, Source: "Service"}, Offer: offered.Offer, Source: "Service"}
)

func (o Own) with(change func(*Own)) Own {
	change(&o)
	return o
}

func hasServed(o *Own) { o.Record.Served = true }

func plain(endpoint plane.Endpoint) *Object { return &Object{Endpoint: endpoint} }

func balanced(endpoint plane.Endpoint) *Object {
	return &Object{Endpoint: endpoint, LoadBalancerRemedy: "turn it off"}
}

func TestDecide(t *testing.T) {
	for name, tt := range map[string]struct {
		facts                    Facts
		want                     plane.Endpoint
		writeCluster, writeInfra bool
		reason                   v1alpha2.Reason
	}{
		"waits for an address":       {Facts{Infra: plain(none)}, none, false, false, v1alpha2.ReasonEarlierStage},
		"fills empty endpoints":      {Facts{Own: offered, Infra: plain(plane.Endpoint{Port: 443})}, ours, true, true, v1alpha2.ReasonPublished},
		"writes nothing once agreed": {Facts{Own: published, Cluster: ours, Infra: plain(ours)}, ours, false, false, v1alpha2.ReasonPublished},
		"takes the user's host":      {Facts{Own: offered, Infra: plain(theirs)}, theirs, true, false, v1alpha2.ReasonPublished},
		"gives that host a port": {Facts{Own: offered, Cluster: plane.Endpoint{Host: theirs.Host}}, plane.Endpoint{Host: theirs.Host, Port: 6443},
			true, false, v1alpha2.ReasonPublished},
		"stalls on two users' hosts":       {Facts{Own: offered, Cluster: theirs, Infra: plain(nowhere)}, none, false, false, v1alpha2.ReasonEndpointConflict},
		"follows a host that is seen late": {Facts{Own: published, Cluster: ours, Infra: plain(theirs)}, theirs, true, false, v1alpha2.ReasonPublished},
		"but not once workers may exist":   {Facts{Own: published.with(hasServed), Cluster: ours, Infra: plain(theirs)}, ours, false, false, v1alpha2.ReasonEndpointConflict},
		"replaces the provider's address":  {Facts{Own: offered, Cluster: nowhere, Infra: balanced(nowhere)}, ours, true, false, v1alpha2.ReasonProviderLoadBalancerOn},
		"though not after initialization":  {Facts{Own: published.with(hasServed), Cluster: nowhere, Infra: balanced(nowhere)}, ours, false, false, v1alpha2.ReasonEndpointConflict},
		"unless workers were started on ours": {Facts{Own: published.with(hasServed).with(func(o *Own) { o.Record.CA = "pin" }), Cluster: nowhere, Infra: balanced(nowhere)},
			ours, true, false, v1alpha2.ReasonProviderLoadBalancerOn},
		"trusts no host while the provider's is unknown": {Facts{Own: offered, Cluster: nowhere, Unreadable: true}, none, false, false, v1alpha2.ReasonEarlierStage},
		"leaves a former host that comes back": {Facts{Own: published.with(hasServed).with(func(o *Own) { o.Record.Former = []plane.Endpoint{theirs} }), Cluster: theirs},
			ours, false, false, v1alpha2.ReasonEndpointConflict},
		"restores a spec that was blanked":    {Facts{Own: published.with(func(o *Own) { o.Spec = none }), Cluster: ours}, ours, false, false, v1alpha2.ReasonPublished},
		"does not follow a drifting Service":  {Facts{Own: published.with(func(o *Own) { o.Offer.Endpoint = nowhere }), Cluster: ours}, ours, false, false, v1alpha2.ReasonPublished},
		"moves everything on the user's edit": {Facts{Own: published.with(hasServed).with(func(o *Own) { o.Spec = theirs }), Cluster: ours, Infra: plain(ours)}, theirs, true, true, v1alpha2.ReasonPublished},
	} {
		t.Run(name, func(t *testing.T) {
			g, plan := NewWithT(t), Decide(tt.facts)
			g.Expect(plan.Record.Endpoint).To(Equal(tt.want))
			g.Expect([]bool{plan.WriteCluster, plan.WriteInfra}).To(Equal([]bool{tt.writeCluster, tt.writeInfra}))
			g.Expect(plan.Verdict.Reason).To(Equal(tt.reason))
		})
	}
}

func TestOnePassSettlesAndNeverOverwritesAUsersHost(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 5000 {
		endpoint := func() plane.Endpoint {
			return planetest.Pick(random, none, none, ours, theirs, nowhere, plane.Endpoint{Host: theirs.Host})
		}
		f := Facts{Own: planetest.Pick(random, Own{Offer: plane.Offer{Endpoint: plane.Endpoint{Port: 6443}}}, offered, published, published.with(hasServed)), Cluster: endpoint()}
		f.Spec, f.Infra = endpoint(), planetest.Pick(random, nil, plain(endpoint()), balanced(endpoint()))
		f.Strategy = planetest.Pick[v1alpha2.EndpointStrategy](random, "Auto", "Auto", "Patch", "PatchAndProvision", "ClusterOnly", "Adopt")
		if f.Infra != nil {
			f.Infra.Kind = kind(planetest.Pick(random, "OtherCluster", "CloudStackCluster", "KubevirtCluster", "HarvesterCluster"))
			f.Infra.Provisioned, f.Infra.ManagedExternally = random.IntN(2) == 0, random.IntN(2) == 0
		}

		plan := Decide(f)
		g.Expect(!plan.Provision || f.Infra.ManagedExternally).To(BeTrue(), "%+v", f)
		g.Expect(plan.WriteInfra && (f.Strategy == "Adopt" || f.Strategy == "ClusterOnly" || f.Infra.Kind.Kind == "CloudStackCluster" && !f.Infra.Provisioned)).To(BeFalse(), "%+v", f)
		chosen := plan.Record.Endpoint
		if plan.WriteInfra {
			g.Expect(f.Infra.Endpoint.Host).To(BeElementOf("", chosen.Host, f.Record.Endpoint.Host), "%+v", f)
			f.Infra.Endpoint = chosen
		}
		if plan.WriteCluster {
			g.Expect(f.allocated(f.Cluster) || f.Cluster.Host == "" || f.Cluster.Host == chosen.Host || f.Cluster == f.Record.Endpoint).To(BeTrue(), "%+v", f)
			f.Cluster = chosen
		}
		if f.Record = plan.Record; chosen.IsSet() {
			f.Spec = chosen
			g.Expect(plan.Hosts).To(ContainElement(chosen.Host))
		}
		again := Decide(f)
		g.Expect(again.Record).To(Equal(plan.Record), "%+v", f)
		g.Expect(again.WriteCluster || again.WriteInfra).To(BeFalse(), "%+v", f)
	}
}

func TestContractVersionIsTheHighestOfTheNewestContract(t *testing.T) {
	g := NewWithT(t)
	g.Expect(fmt.Sprint(contractVersion(map[string]string{"cluster.x-k8s.io/v1beta1": "v1beta3_v1alpha4_v1beta1"}))).To(Equal("v1beta3[status ready]"))
	g.Expect(fmt.Sprint(contractVersion(map[string]string{"cluster.x-k8s.io/v1beta1": "v1beta1", "cluster.x-k8s.io/v1beta2": "v1alpha1"}))).
		To(Equal("v1alpha1[status initialization provisioned]"))
	g.Expect(fmt.Sprint(contractVersion(nil))).To(Equal("[]"))
}
