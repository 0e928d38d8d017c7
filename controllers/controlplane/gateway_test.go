package controlplane_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

	tunnel := route("demo-konnectivity")
	s.Patch(tenant.Plane, `{"spec": {"addons": {"konnectivity": null}}}`)
	s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key(tunnel.GetName()), tunnel) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}
