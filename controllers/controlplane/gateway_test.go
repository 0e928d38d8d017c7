package controlplane_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestGateway(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Network = v1alpha2.Network{
		ServiceType: corev1.ServiceTypeClusterIP, Gateway: &v1alpha2.Gateway{Namespace: s.Namespace, Name: "shared", Hostname: "demo.example.com"},
	}
	route := func(name string) *unstructured.Unstructured {
		return testenv.Await(s, name, fixtures.Object("gateway.networking.k8s.io/v1", "TLSRoute", "", ""))
	}
	specOf := func(name string) func() ([]byte, error) {
		return func() ([]byte, error) { return yaml.Marshal(route(name).Object["spec"]) }
	}
	answer := func(name, status, reason string) {
		current := route(name)
		s.Patch(current, fmt.Sprintf(`{"status": {"parents": [{"controllerName": "test.example/gateway", "parentRef": {"name": "shared"}, "conditions": [
			{"type": "Accepted", "status": %q, "reason": %q, "message": "", "observedGeneration": %d, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}]}}`,
			status, reason, current.GetGeneration()), "status")
	}

	t.Log("The hostname is published before Gateway API is even installed.")
	tenant.Apply().AwaitStall(v1alpha2.ReasonGatewayAPIMissing)
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: "demo.example.com", Port: 443}))
	crds, err := fixtures.GatewayCRDs(t.Context())
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(fixtures.InstallCRDs(t.Context(), s.Client, crds...)).To(Succeed())
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isFalse, v1alpha2.ReasonWaitingForGateway)

	t.Log("With no sectionName, the routes find a listener each.")
	s.Create(fixtures.Gateway(s.Namespace, "shared", 8443, 9132))
	s.Eventually(specOf("demo")).Should(And(ContainSubstring("port: 8443"), ContainSubstring("port: 6443"), ContainSubstring("- demo.example.com")))
	s.Expect(specOf("demo-konnectivity")()).To(And(ContainSubstring("sectionName: konnectivity-server"), ContainSubstring("port: 8132")))

	answer("demo", "True", "Accepted")
	answer("demo-konnectivity", "False", "NotAllowedByListeners")
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonRouteRejected)).To(And(ContainSubstring("demo-konnectivity"), ContainSubstring("NotAllowedByListeners")))
	answer("demo-konnectivity", "True", "Accepted")
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isTrue, v1alpha2.ReasonAllocated)
	s.TakeRequests()
	tenant.Reconcile(3)
	s.Expect(s.TakeRequests()).NotTo(ContainElement(ContainSubstring("gateway.networking")))

	s.Patch(tenant.Plane, `{"spec": {"network": {"gateway": {"sectionName": "api"}}}}`)
	s.Eventually(specOf("demo")).Should(And(ContainSubstring("sectionName: api"), Not(ContainSubstring("8443"))))
	serveAsIs(tenant)
	s.Expect(insideOf(tenant)()).To(And(callsAt("https://demo.example.com:443"), tunnelsTo("demo.example.com", "9132")))

	t.Log("With the node proxy, the tunnel shares the API's listener, once the agents have no more need of their own.")
	awaitGone := func(route *unstructured.Unstructured) {
		s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key(route.GetName()), route) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	}
	s.Patch(tenant.Plane, `{"spec": {"addons": {"nodeProxy": {}}}}`)
	s.Expect(specOf("demo-node-proxy")()).To(And(ContainSubstring("sectionName: api"), ContainSubstring("port: 8140"), ContainSubstring("- pods-demo.example.com")))
	s.Expect(specOf("demo-node-proxy-tunnel")()).To(And(ContainSubstring("sectionName: api"), ContainSubstring("port: 8141"), ContainSubstring("- tunnel-demo.example.com")))
	tenant.Reconcile(2)
	tunnel := route("demo-konnectivity")
	tenant.Roll()
	awaitGone(tunnel)

	s.Patch(tenant.Plane, `{"spec": {"addons": {"nodeProxy": null}}}`)
	tunnel = route("demo-konnectivity")
	s.Patch(tenant.Plane, `{"spec": {"addons": {"konnectivity": null}}}`)
	awaitGone(tunnel)
}

func TestGatewayInAHostingCluster(t *testing.T) {
	s := env.NewSite(t, "--feature-gates=ExternalClusterReference=true")
	s.Expect(fixtures.InstallCRDs(t.Context(), s.Client, must(fixtures.GatewayCRDs(t.Context()))...)).To(Succeed())
	// The test's API server is the hosting cluster too, by way of a kubeconfig.
	address := strings.TrimSuffix(strings.TrimPrefix(s.Config.Host, "https://"), "/")
	s.Network.Route(address, int(netip.MustParseAddrPort(address).Port()))
	hosting := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-hosting"}}
	s.Create(hosting, fixtures.Gateway(hosting.Name, "shared", 8443, 0),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "hosting"}, Data: map[string][]byte{"value": s.Kubeconfig()}})
	hosted := func(name string) *testenv.Tenant {
		tenant := s.Draft(name)
		tenant.Plane.Spec.DataStoreName = "absent"
		tenant.Plane.Spec.Addons.NodeProxy = &v1alpha2.NodeProxy{}
		tenant.Plane.Spec.Network.Gateway = &v1alpha2.Gateway{Namespace: hosting.Name, Name: "shared", Hostname: "demo.example.com"}
		tenant.Plane.Spec.Deployment.ExternalClusterReference = &v1alpha2.ExternalClusterReference{KubeconfigSecretName: "hosting", KubeconfigSecretKey: "value", DeploymentNamespace: hosting.Name}
		return tenant.Apply()
	}
	routes := func() (specs []string) {
		all := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "TLSRouteList"}}
		s.Expect(s.Client.List(t.Context(), all, client.InNamespace(hosting.Name))).To(Succeed())
		for _, route := range all.Items {
			specs = append(specs, string(must(yaml.Marshal(route.Object["spec"]))))
		}
		return specs
	}

	tenant := hosted("demo")
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isFalse, v1alpha2.ReasonWaitingForGateway)
	s.Expect(routes()).To(And(HaveLen(3), HaveEach(ContainSubstring("port: 8443"))))
	second := hosted("second")
	second.AwaitStall(v1alpha2.ReasonHostnameTaken)
	s.Delete(second.Plane)
	s.Delete(tenant.Plane)
	s.Eventually(routes).Should(BeEmpty())
}
