package gate_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func holdOf(s *testenv.Site, machine string) func() string {
	return func() string {
		return testenv.Await(s, machine, &clusterv1.Machine{}).Annotations[v1alpha2.HoldAnnotation]
	}
}

// reportNode plays Cluster API, for a Machine whose Node has that readiness from now on.
func reportNode(s *testenv.Site, name string, ready metav1.ConditionStatus) {
	s.Patch(testenv.Await(s, name, &clusterv1.Machine{}), fmt.Sprintf(`{"status": {"nodeRef": {"name": %q},
		"conditions": [{"type": "NodeReady", "status": %q, "reason": "Reported", "message": "", "lastTransitionTime": %q}]}}`, name, ready, s.Now().UTC().Format(time.RFC3339)), "status")
}

func TestNoMachineIsRemediatedBecauseOfTheControlPlane(t *testing.T) {
	s := env.NewSite(t)
	s.Create(&clusterv1.MachineHealthCheck{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo"}, Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: "demo", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"pool": "workers"}},
		Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(3600))},
		}},
	}})
	tenant := s.Draft("demo").Apply().Serve()
	s.Patch(tenant.Cluster, `{"status": {"initialization": {"controlPlaneInitialized": true}}}`, "status")
	all := []string{"a", "b", "c"}
	for _, name := range all {
		newMachine(s, name, nil)
		reportNode(s, name, isTrue)
	}
	after := func(wait time.Duration) {
		s.Advance(wait)
		tenant.Reconcile(2)
	}
	expectHeldForOneTimeout := func() {
		t.Helper()
		for _, name := range all {
			s.Eventually(holdOf(s, name)).Should(HavePrefix("2"))
		}
		after(59 * time.Minute)
		s.Consistently(spared(s), 300*time.Millisecond).Should(ConsistOf(all))
		after(2 * time.Minute)
		s.Eventually(spared(s)).Should(BeEmpty())
	}

	t.Log("A lone dead worker is held only until the others have had time to follow.")
	reportNode(s, "a", metav1.ConditionUnknown)
	s.Eventually(spared(s)).Should(ConsistOf("a"))
	after(time.Minute)
	s.Eventually(spared(s)).Should(BeEmpty())

	t.Log("Most Nodes are lost.")
	reportNode(s, "b", metav1.ConditionUnknown)
	s.Expect(tenant.AwaitCondition(v1alpha2.RemediationHeldCondition, isTrue, v1alpha2.ReasonNodesLost)).To(HavePrefix("2 of 3"))
	after(24 * time.Hour)
	s.Eventually(spared(s)).Should(ConsistOf(all))
	reportNode(s, "b", isTrue)
	expectHeldForOneTimeout()

	t.Log("Cluster API loses the cluster.")
	const probe = `{"status": {"conditions": [{"type": "RemoteConnectionProbe", "status": %q, "reason": "Probed", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`
	s.Patch(tenant.Cluster, fmt.Sprintf(probe, isFalse), "status")
	s.Eventually(spared(s)).Should(ConsistOf(all))
	s.Patch(tenant.Cluster, fmt.Sprintf(probe, isTrue), "status")
	expectHeldForOneTimeout()

	t.Log("The control plane sleeps.")
	s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	s.Eventually(spared(s)).Should(ConsistOf(all))
	s.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	expectHeldForOneTimeout()

	t.Log("The control plane alone is deleted.")
	s.Delete(tenant.Plane)
	testenv.AwaitGone(s, tenant.Plane)
	s.Eventually(spared(s)).Should(ConsistOf(all))
	s.Patch(testenv.Await(s, "a", &clusterv1.Machine{}), `{"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}}`)
	s.Eventually(spared(s)).Should(ConsistOf("b", "c"))
}
