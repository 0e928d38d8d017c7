//go:build e2e && linux

package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/plane"
)

const cloudController = "cloud-controller"

// withPools creates a cluster under a health check, with one Machine for each of the lab's annotations.
// Without a maximum hold, it has no gate.
func withPools(ctx context.Context, maxHold int32, annotations ...string) *cluster {
	GinkgoHelper()
	c := draft(ctx, 1, func(kcp *v1alpha2.KamajiControlPlane) {
		if maxHold > 0 {
			kcp.Spec.RemediationGate = &v1alpha2.RemediationGate{MaxHoldSeconds: maxHold, Pods: []v1alpha2.PodSelector{
				{Namespace: metav1.NamespaceSystem, Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": cloudController}}},
			}}
		}
	})
	for _, object := range must(c.Objects()) {
		pools, isPool := object.(*unstructured.Unstructured)
		if !isPool || pools.GetKind() != "MachineDeployment" {
			Expect(admin.Create(ctx, object)).To(Succeed())
			continue
		}
		for i, annotation := range annotations {
			pool := pools.DeepCopy()
			pool.SetName(c.Name + "-" + string(rune('a'+i)))
			Expect(unstructured.SetNestedField(pool.Object, cloudController, "spec", "template", "metadata", "annotations", annotation)).To(Succeed())
			Expect(admin.Create(ctx, pool)).To(Succeed())
		}
	}
	c.healthCheck(ctx)
	return c
}

// machine waits for the Machine that has the annotation.
func (c *cluster) machine(ctx context.Context, annotation string) (found clusterv1.Machine) {
	GinkgoHelper()
	Eventually(ctx, func() []clusterv1.Machine {
		return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	}).
		Should(ContainElement(HaveField("Annotations", HaveKey(annotation)), &found))
	return found
}

func isRemediated(ctx context.Context, machine clusterv1.Machine) bool {
	err := admin.Get(ctx, client.ObjectKeyFromObject(&machine), &machine)
	return apierrors.IsNotFound(err) || machine.DeletionTimestamp != nil
}

// awaitRemediation checks that the Machine got its full timeout from the gate's opening.
func (c *cluster) awaitRemediation(ctx context.Context, machine clusterv1.Machine) {
	GinkgoHelper()
	opened := must(plane.ReadRecord(c.plane(ctx).Annotations)).Gate.Opened
	Eventually(ctx, func() bool { return isRemediated(ctx, machine) }).Should(BeTrue())
	Expect(time.Now()).To(BeTemporally(">=", opened.Add(30*time.Second)))
}

var _ = Describe("With a 30-second health check", Label("slow"), func() {
	BeforeEach(needsLab)

	It("a worker that waits for a late pod is replaced without the gate, and lives with it", func(ctx context.Context) {
		open, gated := withPools(ctx, 0, lab.CloudController), withPools(ctx, 3600, lab.CloudController, lab.Dead)
		unlucky, late, dead := open.machine(ctx, lab.CloudController), gated.machine(ctx, lab.CloudController), gated.machine(ctx, lab.Dead)
		Eventually(ctx, func() bool { return isRemediated(ctx, unlucky) }).Should(BeTrue())
		open.delete(ctx)

		tenant := gated.tenant(ctx)
		get(ctx, tenant, client.ObjectKey{Name: late.Name}, &corev1.Node{})
		Consistently(ctx, func() bool { return isRemediated(ctx, late) || isRemediated(ctx, dead) }, 40*time.Second, time.Second).Should(BeFalse())
		Expect(gated.await(ctx, v1alpha2.RemediationGateOpenCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForPods)).To(ContainSubstring(cloudController))

		By("starting the late pod")
		Expect(tenant.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: cloudController, Labels: map[string]string{"app": cloudController}},
			Spec: corev1.PodSpec{
				HostNetwork: true, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				Containers: []corev1.Container{{Name: cloudController, Image: lab.ToolsImage, Command: []string{"sleep", "86400"}}},
			},
		})).To(Succeed())
		gated.await(ctx, v1alpha2.RemediationGateOpenCondition, metav1.ConditionTrue, v1alpha2.ReasonPodsReady)
		gated.awaitRemediation(ctx, dead)
		Expect(get(ctx, admin, client.ObjectKeyFromObject(&late), &clusterv1.Machine{})).To(And(
			HaveField("DeletionTimestamp", BeNil()),
			HaveField("Annotations", Not(HaveKey(clusterv1.MachineSkipRemediationAnnotation))),
			HaveField("Status.Conditions", ContainElement(And(HaveField("Type", clusterv1.MachineNodeReadyCondition), HaveField("Status", metav1.ConditionTrue))))))
	})

	It("a dead Machine is replaced after the maximum hold", func(ctx context.Context) {
		c := withPools(ctx, 45, lab.Dead)
		dead := c.machine(ctx, lab.Dead)
		c.await(ctx, v1alpha2.RemediationGateOpenCondition, metav1.ConditionTrue, v1alpha2.ReasonMaxHoldReached)
		c.awaitRemediation(ctx, dead)
	})
})
