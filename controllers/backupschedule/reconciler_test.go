package backupschedule_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestScheduledBackups(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@daily", Keep: 2, Destination: destination}
	secret := testenv.Await(s, destination.SecretName, &corev1.Secret{})
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}}`)
	tenant.Apply().Serve()
	s.Expect(tenant.AwaitCondition(v1alpha2.BackedUpCondition, isFalse, v1alpha2.ReasonDestinationFails)).To(And(ContainSubstring("403"), Not(ContainSubstring("wrong-secret"))))
	s.Patch(secret, `{"stringData": {"AWS_SECRET_ACCESS_KEY": "`+testenv.S3Secret+`"}}`)
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isTrue, v1alpha2.ReasonComplete)
	manual := testenv.BackUp(tenant, "manual", destination)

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
	opened, folder := testenv.OpenBucket(s, destination)
	s.Expect(opened.List(t.Context(), folder.Path)).To(ConsistOf(append(complete(), must(bucket.Parse(manual.URL)).Path)))

	t.Log("The manager's own profiles open no destination.")
	s.Patch(tenant.Plane, `{"spec": {"backup": {"destination": {"url": "s3://bucket?profile=default"}}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.backup.destination.url"))
}

func lastBackupOf(tenant *testenv.Tenant) v1alpha2.LastBackup {
	tenant.T.Helper()
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isTrue, v1alpha2.ReasonComplete)
	return *tenant.Current().Status.LastBackup
}

func TestAClusterThatIsMadeAgainHasBackupsOfItsOwn(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	serve := func() *testenv.Tenant {
		tenant := testenv.DraftOn(s, "demo", store)
		tenant.Infra = nil
		tenant.Cluster.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{}
		tenant.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@yearly", Keep: 1, Destination: destination}
		return tenant.Apply().Serve()
	}
	first := serve()
	old := lastBackupOf(first)
	testenv.DeleteTenant(first)
	// There is no garbage collector.
	for _, kind := range []client.Object{&corev1.Secret{}, &appsv1.Deployment{}} {
		s.Expect(s.Client.DeleteAllOf(t.Context(), kind, client.InNamespace(s.Namespace), client.HasLabels{plane.OwnerLabel})).To(Succeed())
	}

	own := lastBackupOf(serve())
	s.Expect(own.Name).NotTo(Equal(old.Name))
	s.Expect(own.URL).NotTo(Equal(old.URL))
	s.Expect(testenv.Await(s, old.Name, &hangarv1.Backup{}).Status.URL).To(Equal(old.URL), "the old cluster's Backup is no surplus of the new one's")
}

func TestAStoreBacksUpEachTenantThatHasNoSchedule(t *testing.T) {
	s := env.NewSite(t)
	objects, _ := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isFalse, v1alpha2.ReasonNoSchedule)

	destination, secret := objects.Destination(hangarv1.StorageNamespace)
	secret.Name, destination.SecretName, destination.EncryptionSecretName = s.Namespace, s.Namespace, s.Namespace
	s.Create(secret)
	testenv.Edit(s, store, func(store *hangarv1.DataStore) {
		store.Spec.Backup = &hangarv1.TenantBackups{Schedule: "0 0 30 2 *", Destination: destination}
	})
	s.Expect(testenv.AwaitStoreStall(s, store, v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.backup.schedule"))
	s.Patch(store, `{"spec": {"backup": {"schedule": "@daily"}}}`)
	last := lastBackupOf(tenant)

	t.Log("The tenant cannot reach another namespace's file with the store's Secrets.")
	taken := testenv.Await(s, last.Name, &hangarv1.Backup{})
	forged := strings.Replace(taken.Annotations[hangarv1.FileAnnotation], "/"+s.Namespace+"/", "/"+s.Namespace+"/../other/", 1)
	s.Create(&hangarv1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "forged", Annotations: map[string]string{hangarv1.FileAnnotation: forged}}, Spec: taken.Spec})
	s.Patch(tenant.Plane, `{"spec": {"restore": {"backupName": "forged"}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonBackupRefused)).To(ContainSubstring("for this namespace"))

	t.Log("It can restore its own.")
	s.Patch(tenant.Plane, `{"spec": {"restore": {"backupName": "`+last.Name+`"}}}`)
	tenant.Ride()
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)).To(And(ContainSubstring(last.URL), ContainSubstring("To undo")))
}
