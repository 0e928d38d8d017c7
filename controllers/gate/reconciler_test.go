package gate_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const gateOpen = v1alpha2.RemediationGateOpenCondition

func gated(s *testenv.Site) *testenv.Tenant {
	tenant := s.Draft("demo")
	tenant.Plane.Spec.RemediationGate = &v1alpha2.RemediationGate{Pods: []v1alpha2.PodSelector{
		{Namespace: "kube-system", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "cloud"}}},
		{Namespace: "default", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "cni"}}},
	}}
	s.Create(&clusterv1.MachineHealthCheck{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo"}, Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: "demo", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"pool": "workers"}},
	}})
	return tenant.Apply()
}

func newMachine(s *testenv.Site, name string, annotations map[string]string) *clusterv1.Machine {
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name, Labels: map[string]string{"pool": "workers"}, Annotations: annotations},
		Spec: clusterv1.MachineSpec{
			ClusterName: "demo", Bootstrap: clusterv1.Bootstrap{DataSecretName: new("data")},
			InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "HCloudMachine", Name: name},
		},
	}
	s.Create(machine)
	return machine
}

// spared lists the Machines that health checks skip.
func spared(s *testenv.Site) func() []string {
	return func() (names []string) {
		var machines clusterv1.MachineList
		s.Expect(s.Client.List(s.T.Context(), &machines, client.InNamespace(s.Namespace))).To(Succeed())
		for _, machine := range machines.Items {
			if metav1.HasAnnotation(machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation) {
				names = append(names, machine.Name)
			}
		}
		return names
	}
}

func runInTenant(tenant *testenv.Tenant, namespace, app string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app, Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: app, Image: app}}},
	}
	tenant.Eventually(func() error { return tenant.Admin().Create(tenant.T.Context(), pod) }).Should(Succeed())
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	tenant.Expect(tenant.Admin().Status().Update(tenant.T.Context(), pod)).To(Succeed())
	return pod
}

func TestGateHoldsUntilItsPodsAreReadyAndThenForATimeout(t *testing.T) {
	s := env.NewSite(t)
	joining := newMachine(s, "joining", nil)
	newMachine(s, "dead", nil)
	newMachine(s, "theirs", map[string]string{clusterv1.MachineSkipRemediationAnnotation: "by a person"})
	tenant := gated(s).Serve()
	s.Expect(spared(s)()).To(ConsistOf("joining", "dead", "theirs"))
	s.Expect(tenant.AwaitCondition(gateOpen, isFalse, v1alpha2.ReasonWaitingForPods)).To(ContainSubstring("app=cloud in kube-system; app=cni in default"))
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")

	condemned := newMachine(s, "condemned", nil)
	s.Eventually(spared(s)).Should(ContainElement("condemned"))
	s.Patch(newMachine(s, "adopted", map[string]string{v1alpha2.HoldAnnotation: ""}), `{"metadata": {"annotations": {"cluster.x-k8s.io/skip-remediation": "mine now"}}}`)
	s.Patch(condemned, `{"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}}`)
	s.Eventually(spared(s)).ShouldNot(ContainElement("condemned"))

	cloud := runInTenant(tenant, "kube-system", "cloud")
	s.Eventually(func() string { return tenant.AwaitCondition(gateOpen, isFalse, v1alpha2.ReasonWaitingForPods) }).ShouldNot(ContainSubstring("app=cloud"))
	runInTenant(tenant, "default", "cni")
	tenant.AwaitCondition(gateOpen, isTrue, v1alpha2.ReasonPodsReady)
	s.Patch(joining, `{"status": {"nodeRef": {"name": "joining"}}}`, "status")
	s.Eventually(spared(s)).Should(ConsistOf("dead", "theirs", "adopted"))

	t.Log("It stays open without its pod, and without its condition, which a move loses. To lose Available too would be an outage.")
	s.Expect(tenant.Admin().Delete(t.Context(), cloud)).To(Succeed())
	s.StopManager()
	forgetful := tenant.Current()
	meta.RemoveStatusCondition(&forgetful.Status.Conditions, gateOpen)
	s.Expect(s.Client.Status().Update(t.Context(), forgetful)).To(Succeed())
	s.Advance(500 * time.Second)
	s.StartManager()
	tenant.AwaitCondition(gateOpen, isTrue, v1alpha2.ReasonPodsReady)
	s.Expect(spared(s)()).To(ConsistOf("dead", "theirs", "adopted"))

	s.Advance(100 * time.Second)
	tenant.Reconcile(1)
	s.Eventually(spared(s)).Should(ConsistOf("theirs", "adopted"))
}

func TestGateOpensAtItsMaximumHoldEvenIfTheTenantIsDown(t *testing.T) {
	s := env.NewSite(t)
	newMachine(s, "dead", nil)
	tenant := gated(s).Serve()
	tenant.StopPod()
	s.Advance(time.Hour)
	tenant.Reconcile(1)
	s.Expect(tenant.AwaitCondition(gateOpen, isTrue, v1alpha2.ReasonMaxHoldReached)).To(ContainSubstring("app=cloud"))
	s.Expect(spared(s)()).To(ConsistOf("dead"))

	tenant.RunPod()
	s.Eventually(holdOf(s, "dead")).Should(HavePrefix("2"), "the outage has ended")
	s.Advance(11 * time.Minute)
	tenant.Reconcile(1)
	s.Eventually(spared(s)).Should(BeEmpty())
}

func TestMachinesAreReleasedWhenTheGateOrItsControlPlaneGoes(t *testing.T) {
	for name, remove := range map[string]func(*testenv.Tenant){
		"the gate":          func(tenant *testenv.Tenant) { tenant.Patch(tenant.Plane, `{"spec": {"remediationGate": null}}`) },
		"the control plane": func(tenant *testenv.Tenant) { tenant.Delete(tenant.Plane) },
	} {
		t.Run(name, func(t *testing.T) {
			s := env.NewSite(t)
			machine, tenant := newMachine(s, "worker", nil), gated(s)
			s.Eventually(spared(s)).Should(ConsistOf("worker"))
			remove(tenant)
			s.Eventually(spared(s)).Should(BeEmpty())
			s.Expect(testenv.Await(s, "worker", &clusterv1.Machine{})).To(And(HaveField("Annotations", BeEmpty()), HaveField("Spec", machine.Spec)))
		})
	}
}
