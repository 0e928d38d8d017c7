package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

func TestLeadershipIsHandedOver(t *testing.T) {
	flags := []string{"--leader-elect", "--leader-elect-namespace=hangar-system"}
	first := env.NewSite(t, flags...)
	tenant := first.Draft("demo").Apply().Serve()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	second := first.Twin()
	second.StartManager(flags...)
	holders := func() (holders []string) {
		var leases coordinationv1.LeaseList
		first.Expect(first.Client.List(t.Context(), &leases, client.InNamespace("hangar-system"))).To(Succeed())
		for _, lease := range leases.Items {
			if holder := *lease.Spec.HolderIdentity; holder != "" {
				holders = append(holders, holder)
			}
		}
		return holders
	}
	leader := holders()
	first.Expect(leader).To(HaveLen(1))
	first.Patch(tenant.Plane, `{"spec": {"deployment": {"additionalMetadata": {"labels": {"a": "b"}}}}}`)
	first.Eventually(func() map[string]string { return tenant.Deployment().Labels }).Should(HaveKey("a"))
	tenant.Reconcile(2)
	first.Expect(second.TakeWrites()).To(BeEmpty())

	first.StopManager()
	first.Expect(holders()).NotTo(Equal(leader), "the lease is given up, and not left to run out")
	first.Expect(tenant.Admin().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "meanwhile"}})).To(Succeed())
	tenant.Reconcile(2)
	first.Expect(second.TakeWrites()).To(BeEmpty(), "the new leader finds nothing to change")
	first.Patch(tenant.Plane, `{"spec": {"replicas": 2}}`)
	tenant.AwaitReplicas(2)
	first.Expect(second.TakeWrites()).To(ContainElement(ContainSubstring("/deployments/demo")))
}
