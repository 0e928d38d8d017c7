package lifecycle_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestALoadBalancerStaysWhileWorkersOrPodsUseIt(t *testing.T) {
	const routed, proxied = `network: {serviceType: ClusterIP, ingress: {hostname: a.example}}`, "\naddons: {nodeProxy: {}}"
	hostname, balancer := plane.Endpoint{Host: "a.example", Port: 443}, []plane.Endpoint{{Host: "192.0.2.1", Port: 6443}}
	awaited := plane.NodeProxyRecord{Names: []string{"pods-a.example"}}
	inUse := plane.NodeProxyRecord{Names: awaited.Names, Address: "240.0.0.1"}
	old, replaced := lifecycle.Workers{All: []string{"old"}, Older: []string{"old"}}, lifecycle.Workers{All: []string{"new"}}

	for name, tt := range map[string]struct {
		spec    string
		record  plane.Record
		workers lifecycle.Workers
		want    string
	}{
		"no workers":                  {routed, plane.Record{Endpoint: balancer[0]}, lifecycle.Workers{}, ""},
		"in one edit":                 {routed + proxied, plane.Record{Endpoint: balancer[0]}, old, "First make a.example:443 the endpoint"},
		"another name of the user's":  {routed + proxied, plane.Record{Endpoint: plane.Endpoint{Host: "b.example", Port: 443}, NodeProxy: inUse}, replaced, "First make"},
		"no add-on":                   {routed, plane.Record{Endpoint: hostname}, replaced, "First add spec.addons.nodeProxy"},
		"the add-on in the same edit": {routed + proxied, plane.Record{Endpoint: hostname}, replaced, "First add spec.addons.nodeProxy"},
		"proxies that do not work":    {routed + proxied, plane.Record{Endpoint: hostname, NodeProxy: awaited}, replaced, "until the node proxy works"},
		"an old worker":               {routed + proxied, plane.Record{Endpoint: hostname, Former: balancer, NodeProxy: inUse}, old, "such as old"},
		"one that joined by its IP":   {routed + proxied, plane.Record{Endpoint: hostname, Advertised: []string{"192.0.2.1"}, NodeProxy: inUse}, old, "such as old"},
		"new workers":                 {routed + proxied, plane.Record{Endpoint: hostname, Former: balancer, NodeProxy: inUse}, replaced, ""},
		"a name that has moved":       {routed + proxied, plane.Record{Endpoint: hostname, NodeProxy: inUse}, old, ""},
	} {
		g, spec := NewWithT(t), planetest.Valid(t, tt.spec, "")
		g.Expect(lifecycle.GivesUpOwnAddress(spec, corev1.ServiceTypeLoadBalancer)).To(BeTrue())
		g.Expect(lifecycle.GivesUpOwnAddress(spec, corev1.ServiceTypeClusterIP)).To(BeFalse())
		record, _ := lifecycle.AfterPass(tt.record, lifecycle.Findings{Routing: &lifecycle.Routing{Spec: spec, IsSynced: true}}, time.Now())
		problems := lifecycle.CheckOwnAddress(spec, record, corev1.ServiceTypeLoadBalancer, tt.workers)
		if tt.want == "" {
			g.Expect(problems).To(BeEmpty(), name)
		} else {
			g.Expect(problems).To(ConsistOf(MatchError(ContainSubstring(tt.want))), name)
		}
	}
}
