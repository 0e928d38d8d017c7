package controllers_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func awaitBackup(s *testenv.Site, name string, reason v1alpha2.Reason) *hangarv1.Backup {
	s.T.Helper()
	backup := &hangarv1.Backup{}
	s.Eventually(func() string { return fixtures.Describe(testenv.Await(s, name, backup).Status.Conditions) }).Should(MatchRegexp(`Complete=\w+ %s:`, reason))
	return backup
}

// backUp returns the location of a new backup.
func backUp(tenant *testenv.Tenant, name string, to hangarv1.Location) hangarv1.Location {
	tenant.T.Helper()
	tenant.Create(&hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Namespace, Name: name},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: tenant.Plane.Name, Destination: &to},
	})
	status := awaitBackup(tenant.Site, name, v1alpha2.ReasonComplete).Status
	tenant.Expect(status.Keys).To(And(BeNumerically(">", 100), Equal(status.TotalKeys)))
	to.URL = status.URL
	return to
}

func restoreFrom(tenant *testenv.Tenant, source hangarv1.Location) {
	tenant.T.Helper()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Restore = &v1alpha2.Restore{Source: source} })
}

func openBucket(s *testenv.Site, at hangarv1.Location) (*bucket.Bucket, bucket.URL) {
	url := must(bucket.Parse(at.URL))
	opened := must(bucket.Open(s.T.Context(), s.Network, url, testenv.Await(s, at.SecretName, &corev1.Secret{}).Data))
	s.T.Cleanup(opened.Close)
	return opened, url
}

// alter stores a changed copy of a backup.
func alter(s *testenv.Site, original hangarv1.Location, name string, change func([]byte) []byte) hangarv1.Location {
	opened, url := openBucket(s, original)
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

func TestRestoreOfOneTenant(t *testing.T) {
	s := env.NewSite(t, "--sidecar-image=example.com/hangar:1")
	_, destination := s.ObjectStore()
	store, admin := externalEtcd(s, &testenv.Server{})
	a, b := draftOn(s, "a", store), draftOn(s, "b", store)
	a.Plane.Spec.Addons.Talos = &v1alpha2.Talos{}
	a.Apply().Serve()
	b.Apply().Serve()
	s.Expect(a.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "before"}})).To(Succeed())
	must(admin.Put(t.Context(), dataPrefix(a)+"leased", "", clientv3.WithLease(must(admin.Grant(t.Context(), 600)).ID)))
	backup := backUp(a, "first", destination)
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
		"another cluster": backUp(b, "foreign", destination),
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
		clone := draftOn(s, name, on)
		clone.Plane.Spec.Addons.Talos, clone.Plane.Spec.Restore = &v1alpha2.Talos{}, &v1alpha2.Restore{Source: backup}
		clone.Apply().Serve()
		s.Expect(clone.Secret(name + "-talos").Data).To(Equal(a.Secret("a-talos").Data))
		old := a.AdminConfig()
		old.Host = clone.AdminConfig().Host
		s.Expect(must(client.New(old, client.Options{})).Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "before"}, &corev1.Secret{})).To(Succeed())
		if on == postgres {
			own := backUp(clone, "of-sql", destination)
			s.Expect(clone.Admin().Create(t.Context(), configMap("undone"))).To(Succeed())
			restoreFrom(clone, own)
			clone.Ride()
			s.Expect(hasConfigMap(clone, "undone")).To(BeFalse())
		}
		deleteTenant(clone)
		s.Expect(hasConfigMap(a, "later")).To(BeTrue())
	}
}

func TestLongRestoreBringsBackWhatWasLost(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	lost := &testenv.Server{}
	store, _ := externalEtcd(s, lost)
	tenant := draftOn(s, "demo", store).Apply().Serve()
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}})).To(Succeed())
	backup := backUp(tenant, "first", destination)

	t.Log("The keys are lost.")
	s.Delete(tenant.Secret("demo-hangar-keys"))
	s.Delete(tenant.Secret("demo-ca"))
	tenant.AwaitStall(v1alpha2.ReasonKeysMissing)
	restoreFrom(tenant, backup)
	tenant.Ride()
	inTenant(tenant, "default", "marker", &corev1.Secret{})

	t.Log("The store is lost, and another takes its place.")
	s.Expect(lost.Stop()).To(Succeed())
	s.Patch(store, `{"metadata": {"annotations": {"test.example/wake": "1"}}}`)
	tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonConnectionRefused)
	replacement, _ := externalEtcd(s, &testenv.Server{})
	backup.URL += "#again"
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.DataStoreName, kcp.Spec.Restore.Source = replacement.Name, backup
	})
	tenant.Ride()
	inTenant(tenant, "default", "marker", &corev1.Secret{})
	s.Eventually(func() string { return fixtures.Describe(tenant.Current().Status.Conditions) }).Should(ContainSubstring("If that store is lost, delete it"))
	s.Delete(store)
	awaitGone(s, store)
}

func TestScheduledBackups(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := externalEtcd(s, &testenv.Server{})
	tenant := draftOn(s, "demo", store)
	tenant.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@daily", Keep: 2, Destination: destination}
	secret := testenv.Await(s, destination.SecretName, &corev1.Secret{})
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}}`)
	tenant.Apply().Serve()
	s.Expect(tenant.AwaitCondition(v1alpha2.BackedUpCondition, isFalse, v1alpha2.ReasonDestinationFails)).To(And(ContainSubstring("403"), Not(ContainSubstring("wrong-secret"))))
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "`+testenv.S3Secret+`"}}`)
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isTrue, v1alpha2.ReasonComplete)
	manual := backUp(tenant, "manual", destination)

	complete := func() (paths []string) {
		var all hangarv1.BackupList
		s.Expect(s.Client.List(t.Context(), &all, client.InNamespace(s.Namespace), client.HasLabels{hangarv1.ScheduledLabel})).To(Succeed())
		for _, one := range all.Items {
			if meta.IsStatusConditionTrue(one.Status.Conditions, hangarv1.CompleteCondition) {
				paths = append(paths, must(bucket.Parse(one.Status.URL)).Path)
			}
		}
		return paths
	}
	for range 3 {
		before := complete()
		s.Advance(24 * time.Hour)
		tenant.Reconcile(1)
		s.Eventually(complete).Should(ContainElement(Not(BeElementOf(before))))
	}
	s.Eventually(complete).Should(HaveLen(2))
	opened, folder := openBucket(s, destination)
	s.Expect(opened.List(t.Context(), folder.Path)).To(ConsistOf(append(complete(), must(bucket.Parse(manual.URL)).Path)))

	t.Log("The manager's own files are no destination.")
	s.Patch(tenant.Plane, `{"spec": {"backup": {"destination": {"url": "file:///tmp"}}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.backup.destination.url"))
}
