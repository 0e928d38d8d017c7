package gate_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestAControlPlaneThatHasLostItsStatusIsDownIfItHasServed(t *testing.T) {
	g := NewWithT(t)
	for _, hasServed := range []bool{true, false} {
		g.Expect(gate.IsDown(&clusterv1.Cluster{}, &v1alpha2.KamajiControlPlane{}, plane.Record{Served: hasServed})).To(Equal(hasServed))
	}
}

func TestAClusterOverItsQuotaCountsAsDown(t *testing.T) {
	for isWithin, isDown := range map[metav1.ConditionStatus]bool{metav1.ConditionTrue: false, metav1.ConditionUnknown: false, metav1.ConditionFalse: true} {
		kcp := &v1alpha2.KamajiControlPlane{}
		kcp.Status.Initialized = true
		kcp.Status.Conditions = []metav1.Condition{{Type: clusterv1.AvailableCondition, Status: metav1.ConditionTrue}, {Type: v1alpha2.WithinQuotaCondition, Status: isWithin}}
		NewWithT(t).Expect(gate.IsDown(&clusterv1.Cluster{}, kcp, plane.Record{})).To(Equal(isDown), "WithinQuota is %s", isWithin)
	}
}

func TestAClusterWhoseNodeProxyDoesNotGetThroughCountsAsDown(t *testing.T) {
	for reason, isDown := range map[v1alpha2.Reason]bool{v1alpha2.ReasonNodeProxyNotReady: true, v1alpha2.ReasonNoWorkers: false, v1alpha2.ReasonAdvertiseAddressNeeded: false} {
		kcp := &v1alpha2.KamajiControlPlane{}
		kcp.Status.Initialized = true
		kcp.Status.Conditions = []metav1.Condition{
			{Type: clusterv1.AvailableCondition, Status: metav1.ConditionTrue},
			{Type: v1alpha2.ReachableFromPodsCondition, Status: metav1.ConditionFalse, Reason: string(reason)},
		}
		NewWithT(t).Expect(gate.IsDown(&clusterv1.Cluster{}, kcp, plane.Record{})).To(Equal(isDown), string(reason))
	}
}
