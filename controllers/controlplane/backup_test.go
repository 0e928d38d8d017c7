package controlplane_test

import (
	"bytes"
	"io"
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func restoreFrom(tenant *testenv.Tenant, source hangarv1.Location) {
	tenant.T.Helper()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Restore = &v1alpha2.Restore{Source: source} })
}

// alter stores a changed copy of a backup.
func alter(s *testenv.Site, original hangarv1.Location, name string, change func([]byte) []byte) hangarv1.Location {
	opened, url := testenv.OpenBucket(s, original)
	var content bytes.Buffer
	s.Expect(opened.Download(s.T.Context(), url.Path, func(from io.Reader) (err error) { _, err = content.ReadFrom(from); return err })).To(Succeed())
	url.Path += name
	s.Expect(opened.Upload(s.T.Context(), url.Path, func(to io.Writer) (err error) { _, err = to.Write(change(content.Bytes())); return err })).To(Succeed())
	original.URL = url.String()
	return original
}

func hasConfigMap(tenant *testenv.Tenant, name string) bool {
	err := tenant.Admin().Get(tenant.T.Context(), client.ObjectKeyFromObject(configMap(name)), &corev1.ConfigMap{})
	tenant.Expect(client.IgnoreNotFound(err)).To(Succeed())
	return err == nil
}

func TestLongRestoreOfOneTenant(t *testing.T) {
	s := env.NewSite(t, "--sidecar-image=example.com/hangar:1")
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	a, b := testenv.DraftOn(s, "a", store), testenv.DraftOn(s, "b", store)
	a.Plane.Spec.Addons.Talos = &v1alpha2.Talos{}
	a.Apply().Serve()
	b.Apply().Serve()
	s.Expect(a.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "before"}})).To(Succeed())
	must(admin.Put(t.Context(), dataPrefix(a)+"leased", "", clientv3.WithLease(must(admin.Grant(t.Context(), 600)).ID)))
	backup := testenv.BackUp(a, "first", destination)
	for _, tenant := range []*testenv.Tenant{a, b} {
		s.Expect(tenant.Admin().Create(t.Context(), configMap("after"))).To(Succeed())
	}
	informed := watchConfigMaps(a)
	neighbours := func() any {
		return must(admin.Get(t.Context(), dataPrefix(b)+"configmaps/default/", clientv3.WithPrefix())).Kvs
	}
	untouched := neighbours()

	t.Log("A backup that is cut off, altered or another cluster's changes nothing.")
	for cause, source := range map[string]hangarv1.Location{
		"cut off":         alter(s, backup, ".cut", func(content []byte) []byte { return content[:len(content)-1] }),
		"altered":         alter(s, backup, ".altered", func(content []byte) []byte { content[len(content)/2] ^= 1; return content }),
		"another cluster": testenv.BackUp(b, "foreign", destination),
	} {
		restoreFrom(a, source)
		s.Expect(a.AwaitStall(v1alpha2.ReasonBackupRefused)).To(ContainSubstring(cause))
		a.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
		s.Expect(a.Deployment().Generation).To(BeEquivalentTo(1))
		s.Expect(hasConfigMap(a, "after")).To(BeTrue())
	}

	t.Log("A restore in place takes A back, and its watchers with it.")
	restoreFrom(a, backup)
	a.AwaitReplicas(0)
	s.Patch(a.Plane.DeepCopy(), `{"spec": {"restore": null}}`) // it can be taken back while the pods stop
	a.AwaitReplicas(1)
	unrestored := a.Secret("a-hangar-keys").Data
	restoreFrom(a, backup)
	a.Ride()
	a.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(a.Admin().Create(t.Context(), configMap("later"))).To(Succeed())
	s.Eventually(informed).Should(And(ContainElement("default/later"), Not(ContainElement("default/after"))))
	lease := must(admin.Get(t.Context(), dataPrefix(a)+"leased")).Kvs[0].Lease
	s.Expect(must(admin.TimeToLive(t.Context(), clientv3.LeaseID(lease))).TTL).To(BeNumerically("~", 500, 110))
	s.Expect(neighbours()).To(Equal(untouched))
	s.Expect(b.Deployment().Generation).To(BeEquivalentTo(1))
	s.Expect(hasConfigMap(b, "after")).To(BeTrue())
	b.StopPod()

	t.Log("It acts once, even if the record is lost and the keys come back as they were before.")
	s.StopManager()
	testenv.Edit(s, a.Secret("a-hangar-keys"), func(secret *corev1.Secret) { secret.Data = unrestored })
	a.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations = nil })
	s.StartManager("--sidecar-image=example.com/hangar:1")
	a.Reconcile(2)
	a.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(hasConfigMap(a, "later")).To(BeTrue())

	t.Log("A clone on another driver has the keys and the data, and its deletion spares the original.")
	postgres := s.Database(&testenv.Server{}, hangarv1.DriverPostgreSQL)
	s.Create(postgres)
	for name, on := range map[string]*hangarv1.DataStore{"clone": store, "sql-clone": postgres} {
		clone := testenv.DraftOn(s, name, on)
		clone.Plane.Spec.Addons.Talos, clone.Plane.Spec.Restore = &v1alpha2.Talos{}, &v1alpha2.Restore{Source: backup}
		clone.Apply().Serve()
		s.Expect(clone.Secret(name + "-talos").Data).To(Equal(a.Secret("a-talos").Data))
		old := a.AdminConfig()
		old.Host = clone.AdminConfig().Host
		s.Expect(must(client.New(old, client.Options{})).Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "before"}, &corev1.Secret{})).To(Succeed())
		if on == postgres {
			own := testenv.BackUp(clone, "of-sql", destination)
			s.Expect(clone.Admin().Create(t.Context(), configMap("undone"))).To(Succeed())
			restoreFrom(clone, own)
			clone.Ride()
			s.Expect(hasConfigMap(clone, "undone")).To(BeFalse())
		}
		testenv.DeleteTenant(clone)
		s.Expect(hasConfigMap(a, "later")).To(BeTrue())
	}
}

func TestLongRestoreBringsBackWhatWasLost(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	lost := &testenv.Server{}
	store, _ := testenv.ExternalEtcd(s, lost)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}})).To(Succeed())
	backup := testenv.BackUp(tenant, "first", destination)

	t.Log("The keys are lost.")
	s.Delete(tenant.Secret("demo-hangar-keys"))
	s.Delete(tenant.Secret("demo-ca"))
	tenant.AwaitStall(v1alpha2.ReasonKeysMissing)
	restoreFrom(tenant, backup)
	tenant.Ride()
	testenv.InTenant(tenant, "default", "marker", &corev1.Secret{})

	t.Log("The store is lost, and another takes its place.")
	s.Expect(lost.Stop()).To(Succeed())
	s.Patch(store, `{"metadata": {"annotations": {"test.example/wake": "1"}}}`)
	tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonConnectionRefused)
	replacement, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	backup.URL += "#again"
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.DataStoreName, kcp.Spec.Restore.Source = replacement.Name, backup
	})
	s.Eventually(func() string { return fixtures.Describe(tenant.Current().Status.Conditions) }).Should(ContainSubstring("If that store is lost, delete it"))
	s.Expect(tenant.Current().Status.DataStoreName).To(Equal(store.Name), "one that is only down would lose its data unsaved")
	s.Delete(store)
	tenant.Ride()
	testenv.InTenant(tenant, "default", "marker", &corev1.Secret{})
	testenv.AwaitGone(s, store)
}
