package conversion_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const frozenServices = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}]}
  validations: [{expression: "false", message: is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
`

// The tenant's real controllers roll the Deployments out, and the test plays its kubelet.
func TestKamajisCoreDNSPodsLeaveTheServiceBeforeTheyStop(t *testing.T) {
	s, ctx := env.NewSite(t), t.Context()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.Addons.CoreDNS = nil
	admin := tenant.Apply().Serve().Admin()
	podsWith := func(labels client.MatchingLabels) []corev1.Pod {
		var pods corev1.PodList
		s.Expect(admin.List(ctx, &pods, labels)).To(Succeed())
		return pods.Items
	}
	allPods := func() []corev1.Pod { return podsWith(client.MatchingLabels{"k8s-app": "kube-dns"}) }
	selectedPods := func() []corev1.Pod {
		tenant.Reconcile(1)
		return podsWith(testenv.InTenant(tenant, "kube-system", "kube-dns", &corev1.Service{}).Spec.Selector)
	}
	markAllReady := func() {
		for _, pod := range allPods() {
			ready := pod.DeepCopy()
			ready.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
			s.Expect(client.IgnoreNotFound(admin.Status().Patch(ctx, ready, client.StrategicMergeFrom(&pod)))).To(Succeed())
		}
	}
	kamajis := HaveField("Spec.Containers", ContainElement(HaveField("Image", "kamajis")))
	interim := HaveField("Name", HavePrefix("hangar-coredns-interim-"))
	hangars := Not(Or(kamajis, interim))

	dns := must(fixtures.Parse([]byte(kamajisAddons)))[1]
	s.Expect(admin.Apply(ctx, client.ApplyConfigurationFromUnstructured(dns), client.FieldOwner("kamaji"))).To(Succeed())
	s.Eventually(func() int32 {
		markAllReady()
		return testenv.InTenant(tenant, "kube-system", "coredns", &appsv1.Deployment{}).Status.AvailableReplicas
	}).Should(BeEquivalentTo(1))

	t.Log("Kamaji's pod serves alone until each kube-proxy has found the API again, and then until the interim pods are ready.")
	s.Patch(tenant.Plane, `{"spec": {"addons": {"coreDNS": {}}}}`)
	tenant.Reconcile(2)
	s.Expect(selectedPods()).To(ConsistOf(kamajis))
	s.Advance(3 * time.Minute)
	s.Eventually(selectedPods).Should(ConsistOf(kamajis, interim, interim))

	t.Log("It is not replaced while the Service cannot be changed.")
	freeze := must(fixtures.Parse([]byte(frozenServices)))
	for _, object := range freeze {
		s.Expect(admin.Create(ctx, object)).To(Succeed())
	}
	s.Eventually(func() error {
		return admin.Update(ctx, testenv.InTenant(tenant, "kube-system", "kube-dns", &corev1.Service{}), client.DryRunAll)
	}).Should(MatchError(ContainSubstring("is frozen")))
	markAllReady()
	s.Eventually(func() string {
		tenant.Reconcile(1)
		return fixtures.Describe(tenant.Current().Status.Conditions)
	}).Should(ContainSubstring("is frozen"))
	s.Expect(testenv.InTenant(tenant, "kube-system", "coredns", &appsv1.Deployment{}).Spec.Template).To(kamajis)

	t.Log("It has left the Service while it still runs.")
	s.Expect(admin.Delete(ctx, freeze[1])).To(Succeed())
	s.Eventually(selectedPods).Should(ConsistOf(interim, interim))
	s.Eventually(allPods).Should(ContainElements(kamajis, hangars))

	t.Log("The interim pods go once Hangar's own are ready.")
	s.Eventually(func() []corev1.Pod {
		markAllReady()
		return selectedPods()
	}).Should(ConsistOf(hangars, hangars))
}
