package controlplane_test

import (
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// insideView is everything in a tenant that holds the API server's address.
type insideView struct {
	ClusterInfo, KubeProxy string
	Agent                  []string
	Backends               []plane.Endpoint
}

func insideOf(tenant *testenv.Tenant) func() insideView {
	return func() insideView {
		view := insideView{
			ClusterInfo: testenv.InTenant(tenant, "kube-public", "cluster-info", &corev1.ConfigMap{}).Data["kubeconfig"],
			KubeProxy:   testenv.InTenant(tenant, "kube-system", "kube-proxy", &corev1.ConfigMap{}).Data["kubeconfig.conf"],
			Agent:       testenv.InTenant(tenant, "kube-system", "konnectivity-agent", &appsv1.DaemonSet{}).Spec.Template.Spec.Containers[0].Args,
		}
		slice := testenv.InTenant(tenant, "default", "kubernetes", &discoveryv1.EndpointSlice{})
		for _, backend := range slice.Endpoints {
			view.Backends = append(view.Backends, plane.Endpoint{Host: backend.Addresses[0], Port: *slice.Ports[0].Port})
		}
		return view
	}
}

func callsAt(url string) OmegaMatcher {
	return And(HaveField("ClusterInfo", ContainSubstring(url)), HaveField("KubeProxy", ContainSubstring(url)))
}

func tunnelsTo(host, port string) OmegaMatcher {
	return HaveField("Agent", ContainElements("--proxy-server-host="+host, "--proxy-server-port="+port))
}

func backedBy(endpoints ...plane.Endpoint) OmegaMatcher {
	return HaveField("Backends", Equal(endpoints))
}

func serveAsIs(tenant *testenv.Tenant) {
	tenant.RunPod()
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
}

func TestLoadBalancerWithOnlyAName(t *testing.T) {
	s := env.NewSite(t, "--resync-period=1s")
	name := s.Namespace + ".lb.example"
	tenant := s.Draft("demo").Apply().Allocate(name)
	serveAsIs(tenant)
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: name, Port: 6443}))
	s.Expect(servedHosts(tenant)).To(ContainElement(name))
	s.Expect(string(tenant.Secret("demo-kubeconfig").Data["value"])).To(ContainSubstring("https://" + name + ":6443"))
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonNoSuchHost)

	s.Network.Name(name, netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.0.2.1"))
	resolved := backedBy(plane.Endpoint{Host: "192.0.2.1", Port: 6443}, plane.Endpoint{Host: "192.0.2.2", Port: 6443})
	s.Eventually(insideOf(tenant)).Should(And(resolved, callsAt("https://"+name+":6443"), tunnelsTo(name, "8132")))

	s.Network.Name(name)
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonNoSuchHost)
	s.Expect(insideOf(tenant)()).To(resolved, "the last good answer stays")
}

func TestLoadBalancerSettingsAndSeveralAddresses(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network.LoadBalancerConfig = &v1alpha2.LoadBalancerConfig{LoadBalancerClass: new("example.com/lb"), LoadBalancerSourceRanges: []string{"198.51.100.0/24"}}
	tenant.Plane.Spec.Network.AdditionalServicePorts = []v1alpha2.ServicePort{{Name: "extra", Port: 50001}}
	tenant.Apply().Allocate("lb.example", "2001:db8::1", testenv.Address, "10.0.0.2")
	s.Eventually(tenant.Endpoints).Should(HaveEach(allocated))
	s.Expect(servedHosts(tenant)).To(ContainElements("lb.example", "2001:db8::1", testenv.Address, "10.0.0.2"))
	spec := func() corev1.ServiceSpec { return testenv.Await(s, "demo", &corev1.Service{}).Spec }
	s.Expect(spec().LoadBalancerClass).To(HaveValue(Equal("example.com/lb")))
	s.Expect(spec().LoadBalancerSourceRanges).To(ConsistOf("198.51.100.0/24"))
	s.Expect(spec().Ports).To(ContainElement(HaveField("Name", "extra")))

	tenant.Deployment()
	s.TakeRequests()
	tenant.Reconcile(3)
	s.Expect(s.TakeWrites()).NotTo(ContainElement(ContainSubstring("/services/")))

	s.Patch(tenant.Plane, `{"spec": {"network": {"loadBalancerConfig": {"loadBalancerSourceRanges": null}}}}`)
	s.Eventually(spec).Should(HaveField("LoadBalancerSourceRanges", BeEmpty()))
}

