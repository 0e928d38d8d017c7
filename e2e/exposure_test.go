//go:build e2e && linux

package e2e_test

import (
	"context"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// startTraefik runs a real Gateway on the management cluster's node, until the lab goes.
func startTraefik(ctx context.Context) {
	GinkgoHelper()
	Expect(fixtures.InstallCRDs(ctx, admin, must(fixtures.GatewayCRDs(ctx))...)).To(Succeed())
	class := fixtures.Object("gateway.networking.k8s.io/v1", "GatewayClass", "", "traefik")
	class.Object["spec"] = map[string]any{"controllerName": "traefik.io/gateway-controller"}
	Expect(admin.Create(ctx, class)).To(Succeed())
	Expect(admin.Create(ctx, fixtures.Gateway(metav1.NamespaceDefault, "traefik", 443, 9132))).To(Succeed())
	Expect(theLab.Daemon("traefik", management.Command(context.WithoutCancel(ctx), must(toolbox.Traefik(ctx)),
		"--providers.kubernetesgateway=true", "--entrypoints.api.address=:443", "--entrypoints.tunnel.address=:9132",
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=INFO"))).To(Succeed())
}

var _ = Describe("A real worker joins, and kubectl logs works,", Label("slow"), func() {
	BeforeEach(needsLab)

	join := func(ctx context.Context, network v1alpha2.Network) *cluster {
		c := draft(ctx, 1, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Network = network }).create(ctx)
		c.awaitSettled(ctx)
		c.awaitWorker(ctx)
		c.runPod(ctx)
		return c
	}

	It("through a node port", func(ctx context.Context) {
		c := join(ctx, v1alpha2.Network{ServiceType: corev1.ServiceTypeNodePort, ServiceAddress: management.Address()})
		Expect(c.endpoints(ctx)).To(HaveEach(And(HaveField("Host", management.Address()), HaveField("Port", BeNumerically(">=", 30000)))))
		c.callAPIFromPod(ctx)
	})

	It("through a load balancer that has only a name", func(ctx context.Context) {
		c := join(ctx, v1alpha2.Network{ServiceAnnotations: map[string]string{lab.NameOnly: ""}})
		Expect(c.endpoints(ctx)).To(HaveEach(HaveField("Host", HaveSuffix(".lab.test"))))
		c.callAPIFromPod(ctx)
	})

	It("through a Gateway", func(ctx context.Context) {
		startTraefik(ctx)
		hostname := "tenant." + lab.NameOf(netip.MustParseAddr(management.Address()))
		c := join(ctx, v1alpha2.Network{
			ServiceType: corev1.ServiceTypeClusterIP, Gateway: &v1alpha2.Gateway{Namespace: metav1.NamespaceDefault, Name: "traefik", Hostname: hostname},
		})
		Expect(c.endpoints(ctx)).To(HaveEach(plane.Endpoint{Host: hostname, Port: 443}))

		By("giving pods a way in of their own")
		c.await(ctx, v1alpha2.ReachableFromPodsCondition, metav1.ConditionFalse, v1alpha2.ReasonAdvertiseAddressNeeded)
		address := management.BalancerPrefix() + ".0.200"
		c.route(ctx, address)
		patch(ctx, admin, c.plane(ctx), `{"spec": {"network": {"advertiseAddress": "`+address+`"}}}`)
		c.awaitSettled(ctx)
		Expect(c.kubectl(ctx, "get", "endpointslice/kubernetes")).To(ContainSubstring(address))
		c.callAPIFromPod(ctx)
	})
})
