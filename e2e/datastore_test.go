//go:build e2e && linux

package e2e_test

import (
	"context"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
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

	It("does not take the manager's room", func(ctx context.Context) {
		needsLab()
		// A member would fit only if it preempted the manager too, which asks for 100m.
		room := list(ctx, admin, &corev1.NodeList{}).Items[0].Status.Allocatable.Cpu().MilliValue()
		for _, pod := range slices.Concat(list(ctx, admin, &corev1.PodList{}, client.InNamespace("kube-system")).Items, membersOf(ctx, hangarv1.DefaultDataStore)) {
			for _, container := range pod.Spec.Containers {
				room -= container.Resources.Requests.Cpu().MilliValue()
			}
		}
		managers := func() []corev1.Pod {
			return list(ctx, admin, &corev1.PodList{}, client.InNamespace("hangar-system")).Items
		}
		manager := managers()[0]
		requests := corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(room-50, resource.DecimalSI)}
		managedStore(ctx, "greedy", hangarv1.ManagedEtcd{Resources: corev1.ResourceRequirements{Requests: requests}})

		awaitStore(ctx, "greedy", hangarv1.ReadyCondition, v1alpha2.ReasonPodUnschedulable)
		Consistently(ctx, managers).WithTimeout(5 * time.Second).Should(ContainElement(And(HaveField("UID", manager.UID), Satisfy(kube.IsReady))))
	})
})
