package controlplane_test

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// servedHosts are the names and addresses in the API server's certificate.
func servedHosts(tenant *testenv.Tenant) []string {
	chain, err := cert.ParseCertsPEM(tenant.Secret(tenant.Plane.Name + "-hangar-pki").Data["apiserver.crt"])
	tenant.Expect(err).NotTo(HaveOccurred())
	return append(plane.Strings(chain[0].IPAddresses), chain[0].DNSNames...)
}

func TestEndpointIsPublishedBeforeAnyPodRuns(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply()
	before := tenant.Infra.DeepCopy()
	s.Expect(tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isFalse, v1alpha2.ReasonWaitingForLoadBalancer)).To(ContainSubstring("Service demo"))

	tenant.Allocate(testenv.Address)
	tenant.AwaitCondition(v1alpha2.EndpointPublishedCondition, isTrue, v1alpha2.ReasonPublished)
	s.Expect(tenant.Endpoints()).To(HaveEach(allocated))
	s.Expect(tenant.Current().Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeFalse()))

	after := testenv.Await(s, "demo", before.DeepCopy())
	unstructured.RemoveNestedField(after.Object, "spec", "controlPlaneEndpoint")
	s.Expect(after.Object["spec"]).To(Equal(before.Object["spec"]))
	s.Expect(after.Object).NotTo(HaveKey("status"))
	s.Expect(after.GetAnnotations()).To(Equal(before.GetAnnotations()))

	s.TakeRequests()
	tenant.Reconcile(2)
	s.Expect(s.TakeWrites()).NotTo(ContainElement(Or(ContainSubstring("hetznerclusters"), ContainSubstring("/clusters/"))))
}

func TestClusterIPIsPublishedOnTheClustersPort(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Cluster.Spec.ClusterNetwork.APIServerPort = 40443
	tenant.Plane.Spec.Network = v1alpha2.Network{ServiceType: corev1.ServiceTypeClusterIP, ServiceLabels: map[string]string{"team": "a"}}
	tenant.Apply().AwaitCondition(v1alpha2.EndpointPublishedCondition, isTrue, v1alpha2.ReasonPublished)

	service := testenv.Await(s, "demo", &corev1.Service{})
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: service.Spec.ClusterIP, Port: 40443}))
	s.Expect(service.Labels).To(HaveKeyWithValue("team", "a"))

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Network.ServiceLabels = nil })
	s.Eventually(func() map[string]string { return testenv.Await(s, "demo", &corev1.Service{}).Labels }).ShouldNot(HaveKey("team"))
}

func TestUsersHostWinsAndBothAreInTheCertificate(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Cluster.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "api.example.com", Port: 443}
	tenant.Apply().Allocate(testenv.Address)

	s.Eventually(tenant.Endpoints).Should(HaveEach(plane.Endpoint{Host: "api.example.com", Port: 443}))
	s.Eventually(func() []string { return servedHosts(tenant) }).Should(ContainElements("api.example.com", testenv.Address, "10.96.0.1", "kubernetes.default.svc"))
}

func TestHetznersOwnLoadBalancerIsNamedAndLeftAlone(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	s.Expect(unstructured.SetNestedField(tenant.Infra.Object, true, "spec", "controlPlaneLoadBalancer", "enabled")).To(Succeed())
	tenant.Apply().Allocate(testenv.Address)

	s.Expect(tenant.AwaitStall(v1alpha2.ReasonProviderLoadBalancerOn)).To(ContainSubstring("`spec.controlPlaneLoadBalancer.enabled: false`"))
	s.Expect(tenant.Endpoints()).To(Equal([]plane.Endpoint{allocated, allocated, {}}))
	tenant.Deployment()
}

func TestInfraClusterThatComesLateGetsTheEndpoint(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	infra := tenant.Infra
	tenant.Infra = nil
	tenant.Apply().Allocate(testenv.Address)
	tenant.AwaitCondition(v1alpha2.EndpointPublishedCondition, isFalse, v1alpha2.ReasonWaitingForInfraCluster)
	tenant.Deployment()

	tenant.Infra = infra
	s.Create(infra)
	s.Eventually(tenant.Endpoints).Should(HaveEach(allocated))
}

func TestApplyingTheManifestAgainMovesNothingAndStartsNoFight(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.Deployment()
	tenant.Allocate("192.0.2.77")
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonAddressDrifted)).To(And(ContainSubstring("192.0.2.77"), ContainSubstring(testenv.Address)))
	s.Expect(servedHosts(tenant)).To(ContainElements("192.0.2.77", testenv.Address))

	s.TakeRequests()
	for _, object := range []client.Object{tenant.Plane, tenant.Infra} {
		s.Patch(object, `{"spec": {"controlPlaneEndpoint": {"host": "", "port": 443}}}`)
		s.Eventually(tenant.Endpoints).Should(HaveEach(allocated))
	}
	tenant.Reconcile(5)
	s.Expect(slices.DeleteFunc(s.TakeWrites(), func(write string) bool { return strings.HasSuffix(write, "/status") })).
		To(ConsistOf(HaveSuffix("/kamajicontrolplanes/demo"), HaveSuffix("/hetznerclusters/demo")))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
}

func TestClusterWithoutInfrastructureGetsTheEndpoint(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Infra, tenant.Cluster.Spec.InfrastructureRef = nil, clusterv1.ContractVersionedObjectReference{}
	tenant.Apply().Allocate(testenv.Address).AwaitCondition(v1alpha2.EndpointPublishedCondition, isTrue, v1alpha2.ReasonPublished)
	s.Expect(tenant.Endpoints()).To(HaveEach(allocated))
}
