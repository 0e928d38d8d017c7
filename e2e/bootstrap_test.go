//go:build e2e && linux

package e2e_test

import (
	"context"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
)

var _ = DescribeTable("A control plane that cannot start says why, and recovers when mended",
	func(ctx context.Context, fault func(*v1alpha2.KamajiControlPlane), reason v1alpha2.Reason, words, mend string) {
		needsLab()
		c := draft(ctx, 0, fault).create(ctx)
		Eventually(ctx, func() string { return c.await(ctx, v1alpha2.APIServerReadyCondition, metav1.ConditionFalse, reason) }).Should(ContainSubstring(words))
		Eventually(ctx, func() (string, error) {
			return management.Clusterctl(ctx, "describe", "cluster", c.Name, "--namespace", c.Namespace, "--color=false")
		}).Should(ContainSubstring(string(reason)))
		Expect(c.plane(ctx).Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeFalse()))
		Eventually(ctx, func() error { _, err := c.hangar(ctx, "status"); return err }).Should(MatchError(And(
			ContainSubstring("exit status 3"), MatchRegexp(`Cause: +%s\. .*%s`, reason, regexp.QuoteMeta(words)), ContainSubstring("Remedy:"))))
		if reason == v1alpha2.ReasonContainerFailing {
			Eventually(ctx, func() (string, error) { return c.hangar(ctx, "logs", "--previous", "--tail=3") }).Should(MatchRegexp(`\[%s-\S+/kube-apiserver\] .*%s`, c.Name, words))
		}

		patch(ctx, admin, c.plane(ctx), mend)
		c.awaitSettled(ctx)
		Eventually(ctx, func() (string, error) { return c.hangar(ctx, "status") }).Should(MatchRegexp(`Health: +Healthy`))
	},
	Entry("with a missing image", Label("slow"), func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Version = "v1.34.999" },
		v1alpha2.ReasonImageUnavailable, "kube-apiserver:v1.34.999", `{"spec": {"version": "v1.34.3"}}`),
	Entry("with a bad flag", func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.APIServer.ExtraArgs = []string{"--no-such-flag"} },
		v1alpha2.ReasonContainerFailing, "unknown flag: --no-such-flag", `{"spec": {"apiServer": null}}`),
)

// healthCheck remediates the cluster's Machines after 30 seconds without a Node, or with one that is not Ready.
func (c *cluster) healthCheck(ctx context.Context) {
	GinkgoHelper()
	timeout := new(int32(30))
	Expect(admin.Create(ctx, &clusterv1.MachineHealthCheck{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}, Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: c.Name, Selector: metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.ClusterNameLabel: c.Name}},
		Checks: clusterv1.MachineHealthCheckChecks{NodeStartupTimeoutSeconds: timeout, UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: timeout},
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: timeout},
		}},
	}})).To(Succeed())
}

var _ = Describe("A rollout", Label("slow"), func() {
	It("keeps the control plane available and its worker in place, as does a drain", func(ctx context.Context) {
		needsLab()
		c := draft(ctx, 1, nil)
		c.Version, c.Replicas = "v1.33.4", 2
		Expect(management.Load(ctx, must(lab.ControlPlaneImages(ctx, c.Version))...)).To(Succeed())
		c.create(ctx).awaitSettled(ctx)
		worker := c.awaitWorker(ctx)
		c.healthCheck(ctx)
		availableSince := func() metav1.Time {
			return meta.FindStatusCondition(c.plane(ctx).Status.Conditions, clusterv1.AvailableCondition).LastTransitionTime
		}
		before, tenant := availableSince(), c.tenant(ctx)

		patch(ctx, admin, c.plane(ctx), `{"spec": {"version": "v1.34.3"}}`)
		Eventually(ctx, func() string {
			Expect(tenant.Get(ctx, client.ObjectKeyFromObject(worker), &corev1.Node{})).To(Succeed())
			return c.plane(ctx).Status.Version
		}).Should(Equal("v1.34.3"))
		c.awaitSettled(ctx)
		Eventually(ctx, c.pods).Should(HaveLen(2))

		By("evicting both pods, as a drain does")
		pods := c.pods(ctx)
		evict := func(pod corev1.Pod) error {
			return admin.SubResource("eviction").Create(ctx, &pod, &policyv1.Eviction{})
		}
		Eventually(ctx, func() error { return evict(pods[0]) }).Should(Succeed())
		Expect(evict(pods[1])).To(MatchError(apierrors.IsTooManyRequests, "IsTooManyRequests"))
		Eventually(ctx, func() error { return evict(pods[1]) }).Should(Succeed())

		// For longer than the health check's timeout.
		Consistently(ctx, func() error { return tenant.Get(ctx, client.ObjectKeyFromObject(worker), &corev1.Node{}) }, 45*time.Second, time.Second).Should(Succeed())
		Expect(c.awaitWorker(ctx).UID).To(Equal(worker.UID))
		Expect(availableSince()).To(Equal(before))
	})
})
