package plane_test

import (
	"fmt"
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestResolveRefusesByName(t *testing.T) {
	for _, tt := range []struct{ spec, network, want string }{
		{spec: `version: "1.34"`, want: "spec.version"},
		{spec: `registry: https://mirror.example`, want: "spec.registry"},
		{spec: `addons: {coreDNS: {imageTag: "v1 --flag"}}`, want: "spec.addons.coreDNS.imageTag"},
		{spec: `controlPlaneEndpoint: {host: "a.example:443"}`, want: "spec.controlPlaneEndpoint.host"},
		{spec: `network: {certSANs: [ok.example, "a.example:443"]}`, want: "spec.network.certSANs[1]"},
		{spec: `network: {dnsServiceIPs: [10.97.0.10]}`, want: "spec.network.dnsServiceIPs[0]"},
		{spec: `network: {dnsServiceIPs: [10.96.0.1]}`, want: "is reserved"},
		{spec: `{network: {dnsServiceIPs: [10.96.0.9]}, addons: {coreDNS: {dnsServiceIPs: [10.96.0.8]}}}`, want: "spec.addons.coreDNS.dnsServiceIPs"},
		{spec: `network: {serviceLabels: {kamaji.clastix.io/name: other}}`, want: "spec.network.serviceLabels[kamaji.clastix.io/name]"},
		{spec: `network: {serviceAnnotations: {"a b": c}}`, want: "spec.network.serviceAnnotations"},
		{spec: `addons: {konnectivity: {server: {port: 6443}}}`, want: "spec.addons.konnectivity.server.port"},
		{spec: `network: {ingress: {hostname: "a.example:https"}}`, want: "spec.network.ingress.hostname"},
		{spec: `network: {gateway: {name: a, namespace: a, hostname: 192.0.2.1}}`, want: "spec.network.gateway.hostname"},
		{spec: `network: {serviceAddress: "192.0.2.1:6443"}`, want: "spec.network.serviceAddress"},
		{spec: `network: {advertiseAddress: a.example}`, want: "spec.network.advertiseAddress"},
		{spec: `network: {loadBalancerConfig: {loadBalancerSourceRanges: [192.0.2.1]}}`, want: "loadBalancerSourceRanges[0]"},
		{spec: `{addons: {talos: {}}, network: {serviceType: NodePort}}`, want: "spec.addons.talos"},
		{spec: `{addons: {talos: {}}, network: {ingress: {hostname: a.example}}}`, want: "spec.addons.talos"},
		{spec: `remediationGate: {pods: [{namespace: a, selector: {matchExpressions: [{key: a, operator: Is}]}}]}`, want: "spec.remediationGate.pods[0].selector"},
		{spec: `deployment: {podAdditionalMetadata: {labels: {kamaji.clastix.io/name: other}}}`, want: "spec.deployment.podAdditionalMetadata.labels"},
		{network: `services: {cidrBlocks: [10.0.0.0/33]}`, want: "Cluster.spec.clusterNetwork.services.cidrBlocks[0]"},
		{network: `services: {cidrBlocks: [10.0.0.0/29]}`, want: "at least 16 addresses"},
		{network: `pods: {cidrBlocks: [10.0.0.0/16, 10.1.0.0/16]}`, want: "Cluster.spec.clusterNetwork.pods.cidrBlocks"},
		{network: `serviceDomain: "a {\n}"`, want: "Cluster.spec.clusterNetwork.serviceDomain"},
	} {
		_, problems := planetest.Resolve(t, tt.spec, tt.network)
		NewWithT(t).Expect(problems).To(ConsistOf(MatchError(ContainSubstring(tt.want))), tt.spec+tt.network)
	}
}

func TestDNSIsTheTenthAddressOfAnyServiceRange(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 200 {
		base, size := fmt.Sprintf("10.%d.%d.", random.IntN(256), random.IntN(256)), 24+random.IntN(5)
		tenth := base + "10"
		if random.IntN(2) == 0 {
			base, size = fmt.Sprintf("fd00:%x::", random.IntN(1<<16)), 108+random.IntN(17)
			tenth = base + "a"
		}
		p := planetest.Valid(t, `addons: {coreDNS: {}}`, fmt.Sprintf(`services: {cidrBlocks: ["%s0/%d"]}`, base, size))
		g.Expect(p.Network.DNS).To(ConsistOf(netip.MustParseAddr(tenth)))
	}
}

func TestEverySupportedMinorHasItsImages(t *testing.T) {
	g := NewWithT(t)
	for minor := plane.OldestMinor; minor <= plane.NewestMinor; minor++ {
		images := planetest.Valid(t, fmt.Sprintf("version: 1.%d.99+fips", minor), "").Images
		g.Expect(images.APIServer).To(Equal(fmt.Sprintf("registry.k8s.io/kube-apiserver:v1.%d.99_fips", minor)))
		g.Expect(images.KonnectivityAgent).To(MatchRegexp(`/proxy-agent:v0\.%d\.\d+$`, minor))
		g.Expect(images.CoreDNS).To(MatchRegexp(`/coredns/coredns:v1\.\d+\.\d+$`))
	}
	images := planetest.Valid(t, `registry: own.example/k8s/`, "").Images
	g.Expect(images.Scheduler).To(Equal("own.example/k8s/kube-scheduler:v1.34.3"))
	g.Expect(images.KubeProxy).To(HavePrefix("registry.k8s.io/"))
}

func TestVersionMayStayOrRiseByOneMinor(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 300 {
		from, to := 31+random.IntN(6), 31+random.IntN(6)
		next, err := plane.ParseVersion(fmt.Sprintf("%s1.%d.%d", planetest.Pick(random, "", "v"), to, random.IntN(30)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(next.MayFollow("")).To(Succeed())
		g.Expect(next.MayFollow(fmt.Sprintf("v1.%d.%d", from, random.IntN(30))) == nil).To(Equal(to == from || to == from+1))
	}
}

func TestRecordSurvivesItsAnnotationAndStaysBounded(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	record := plane.Record{Served: true, Ran: "v1.34.3", CA: "sha256:00", Storage: "abc"}
	for range 200 {
		before := record.Endpoint
		record = record.MovedTo(plane.Endpoint{Host: fmt.Sprint("host-", random.IntN(20)), Port: 6443}, plane.SourceUser)
		g.Expect(!before.IsSet() || record.Published(before)).To(BeTrue())
		g.Expect(record.Former).NotTo(ContainElement(record.Endpoint))
		g.Expect(len(record.Former)).To(BeNumerically("<=", 8))

		text, err := record.Encode()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(plane.ReadRecord(map[string]string{v1alpha2.RecordAnnotation: text})).To(Equal(record))
	}
	for _, text := range []string{`{"format": 3}`, `{}`, `not JSON`} {
		_, err := plane.ReadRecord(map[string]string{v1alpha2.RecordAnnotation: text})
		g.Expect(err).To(HaveField("Reason", v1alpha2.ReasonUnreadableRecord))
	}
}

func TestRoutedHostnameIsANameAndAPortOrRefused(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	accepted := 0
	for range 3000 {
		var text string
		for range 1 + random.IntN(4) {
			text += planetest.Pick(random, "api", "API.example", ".", ":", ":443", ":65535", "0", "-", "192.0.2.1", "[::1]", "/", " ")
		}
		endpoint, err := plane.ParseRouted(text)
		if err != nil {
			continue
		}
		accepted++
		g.Expect(plane.IsName(endpoint.Host)).To(BeTrue(), text)
		g.Expect(endpoint.Port).To(And(BeNumerically(">", 0), BeNumerically("<=", 65535)), text)
		g.Expect(plane.ParseRouted(endpoint.String())).To(Equal(endpoint), text)
	}
	g.Expect(accepted).To(BeNumerically(">", 100))
}
