//go:build e2e && linux

package e2e_test

import (
	"context"
	"slices"
	"strings"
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

// cutEndpoint drops the packets to a cluster's endpoint, from those addresses or else from everywhere, until the returned function is called.
func (c *cluster) cutEndpoint(ctx context.Context, sources ...string) (mend func()) {
	GinkgoHelper()
	rules := [][]string{{"PREROUTING"}, {"OUTPUT"}}
	if len(sources) > 0 {
		rules = [][]string{{"PREROUTING", "--source", strings.Join(sources, ",")}}
	}
	address := c.endpoints(ctx)[0].Host
	each := func(verb string) {
		for _, rule := range rules {
			must(management.Run(ctx, slices.Concat([]string{"iptables", "--table", "raw", verb}, rule, []string{"--destination", address, "--jump", "DROP"})...))
		}
	}
	each("--insert")
	return func() { each("--delete") }
}

func haveCondition(name string, status metav1.ConditionStatus) OmegaMatcher {
	return HaveField("Status.Conditions", ContainElement(And(HaveField("Type", name), HaveField("Status", status))))
}

// strictHealthCheck gives a Node that is not ready only that long, and waits until the Machines have passed it.
func (c *cluster) strictHealthCheck(ctx context.Context, timeout time.Duration) {
	GinkgoHelper()
	seconds := new(int32(timeout.Seconds()))
	Expect(admin.Create(ctx, &clusterv1.MachineHealthCheck{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}, Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: c.Name, Selector: metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.ClusterNameLabel: c.Name}},
		Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: seconds},
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: seconds},
		}},
	}})).To(Succeed())
	Eventually(ctx, func() []clusterv1.Machine {
		return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	}).Should(HaveEach(haveCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionTrue)))
}

var _ = Describe("With a health check of ten seconds", Ordered, Label("slow"), func() {
	const timeout = 10 * time.Second
	var c *cluster
	var workers []clusterv1.Machine
	machines := func(ctx context.Context) []clusterv1.Machine {
		return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	}
	areUnmarked := func() OmegaMatcher {
		return And(HaveLen(2), HaveEach(And(
			HaveField("UID", BeElementOf(workers[0].UID, workers[1].UID)),
			HaveField("DeletionTimestamp", BeNil()),
			Not(haveCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse)))))
	}
	// outlast keeps the cut until the Nodes have been lost for several timeouts, mends it, and waits until the health check is in force again.
	outlast := func(ctx context.Context, mend func()) {
		GinkgoHelper()
		const untilMarkedLost = time.Minute
		Consistently(ctx, machines, untilMarkedLost+3*timeout, time.Second).Should(areUnmarked())
		Expect(machines(ctx)).To(HaveEach(HaveField("Annotations", HaveKeyWithValue(v1alpha2.HoldAnnotation, "outage"))))
		mend()
		Eventually(ctx, machines).Should(HaveEach(And(
			haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue), HaveField("Annotations", Not(HaveKey(clusterv1.MachineSkipRemediationAnnotation))))))
		Consistently(ctx, machines, timeout, time.Second).Should(areUnmarked())
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		c = draft(ctx, 2, nil).create(ctx)
		Eventually(ctx, machines).Should(And(HaveLen(2), HaveEach(And(
			haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue), HaveField("Status.NodeRef.Name", Not(BeEmpty()))))))
		workers = machines(ctx)
		c.await(ctx, v1alpha2.EndpointReachableCondition, metav1.ConditionTrue, "")
		c.strictHealthCheck(ctx, timeout)
	})

	It("no Machine is marked while only the workers are cut off from the endpoint", func(ctx context.Context) {
		mend := c.cutEndpoint(ctx, theLab.Node(workers[0].Status.NodeRef.Name).Address(), theLab.Node(workers[1].Status.NodeRef.Name).Address())
		outlast(ctx, func() {
			c.await(ctx, v1alpha2.RemediationHeldCondition, metav1.ConditionTrue, v1alpha2.ReasonNodesLost)
			mend()
		})
	})

	It("no Machine is marked while everyone is, and the control plane is not available", func(ctx context.Context) {
		mend := c.cutEndpoint(ctx)
		outlast(ctx, func() {
			c.await(ctx, clusterv1.AvailableCondition, metav1.ConditionFalse, v1alpha2.ReasonTimedOut)
			mend()
		})
		c.awaitSettled(ctx)
	})

	It("a lone worker that is lost is replaced", func(ctx context.Context) {
		defer c.cutEndpoint(ctx, theLab.Node(workers[0].Status.NodeRef.Name).Address())()
		Eventually(ctx, func() bool { return isRemediated(ctx, workers[0]) }).Should(BeTrue())
		Expect(isRemediated(ctx, workers[1])).To(BeFalse())
	})
})
