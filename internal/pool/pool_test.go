package pool_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pool"
)

var (
	shared = &metav1.LabelSelector{MatchLabels: map[string]string{"pool": "shared"}}
	want   = pool.Want{Namespace: "team", Selector: shared}
)

func candidate(name string) pool.Candidate {
	return pool.Candidate{Store: hangarv1.DataStore{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: shared.MatchLabels},
		Spec:       hangarv1.DataStoreSpec{AllowedNamespaces: []string{"*"}},
		Status: hangarv1.DataStoreStatus{
			Quota: new(resource.MustParse("4Gi")), Conditions: []metav1.Condition{{Type: hangarv1.ReadyCondition, Status: metav1.ConditionTrue}},
		},
	}}
}

func TestOnlyTheDefaultStoreIsOpenWithoutSayingSo(t *testing.T) {
	g := NewWithT(t)
	g.Expect(pool.Allows(hangarv1.DefaultDataStore, hangarv1.DataStoreSpec{}, "team")).To(BeTrue())
	g.Expect(pool.Allows("other", hangarv1.DataStoreSpec{}, "team")).To(BeFalse())
	for entry, isAllowed := range map[string]bool{"team": true, "te*": true, "*": true, "tea": false, "team-*": false} {
		g.Expect(pool.Allows(hangarv1.DefaultDataStore, hangarv1.DataStoreSpec{AllowedNamespaces: []string{entry}}, "team")).To(Equal(isAllowed), entry)
	}
}

func TestAStoreThatDoesNotFitIsNamedWithItsCause(t *testing.T) {
	g := NewWithT(t)
	for cause, spoil := range map[string]func(*pool.Candidate){
		"has the labels":              func(c *pool.Candidate) { c.Store.Labels = nil },
		"a does not list":             func(c *pool.Candidate) { c.Store.Spec.AllowedNamespaces = nil },
		"a is unschedulable":          func(c *pool.Candidate) { c.Store.Spec.Unschedulable = true },
		"a has the 2 tenants":         func(c *pool.Candidate) { c.Store.Spec.MaxTenants, c.Tenants = 2, 2 },
		"a is not ready":              func(c *pool.Candidate) { c.Store.Status.Conditions = nil },
		"a has no room":               func(c *pool.Candidate) { c.Store.Status.Size = new(resource.MustParse("3Gi")) },
		"a is being deleted":          func(c *pool.Candidate) { c.Store.DeletionTimestamp = new(metav1.Now()) },
		hangarv1.DrainAnnotation:      func(c *pool.Candidate) { c.Store.Annotations = map[string]string{hangarv1.DrainAnnotation: ""} },
		"a is behind in its revision": func(c *pool.Candidate) { c.Obstacle = "is behind in its revision" },
	} {
		spoilt := candidate("a")
		spoil(&spoilt)
		_, err := pool.Choose([]pool.Candidate{spoilt}, want)
		g.Expect(err).To(And(HaveField("Reason", v1alpha2.ReasonNoDataStoreFits), HaveField("Message", ContainSubstring(cause))))
		g.Expect(pool.Choose([]pool.Candidate{spoilt, candidate("b")}, want)).To(Equal("b"), cause)
	}
}

func TestABurstSpreadsByRoom(t *testing.T) {
	g := NewWithT(t)
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		stores, index := make([]pool.Candidate, 2+random.IntN(4)), map[string]int{}
		for i := range stores {
			stores[i] = candidate(fmt.Sprint("store-", i))
			index[stores[i].Store.Name] = i
		}
		stores[0].Store.Status.Size = new(resource.MustParse("1.5Gi")) // half of what the tenants share
		for range random.IntN(200) {
			name, err := pool.Choose(stores, want)
			g.Expect(err).NotTo(HaveOccurred())
			stores[index[name]].Tenants++
		}
		g.Expect(stores[1:]).To(HaveEach(HaveField("Tenants", BeNumerically("~", stores[1].Tenants, 1))), "seed %d", seed)
		g.Expect(stores[0].Tenants).To(BeNumerically("~", stores[1].Tenants/2, 1), "seed %d", seed)
	}
}

func TestAStoreThatTellsNoCapacityHasTheRoomThatItsQuotasAssume(t *testing.T) {
	g := NewWithT(t)
	old := candidate("old")
	old.Store.Spec.Driver = hangarv1.DriverEtcd
	old.Store.Status.Quota = nil
	old.Store.Status.Size = new(resource.MustParse("1.6Gi"))
	g.Expect(pool.Choose([]pool.Candidate{old}, want)).Error().To(MatchError(ContainSubstring("old has no room")))

	bounded, database := old, old
	bounded.Store.Spec.TenantQuota = new(resource.MustParse("100Mi"))
	database.Store.Spec.Driver = hangarv1.DriverPostgreSQL
	g.Expect(pool.Choose([]pool.Candidate{bounded}, want)).To(Equal("old"))
	g.Expect(pool.Choose([]pool.Candidate{database}, want)).To(Equal("old"))
}
