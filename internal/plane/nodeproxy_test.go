package plane_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func withProxy(settings string) string {
	return `{network: {ingress: {hostname: "Demo.example:8443"}}, addons: {konnectivity: {}, nodeProxy: ` + settings + `}}`
}

func TestNodeProxyHasDefaultsInEachFamily(t *testing.T) {
	g := NewWithT(t)
	proxy := planetest.Valid(t, withProxy(`{}`), "").NodeProxy
	g.Expect([]string{proxy.API().String(), proxy.Name, proxy.TunnelName}).To(HaveExactElements("240.0.0.1:6443", "pods-demo.example", "tunnel-demo.example"))
	proxy = planetest.Valid(t, withProxy(`{hostname: A.example}`), `services: {cidrBlocks: ["fd00:96::/112", 10.96.0.0/16]}`).NodeProxy
	g.Expect([]string{proxy.Tunnel().String(), proxy.Name}).To(HaveExactElements("[fd68:616e:6761::1]:8132", "a.example"))
}

func TestNodeProxyRefusesByName(t *testing.T) {
	for _, tt := range []struct{ spec, network, want string }{
		{spec: `addons: {nodeProxy: {}}`, want: "spec.addons.nodeProxy: Forbidden: needs spec.network.gateway"},
		{spec: withProxy(`{address: 169.254.20.11}`), want: "spec.addons.nodeProxy.address"},
		{spec: withProxy(`{address: 127.0.0.2}`), want: "spec.addons.nodeProxy.address"},
		{spec: withProxy(`{address: "fd00::1"}`), want: "IP family"},
		{spec: withProxy(`{address: 10.96.3.3}`), want: "outside the service range"},
		{spec: withProxy(`{}`), network: `pods: {cidrBlocks: [240.0.0.0/8]}`, want: "outside the pod range"},
		{spec: withProxy(`{hostname: "a.example:443"}`), want: "spec.addons.nodeProxy.hostname"},
		{spec: withProxy(`{hostname: "*.example"}`), want: "spec.addons.nodeProxy.hostname"},
		{spec: withProxy(`{hostname: DEMO.example}`), want: "must differ"},
		{spec: withProxy(`{tunnelHostname: pods-demo.example}`), want: "spec.addons.nodeProxy.tunnelHostname"},
		{spec: `{network: {ingress: {hostname: a.example}}, addons: {nodeProxy: {tunnelHostname: b.example}}}`, want: "needs spec.addons.konnectivity"},
		{spec: `{network: {ingress: {hostname: ` + strings.Repeat("a", 60) + `.example}}, addons: {nodeProxy: {}}}`, want: "at most 63 characters"},
		{spec: withProxy(`{}`), network: `apiServerPort: 8140`, want: "needs port 8140"},
		{spec: withProxy(`{metricsPort: 6443}`), want: "spec.addons.nodeProxy.metricsPort"},
		{spec: withProxy(`{image: "https://a.example/hangar"}`), want: "spec.addons.nodeProxy.image"},
		{spec: withProxy(`{imagePullSecrets: [{name: ""}]}`), want: "spec.addons.nodeProxy.imagePullSecrets[0].name"},
		{spec: `deployment: {imagePullSecrets: [{name: "a b"}]}`, want: "spec.deployment.imagePullSecrets[0].name"},
		{spec: `network: {serviceType: ClusterIP, loadBalancerConfig: {loadBalancerIP: 192.0.2.1}}`, want: "loadBalancerIP: Forbidden"},
	} {
		_, problems := planetest.Resolve(t, tt.spec, tt.network)
		NewWithT(t).Expect(problems).To(ConsistOf(MatchError(ContainSubstring(tt.want))), tt.spec+tt.network)
	}
}

func TestNodeProxyImageFollowsTheManagerUnlessItHasATag(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, tt := range []struct{ own, mirror, wanted, want string }{
		{own: "a.example/team/hangar:v2", want: "a.example/team/hangar:v2"},
		{own: "a.example/team/hangar:v2", mirror: "m.example/k8s/", want: "m.example/k8s/team/hangar:v2"},
		{own: "m.example/team/hangar:v2", mirror: "m.example/k8s", want: "m.example/team/hangar:v2"},
		{own: "a.example:5000/hangar:v2" + digest, mirror: "m.example", wanted: "b.example:5000/copy", want: "b.example:5000/copy:v2" + digest},
		{own: "a.example/hangar:v2", wanted: "b.example/copy:v1", want: "b.example/copy:v1"},
		{own: "a.example/hangar:v2", wanted: "b.example/copy" + digest, want: "b.example/copy" + digest},
	} {
		kcp := &v1alpha2.KamajiControlPlane{}
		kcp.Spec.Addons.NodeProxy = &v1alpha2.NodeProxy{Image: tt.wanted}
		p, _ := plane.Resolve(kcp, &clusterv1.Cluster{}, plane.Mirror(tt.mirror))
		NewWithT(t).Expect(p.NodeProxyImage(tt.own)).To(Equal(tt.want))
	}
}

// A router given one name twice would pick a destination by chance.
func TestEachNameLeadsToOnePlaceWhateverTheRecordHolds(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	p := planetest.Valid(t, withProxy(`{}`), "")
	anyName := func() string {
		return planetest.Pick(random, "", "192.0.2.1", "DEMO.example", "pods-demo.example", "tunnel-demo.example", fmt.Sprint(random.IntN(3), ".example"))
	}
	for range 500 {
		record := plane.Record{Endpoint: plane.Endpoint{Host: anyName()}}
		for range random.IntN(4) {
			record.Former = append(record.Former, plane.Endpoint{Host: anyName()})
			record.NodeProxy = record.NodeProxy.WithNamesOf(plane.NodeProxy{Name: anyName(), TunnelName: anyName()})
		}
		used := p.UsedNames(record)
		g.Expect(sets.New(used.All()...)).To(HaveLen(len(used.All())))
		g.Expect(used.All()).To(HaveEach(Satisfy(plane.IsName)))
		g.Expect([]string{used.API[0], used.Pods[0], used.Tunnel[0]}).To(Equal(p.AskedNames(record).All()))
	}
}
