//go:build e2e && linux

package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/plane"
)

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
		hostname := "tenant." + startGateway(ctx, 9132)
		c := join(ctx, v1alpha2.Network{
			ServiceType: corev1.ServiceTypeClusterIP, Gateway: &v1alpha2.Gateway{Namespace: gatewayNamespace, Name: gatewayName, Hostname: hostname},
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
		c.await(ctx, v1alpha2.ReachableFromPodsCondition, metav1.ConditionTrue, v1alpha2.ReasonBackendsKnown)
	})
})
