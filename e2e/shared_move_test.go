//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var _ = Describe("A cluster with a load balancer and a strict health check", Ordered, Label("slow"), func() {
	var c *cluster
	var hostname string
	machines := func(ctx context.Context) []clusterv1.Machine {
		return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	}
	toClusterIP := func(ctx context.Context) {
		patch(ctx, admin, c.plane(ctx), `{"spec": {"network": {"serviceType": "ClusterIP", "serviceAnnotations": null}}}`)
	}
	toLoadBalancer := func(ctx context.Context) {
		patch(ctx, admin, c.plane(ctx), `{"spec": {"network": {"serviceType": "LoadBalancer"}}}`)
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		domain := startOnePortGateway(ctx)
		c = draft(ctx, 1, nil).create(ctx)
		hostname = c.Name + "." + domain
		c.awaitWorker(ctx)
		asOnTheInternet(ctx) // that worker lacks Hangar's image
		c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
		c.runPod(ctx)
		c.runApp(ctx, "watch", metav1.NamespaceDefault)
		c.awaitLog(ctx, "watch", "watching from")
		c.healthCheck(ctx)
	})

	It("moves to a shared address, and no Machine goes unasked", func(ctx context.Context) {
		first, balancer := machines(ctx)[0], c.serviceAddress(ctx)

		By("refusing to do it in one step")
		patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"spec": {"addons": {"nodeProxy": {}},
			"network": {"serviceType": "ClusterIP", "gateway": {"namespace": %q, "name": %q, "hostname": %q}}}}`, gatewayNamespace, gatewayName, hostname))
		Expect(c.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("must stay LoadBalancer"))

		By("keeping the old way while the worker cannot pull the proxy")
		toLoadBalancer(ctx)
		c.awaitSettled(ctx)
		Expect(c.await(ctx, v1alpha2.ReachableFromPodsCondition, metav1.ConditionFalse, v1alpha2.ReasonNodeProxyNotReady)).To(ContainSubstring("cannot pull the image"))
		Expect(c.kubectl(ctx, "get", "endpointslice/kubernetes")).To(ContainSubstring(balancer.Host))
		c.callAPIFromPod(ctx)

		By("switching once it can")
		Expect(theLab.LoadOnWorkers(ctx, c.tenant(ctx), managersArchive(ctx))).To(Succeed())
		c.awaitWayIn(ctx)
		Expect(c.endpoints(ctx)).To(HaveEach(plane.Endpoint{Host: hostname, Port: 443}))
		Expect(c.kubectl(ctx, "get", "endpointslice/kubernetes")).To(ContainSubstring("240.0.0.1"))
		must(c.kubectl(ctx, "rollout", "status", "--namespace=kube-system", "--request-timeout=0", "daemonset/"+plane.KonnectivityAgent))
		c.callAPIFromPod(ctx)
		c.expectWatchIsWhole(ctx, metav1.NamespaceDefault)

		By("keeping the load balancer for the worker that joined through it")
		toClusterIP(ctx)
		Expect(c.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonInvalidSpec)).To(ContainSubstring(first.Name))
		Expect(c.serviceAddress(ctx)).To(Equal(balancer))
		Expect(isRemediated(ctx, first)).To(BeFalse())

		By("letting it go once that worker has been replaced")
		must(management.Run(ctx, "kubectl", "--namespace", c.Namespace, "patch", "machinedeployment", c.Name+"-workers", "--type=merge",
			fmt.Sprintf(`--patch={"spec": {"rollout": {"after": %q}}}`, time.Now().UTC().Format(time.RFC3339))))
		Eventually(ctx, machines).Should(ConsistOf(HaveField("Name", Not(Equal(first.Name)))))
		second := machines(ctx)[0]
		c.awaitSettled(ctx)
		Expect(get(ctx, admin, c.key(""), &corev1.Service{}).Spec.Type).To(Equal(corev1.ServiceTypeClusterIP))
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
		Consistently(ctx, func() bool { return isRemediated(ctx, second) }, 90*time.Second, time.Second).Should(BeFalse())
		Expect(c.awaitWorker(ctx).Name).To(Equal(second.Name))
	})
})

var _ = Describe("A new Hangar behind a shared address", Label("slow"), func() {
	It("replaces the sidecar and then the proxies, node by node, and no request fails", func(ctx context.Context) {
		needsLab()
		domain := startOnePortGateway(ctx)
		asOnTheInternet(ctx)
		c := draft(ctx, 2, func(kcp *v1alpha2.KamajiControlPlane) { // one agent, so that no other stands in for it
			kcp.Spec.Addons.Konnectivity.Agent = v1alpha2.KonnectivityAgent{Mode: "Deployment", Replicas: new(int32(1))}
		})
		c.GatewayDomain = domain
		c.create(ctx).awaitSettled(ctx)
		Eventually(ctx, c.proxyPods).Should(And(HaveLen(2), HaveEach(Satisfy(kube.IsReady))))
		c.awaitWayIn(ctx)
		tenant := must(management.ConfigFrom(c.kubeconfig(ctx)))
		Expect(drill.Install(ctx, theLab, tenant)).To(Succeed())
		c.runApp(ctx, "watch", metav1.NamespaceDefault)
		c.awaitLog(ctx, "watch", "watching from")

		next := buildNext(ctx)
		DeferCleanup(runManager, managersImage(ctx))
		runManager(ctx, next.Image)
		imageOf := func(pod corev1.Pod) string { return pod.Spec.Containers[0].Image }
		isNew := func(pod corev1.Pod) bool { return imageOf(pod) == next.Image }

		By("stopping at the first worker, which cannot pull the image")
		Eventually(ctx, func() string {
			return meta.FindStatusCondition(c.plane(ctx).Status.Conditions, v1alpha2.ReachableFromPodsCondition).Message
		}).WithTimeout(10 * time.Minute).Should(ContainSubstring("is stuck, and the former one serves on"))
		Expect(testenv.Container(c.pods(ctx)[0].Spec, "node-proxy").Image).To(Equal(next.Image))
		Expect(c.proxyPods(ctx)).To(ConsistOf(Satisfy(isNew), Not(Satisfy(isNew)), Not(Satisfy(isNew))))

		By("going on once they can")
		report, err := drill.Requests(ctx, tenant, func() error {
			return InterceptGomegaFailure(func() {
				Expect(theLab.LoadOnWorkers(ctx, c.tenant(ctx), next.Archive())).To(Succeed())
				Eventually(ctx, c.proxyPods).Should(And(HaveLen(2), HaveEach(And(Satisfy(isNew), Satisfy(kube.IsReady)))))
			})
		})
		GinkgoWriter.Println(report)
		Expect(err).NotTo(HaveOccurred())
		c.awaitWayIn(ctx)
		c.expectWatchIsWhole(ctx, metav1.NamespaceDefault)
	})
})
