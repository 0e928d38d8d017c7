package pool_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pool"
)

// drainOf is that of the store "old", beside the store "new". Its tenants are placed by a selector, and serve.
func drainOf(names ...string) *pool.Drain {
	drain := &pool.Drain{Store: "old", Value: "1", Tenants: map[string]*v1alpha2.KamajiControlPlane{}, Candidates: []pool.Candidate{candidate("new")}}
	for _, name := range names {
		kcp := &v1alpha2.KamajiControlPlane{}
		kcp.Spec.DataStoreSelector = shared
		kcp.Status.DataStoreName, kcp.Status.Ready = drain.Store, true
		drain.Tenants[name] = kcp
	}
	return drain
}

func advance(drain *pool.Drain) v1alpha2.Reason {
	next, verdict := drain.Advance()
	if next.Moving != drain.Was.Moving {
		drain.Mover = drain.Tenants[next.Moving]
	}
	drain.Was = next
	return verdict.Reason
}

func TestTheNextTenantMovesOnlyOnceTheLastServesAgain(t *testing.T) {
	g, drain := NewWithT(t), drainOf("a", "b")
	for _, name := range []string{"a", "b"} {
		status := &drain.Tenants[name].Status
		for _, step := range []func(){
			func() {},
			func() {
				status.Storage.Transfer, status.Ready = &v1alpha2.TransferStatus{DataStoreName: "new", Phase: v1alpha2.TransferCopying}, false
			},
			func() { status.Storage.Transfer, status.DataStoreName = nil, "new" },
			func() { delete(drain.Tenants, name) },
		} {
			step()
			g.Expect(advance(drain)).To(Equal(v1alpha2.ReasonDraining))
			g.Expect(drain.Was).To(And(HaveField("Moving", name), HaveField("To", "new")))
		}
		status.Ready = true
	}
	g.Expect(advance(drain)).To(Equal(v1alpha2.ReasonDrained))
}

func TestTenantsThatStayAreNamedWithTheirCause(t *testing.T) {
	g, drain := NewWithT(t), drainOf("named", "paused", "down", "unmatched")
	drain.Tenants["retained"] = nil
	drain.Tenants["named"].Spec.DataStoreSelector = nil
	drain.Tenants["paused"].Status.Conditions = []metav1.Condition{{Type: clusterv1.PausedCondition, Status: metav1.ConditionTrue}}
	drain.Tenants["down"].Status.Ready = false
	drain.Tenants["unmatched"].Spec.DataStoreSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"pool": "other"}}
	g.Expect(advance(drain)).To(Equal(v1alpha2.ReasonTenantsStay))
	for name, cause := range map[string]string{"retained": "retained", "named": "dataStoreSelector", "paused": "paused", "down": "not available", "unmatched": "labels"} {
		g.Expect(drain.Was.Staying).To(ContainElement(And(HaveField("Name", name), HaveField("Why", ContainSubstring(cause)))))
	}
}

func TestAFailedMoveIsPassedOverUntilTheDrainIsAskedForAgain(t *testing.T) {
	g, drain := NewWithT(t), drainOf("a", "b")
	advance(drain)
	failed := &drain.Tenants["a"].Status
	failed.Storage.Transfer = &v1alpha2.TransferStatus{DataStoreName: "new", Phase: v1alpha2.TransferFailed}
	failed.Conditions = []metav1.Condition{{Type: v1alpha2.StalledCondition, Status: metav1.ConditionTrue, Message: "It filled up."}}
	advance(drain)
	g.Expect(drain.Was.Moving).To(Equal("b"))

	failed.Storage.Transfer, failed.Conditions = nil, nil
	drain.Tenants["b"].Status.DataStoreName = "new"
	delete(drain.Tenants, "b")
	g.Expect(advance(drain)).To(Equal(v1alpha2.ReasonTenantsStay))
	g.Expect(drain.Was.Staying).To(ConsistOf(HaveField("Why", ContainSubstring("It filled up."))))

	drain.Value = "2"
	advance(drain)
	g.Expect(drain.Was.Moving).To(Equal("a"))
}
