package controlplane_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const (
	tenantQuota = 8 << 20
	refusedNew  = "so it takes no new objects"
)

// A filler writes ConfigMaps of half a MiB in one tenant.
type filler struct {
	*testenv.Tenant
	admin client.Client
}

func newFiller(s *testenv.Site, store *hangarv1.DataStore, apiServerArgs ...string) filler {
	testenv.Edit(s, store, func(store *hangarv1.DataStore) {
		store.Spec.TenantQuota = resource.NewQuantity(tenantQuota, resource.BinarySI)
	})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.APIServer.ExtraArgs = apiServerArgs
	tenant.Apply().Serve().AwaitCondition(v1alpha2.WithinQuotaCondition, isTrue, v1alpha2.ReasonWithinQuota)
	config := tenant.AdminConfig() // the super-administrator, as whom Hangar writes, is not refused
	config.Impersonate = rest.ImpersonationConfig{UserName: "someone", Groups: []string{"system:masters"}}
	return filler{tenant, must(client.New(config, client.Options{}))}
}

func ballast(name string) *corev1.ConfigMap {
	object := configMap(name)
	object.Labels = map[string]string{"ballast": ""}
	object.Data = map[string]string{"data": strings.Repeat("x", 512<<10), "at": time.Now().String()}
	return object
}

func (f filler) rewrite() error { return f.admin.Update(f.T.Context(), ballast("ballast-0")) }

func (f filler) tryToCreate() error {
	return f.admin.Create(f.T.Context(), configMap("another"), client.DryRunAll)
}

// awaitReason moves the manager's clock on until WithinQuota has that reason.
func (f filler) awaitReason(reason v1alpha2.Reason, meanwhile func()) {
	f.T.Helper()
	f.Eventually(func() string {
		meanwhile()
		f.Advance(30 * time.Second)
		f.Reconcile(1)
		return meta.FindStatusCondition(f.Current().Status.Conditions, v1alpha2.WithinQuotaCondition).Reason
	}).WithPolling(300*time.Millisecond).Should(BeEquivalentTo(reason), func() string { return fixtures.Describe(f.Current().Status.Conditions) })
}

// passQuota writes a little more than the quota, and checks that new objects are then refused.
func (f filler) passQuota() {
	f.T.Helper()
	for i := range 15 {
		f.Expect(f.admin.Create(f.T.Context(), ballast(fmt.Sprint("ballast-", i)))).To(Succeed())
	}
	f.Expect(f.rewrite()).To(Succeed())
	f.awaitReason(v1alpha2.ReasonOverQuota, func() {})
	f.Expect(f.Current().Status.Storage).To(And(HaveField("QuotaBytes", BeEquivalentTo(tenantQuota)), HaveField("UsedBytes", BeNumerically("~", 9<<20, 1<<20))))
	f.Eventually(f.tryToCreate).Should(MatchError(ContainSubstring(refusedNew)))
	f.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
}

// expectAStart has the API server start without one of its own roles, as a new version does.
func (f filler) expectAStart() {
	f.T.Helper()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "system:heapster"}}
	f.Expect(f.admin.Delete(f.T.Context(), role)).To(Succeed())
	f.RunPod()
	testenv.InTenant(f.Tenant, "", role.Name, role)
}

// expectReadOnly rewrites one object until the store refuses that, and checks that it still takes a Node and its Lease.
func (f filler) expectReadOnly() {
	f.T.Helper()
	f.awaitReason(v1alpha2.ReasonWritesRefused, func() { _ = f.rewrite() })
	f.Eventually(f.rewrite).Should(MatchError(ContainSubstring("so it takes no changes")))
	f.Expect(f.Admin().Update(f.T.Context(), ballast("ballast-0"))).NotTo(Succeed(), "the store refuses those whom the policy lets through")
	f.Expect(f.admin.Create(f.T.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}})).To(Succeed())
	f.Expect(f.admin.Create(f.T.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-node-lease", Name: "worker"}})).To(Succeed())
	f.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonWritesRefused)
}

func (f filler) deleteBallast() error {
	return f.admin.DeleteAllOf(f.T.Context(), &corev1.ConfigMap{}, client.InNamespace("default"), client.HasLabels{"ballast"})
}

func TestLongATenantOverItsQuotaIsToldThenStoppedThenReleased(t *testing.T) {
	s := env.NewSite(t)
	store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	tooSmall := client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"tenantQuota": 100}}`))
	s.Expect(s.Client.Patch(t.Context(), store.DeepCopy(), tooSmall)).To(MatchError(ContainSubstring("spec.tenantQuota")))
	f := newFiller(s, store)
	f.passQuota()
	f.expectAStart()
	f.expectReadOnly()
	s.Eventually(func() []string {
		testenv.Wake(s, store)
		return store.Status.OverQuota
	}).Should(ConsistOf(s.Namespace + "/demo"))

	t.Log("Hangar compacts by itself, and the tenant only deletes.")
	pass := func() { testenv.Wake(s, store) }
	f.awaitReason(v1alpha2.ReasonOverQuota, pass)
	s.Eventually(f.deleteBallast).Should(Succeed())
	f.awaitReason(v1alpha2.ReasonWithinQuota, pass)
	s.Eventually(f.tryToCreate).Should(Succeed())
	s.Expect(must(admin.Get(t.Context(), dataPrefix(f.Tenant)+"validatingadmissionpolicies/hangar-over-quota", clientv3.WithCountOnly())).Count).To(BeZero())
}

func TestLongSQLTenantsHaveAQuotaToo(t *testing.T) {
	for _, driver := range []hangarv1.Driver{hangarv1.DriverPostgreSQL, hangarv1.DriverMySQL} {
		t.Run(string(driver), func(t *testing.T) {
			s := env.NewSite(t)
			store := s.Database(&testenv.Server{}, driver)
			s.Create(store)
			f := newFiller(s, store, "--etcd-compaction-interval=15s")
			f.passQuota()
			if driver == hangarv1.DriverPostgreSQL {
				f.expectReadOnly()
			}
			s.Expect(f.deleteBallast()).To(Succeed())
			f.awaitReason(v1alpha2.ReasonWithinQuota, func() {})
			s.Eventually(f.tryToCreate).Should(Succeed())
			s.Expect(f.admin.Create(t.Context(), ballast("again"))).To(Succeed())
		})
	}
}

func TestLongARestoreIsAWayBack(t *testing.T) {
	for _, driver := range []hangarv1.Driver{hangarv1.DriverEtcd, hangarv1.DriverPostgreSQL} {
		t.Run(string(driver), func(t *testing.T) {
			s := env.NewSite(t)
			_, destination := s.ObjectStore()
			store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
			if driver != hangarv1.DriverEtcd {
				store = s.Database(&testenv.Server{}, driver)
				s.Create(store)
			}
			f := newFiller(s, store)
			mark(f.Tenant)
			backup := testenv.BackUp(f.Tenant, "small", destination)
			f.passQuota()
			f.expectReadOnly()

			restoreFrom(f.Tenant, backup)
			f.Ride()
			expectMarked(f.Tenant)
			f.awaitReason(v1alpha2.ReasonWithinQuota, func() { testenv.Wake(s, store) })
			s.Eventually(f.tryToCreate).Should(Succeed())
		})
	}
}