func TestServiceAddressIsPublishedAndNotAskedOfTheLoadBalancer(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceAddress: testenv.Address, ServiceAnnotations: map[string]string{"metallb.io/loadBalancerIPs": testenv.Address}}
	s.Eventually(tenant.Apply().Endpoints).Should(HaveEach(allocated))
	s.Expect(servedHosts(tenant)).To(ContainElement(testenv.Address))
	service := testenv.Await(s, "demo", &corev1.Service{})
	s.Expect(service.Annotations).To(HaveKey("metallb.io/loadBalancerIPs"))
	s.Expect(service.Spec.LoadBalancerIP).To(BeEmpty())
}

func TestTenantsShareALoadBalancersAddressOnPortsOfTheirOwn(t *testing.T) {
	s := env.NewSite(t)
	for name, port := range map[string]int32{"a": 20000, "b": 20002} {
		tenant := s.Draft(name)
		tenant.Cluster.Spec.ClusterNetwork.APIServerPort = port
		tenant.Plane.Spec.Addons.Konnectivity.Server.Port = port + 1
		tenant.Plane.Spec.Network.LoadBalancerConfig = &v1alpha2.LoadBalancerConfig{LoadBalancerIP: testenv.Address}
		s.Eventually(tenant.Apply().Allocate(testenv.Address).Endpoints).Should(HaveEach(plane.Endpoint{Host: testenv.Address, Port: port}))
		service := testenv.Await(s, name, &corev1.Service{}).Spec
		s.Expect(service.LoadBalancerIP).To(Equal(testenv.Address))
		s.Expect(service.Ports).To(ConsistOf(HaveField("Port", port), HaveField("Port", port+1)))
	}
}

func TestNodePortNamesWhatItLacksAndKeepsItsPorts(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceType: corev1.ServiceTypeNodePort}
	// Kubernetes picks from the top of the range, so this one is free.
	tenant.Plane.Spec.Addons.Konnectivity.Server.Port = 30032
	s.Expect(tenant.Apply().AwaitStall(v1alpha2.ReasonServiceAddressNeeded)).To(ContainSubstring("spec.network.serviceAddress"))

	s.Patch(tenant.Plane, `{"spec": {"network": {"serviceAddress": "192.0.2.5"}}}`)
	serveAsIs(tenant)
	service := testenv.Await(s, "demo", &corev1.Service{})
	endpoint := plane.Endpoint{Host: "192.0.2.5", Port: service.Spec.Ports[0].NodePort}
	s.Expect(service.Spec.Ports[1].NodePort).To(BeEquivalentTo(30032))
	s.Expect(tenant.Endpoints()).To(HaveEach(endpoint))
	s.Expect(insideOf(tenant)()).To(And(callsAt(endpoint.URL()), tunnelsTo("192.0.2.5", "30032"), backedBy(endpoint)))

	s.Delete(service)
	s.Expect(testenv.Await(s, "demo", &corev1.Service{}).Spec.Ports[0].NodePort).To(Equal(endpoint.Port))
}

func TestNodePortIsTheOneInTheUsersEndpoint(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceType: corev1.ServiceTypeNodePort}
	tenant.Plane.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint{Host: "nodes.example", Port: 30043}
	tenant.Apply().AwaitCondition(v1alpha2.EndpointAllocatedCondition, isTrue, v1alpha2.ReasonAllocated)
	s.Eventually(func() int32 { return testenv.Await(s, "demo", &corev1.Service{}).Spec.Ports[0].NodePort }).Should(BeEquivalentTo(30043))
}

