//go:build e2e && linux

package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

var _ = Describe("A DataStore whose members cannot be scheduled", func() {
	It("starts once its placement is corrected", func(ctx context.Context) {
		needsLab()
		store := &hangarv1.DataStore{
			ObjectMeta: metav1.ObjectMeta{Name: "misplaced"},
			Spec:       hangarv1.DataStoreSpec{Managed: &hangarv1.ManagedEtcd{NodeSelector: map[string]string{"no": "where"}}},
		}
		Expect(admin.Create(ctx, store)).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, store) })
		status := func() hangarv1.DataStoreStatus {
			return get(ctx, admin, client.ObjectKeyFromObject(store), store).Status
		}
		Eventually(ctx, status).Should(HaveField("Conditions", ContainElement(HaveField("Reason", string(v1alpha2.ReasonPodUnschedulable)))))

		patch(ctx, admin, store, `{"spec": {"managed": {"nodeSelector": null}}}`)
		Eventually(ctx, status).Should(And(
			HaveField("ReadyMembers", BeEquivalentTo(3)),
			HaveField("Conditions", ContainElement(HaveField("Reason", string(v1alpha2.ReasonServing))))))
	})
})
