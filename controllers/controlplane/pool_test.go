package controlplane_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// poolStore creates an etcd in the site's own pool, with those further settings.
func poolStore(s *testenv.Site, spec string) *hangarv1.DataStore {
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	s.Patch(store, `{"metadata": {"labels": {"pool": "`+s.Namespace+`"}}, "spec": `+spec+`}`)
	testenv.AwaitStoreCondition(s, store, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
	return store
}

func draftInPool(s *testenv.Site, name string) *testenv.Tenant {
	tenant := s.Draft(name)
	tenant.Plane.Spec.DataStoreSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"pool": s.Namespace}}
	return tenant
}

func claimedStore(tenant *testenv.Tenant) string {
	tenant.T.Helper()
	tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
	return tenant.Current().Status.DataStoreName
}

func TestABurstSpreadsOverThePoolAndTheRestWait(t *testing.T) {
	s := env.NewSite(t)
	one, two := poolStore(s, `{"maxTenants": 3}`), poolStore(s, `{"maxTenants": 3}`)
	closed := poolStore(s, `{"unschedulable": true}`)
	var tenants []*testenv.Tenant
	counts := map[string]int{}
	for _, burst := range []int{4, 2} {
		for range burst {
			tenants = append(tenants, draftInPool(s, fmt.Sprint("t", len(tenants))).Apply())
		}
		for _, tenant := range tenants[len(tenants)-burst:] {
			counts[claimedStore(tenant)]++
		}
		s.Expect(counts).To(Equal(map[string]int{one.Name: len(tenants) / 2, two.Name: len(tenants) / 2}))
	}

	late := draftInPool(s, "late").Apply()
	s.Expect(late.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonNoDataStoreFits)).
		To(And(ContainSubstring(one.Name+" has the 3 tenants"), ContainSubstring(closed.Name+" is unschedulable")))
	testenv.DraftOn(s, "named", one).Apply().AwaitStall(v1alpha2.ReasonDataStoreFull)
	s.Patch(closed, `{"spec": {"unschedulable": null}}`)
	s.Expect(claimedStore(late)).To(Equal(closed.Name))

	t.Log("A choice is made once.")
	first := claimedStore(tenants[0])
	s.StartManager()
	tenants[0].Reconcile(2)
	s.Expect(claimedStore(tenants[0])).To(Equal(first))

	t.Log("Keys that come back find their data, though no store takes a new tenant.")
	s.Patch(closed, `{"spec": {"unschedulable": true}}`)
	testenv.AwaitStoreCondition(s, closed, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "heir-hangar-keys"}, Data: tenants[0].Secret("t0-hangar-keys").Data})
	s.Delete(tenants[0].Plane)
	testenv.AwaitGone(s, tenants[0].Plane)
	s.Expect(claimedStore(draftInPool(s, "heir").Apply())).To(Equal(first))
}

func TestADrainMovesWhatASelectorPlacedAndNamesTheRest(t *testing.T) {
	s := env.NewSite(t)
	source := poolStore(s, "{}")
	tenant := draftInPool(s, "demo").Apply().Serve()
	mark(tenant)
	named := testenv.DraftOn(s, "named", source).Apply()
	claimedStore(named)

	s.Patch(source, `{"metadata": {"annotations": {"`+hangarv1.DrainAnnotation+`": "1"}}}`)
	s.Expect(testenv.AwaitStoreCondition(s, source, hangarv1.DrainedCondition, v1alpha2.ReasonTenantsStay)).To(And(ContainSubstring("/demo"), ContainSubstring("/named")))
	target := poolStore(s, "{}")
	testenv.Wake(s, source)
	tenant.Ride()
	awaitSettledOn(tenant, target)
	expectMarked(tenant)
	s.Expect(testenv.AwaitStoreCondition(s, source, hangarv1.DrainedCondition, v1alpha2.ReasonTenantsStay)).To(HaveSuffix(": " + s.Namespace + "/named."))

	testenv.DeleteTenant(named)
	testenv.Wake(s, source)
	testenv.AwaitStoreCondition(s, source, hangarv1.DrainedCondition, v1alpha2.ReasonDrained)
	s.Patch(source, `{"metadata": {"annotations": {"`+hangarv1.DrainAnnotation+`": null}}}`)
	tenant.Reconcile(2)
	awaitSettledOn(tenant, target)
}

func TestAStoreThatListsNoNamespaceKeepsItsTenantsAndTakesNoOther(t *testing.T) {
	s := env.NewSite(t)
	store := poolStore(s, "{}")
	present := testenv.DraftOn(s, "present", store).Apply()
	claimedStore(present)
	s.Patch(store, `{"spec": {"allowedNamespaces": null}}`)
	testenv.AwaitStoreCondition(s, store, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
	testenv.DraftOn(s, "stranger", store).Apply().AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
	present.Reconcile(2)
	s.Expect(claimedStore(present)).To(Equal(store.Name))
}