func TestIngress(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceType: corev1.ServiceTypeClusterIP, Ingress: &v1alpha2.Ingress{
		Hostname: "a.example.com:443", ClassName: "nginx", ExtraAnnotations: map[string]string{"ssl-passthrough": "true"},
	}}
	ingress := func() *networkingv1.Ingress { return testenv.Await(s, "demo", &networkingv1.Ingress{}) }

	t.Log("It is set up through the Service, although the manager cannot reach the hostname.")
	serveAsIs(tenant.Apply())
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: "a.example.com", Port: 443}))
	s.Expect(ingress().Spec.Rules).To(ConsistOf(HaveField("Host", "a.example.com")))
	s.Expect(ingress().Spec.IngressClassName).To(HaveValue(Equal("nginx")))
	s.Expect(ingress().Annotations).To(HaveKey("ssl-passthrough"))
	s.Expect(insideOf(tenant)()).To(callsAt("https://a.example.com:443"))
	s.Expect(tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonAdvertiseAddressNeeded)).To(ContainSubstring("spec.network.advertiseAddress"))

	t.Log("The same hostname without its port changes nothing.")
	files := tenant.Secret("demo-hangar-pki").ResourceVersion
	s.Patch(tenant.Plane, `{"spec": {"network": {"ingress": {"hostname": "a.example.com"}}}}`)
	tenant.Reconcile(20)
	s.Expect(tenant.Secret("demo-hangar-pki").ResourceVersion).To(Equal(files))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	t.Log("A new hostname moves everything, and the old one goes on working.")
	s.Patch(tenant.Plane, `{"spec": {"network": {"ingress": {"hostname": "b.example.com:8443"}}}}`)
	s.Eventually(insideOf(tenant)).Should(callsAt("https://b.example.com:8443"))
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: "b.example.com", Port: 8443}))
	s.Expect(string(tenant.Secret("demo-kubeconfig").Data["value"])).To(ContainSubstring("https://b.example.com:8443"))
	s.Expect(servedHosts(tenant)).To(ContainElements("a.example.com", "b.example.com"))
	s.Expect(ingress().Spec.Rules).To(ConsistOf(HaveField("Host", "a.example.com"), HaveField("Host", "b.example.com")))

	t.Log("advertiseAddress gives pods and agents a way in.")
	s.Patch(tenant.Plane, `{"spec": {"network": {"advertiseAddress": "192.0.2.8"}}}`)
	s.Expect(tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isUnknown, v1alpha2.ReasonConnectionRefused)).To(ContainSubstring("cannot prove"))
	s.Network.Route("192.0.2.8:6443", tenant.Port())
	defer s.Network.Unroute("192.0.2.8:6443")
	tenant.Reconcile(1)
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isTrue, v1alpha2.ReasonBackendsKnown)
	s.Expect(insideOf(tenant)()).To(And(backedBy(plane.Endpoint{Host: "192.0.2.8", Port: 6443}), tunnelsTo("192.0.2.8", "8132")))
	s.Expect(tenant.Endpoints()).To(HaveEach(HaveField("Host", "b.example.com")))

	s.Patch(tenant.Plane, `{"spec": {"network": {"ingress": null, "advertiseAddress": null}}}`)
	s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key("demo"), &networkingv1.Ingress{}) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	tenant.Reconcile(2)
	s.Expect(servedHosts(tenant)).To(ContainElement("192.0.2.8"), "workers may have joined through it")
}

func TestIPv6First(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Cluster.Spec.ClusterNetwork.Services.CIDRBlocks = []string{"fd00:96::/112", "10.96.0.0/16"}
	tenant.Cluster.Spec.ClusterNetwork.Pods.CIDRBlocks = []string{"fd00:244::/96", "10.244.0.0/16"}
	serveAsIs(tenant.Apply().Allocate(testenv.Address, "2001:db8::10"))

	endpoint := plane.Endpoint{Host: "2001:db8::10", Port: 6443}
	s.Expect(tenant.Endpoints()).To(HaveEach(endpoint))
	s.Expect(insideOf(tenant)()).To(And(callsAt("https://[2001:db8::10]:6443"), backedBy(endpoint)))
	s.Expect(servedHosts(tenant)).To(ContainElements("2001:db8::10", testenv.Address, "fd00:96::1", "10.96.0.1"))
	s.Expect(testenv.Await(s, "demo", &corev1.Service{}).Spec.ClusterIPs).To(HaveLen(2))

	node := &corev1.Node{}
	node.Name = "worker"
	s.Expect(tenant.Admin().Create(t.Context(), node)).To(Succeed())
	s.Eventually(func() []string { return testenv.InTenant(tenant, "", "worker", node).Spec.PodCIDRs }).Should(Equal([]string{"fd00:244::/112", "10.244.0.0/24"}))
}
