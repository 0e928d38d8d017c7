package controlplane_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func putMebibytes(s *testenv.Site, admin *clientv3.Client, prefix string, count int) {
	const valuesPerMebibyte = 16 // larger ones would leave holes in etcd's file, which its quota counts
	for i := range count * valuesPerMebibyte {
		must(admin.Put(s.T.Context(), fmt.Sprint(prefix, i), strings.Repeat("x", 1<<20/valuesPerMebibyte)))
	}
}

func etcdOfMebibytes(s *testenv.Site, quota int) (*hangarv1.DataStore, *clientv3.Client) {
	return testenv.ExternalEtcd(s, &testenv.Server{Flags: []string{fmt.Sprint("--quota-backend-bytes=", quota<<20)}})
}

func TestLongARestoreWhoseRoomIsTakenMeanwhileErasesNothing(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, admin := etcdOfMebibytes(s, 48)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	putMebibytes(s, admin, dataPrefix(tenant)+"ballast/", 10)
	backup := testenv.BackUp(tenant, "first", destination)
	mark(tenant)

	restoreFrom(tenant, backup)
	tenant.AwaitReplicas(0)
	putMebibytes(s, admin, "/neighbour/", 25)
	tenant.Ride()
	expectMarked(tenant)
	tenant.AwaitStall(v1alpha2.ReasonDoesNotFit)
	var backups hangarv1.BackupList
	s.Expect(s.Client.List(t.Context(), &backups, client.InNamespace(s.Namespace))).To(Succeed())
	s.Expect(backups.Items).To(HaveLen(1), "the API does not stay down for a safety backup that is of no use")
}

func TestLongAMigrationThatOverfillsItsTargetIsErasedThere(t *testing.T) {
	s := env.NewSite(t)
	source, sourceAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	target, targetAdmin := etcdOfMebibytes(s, 8)
	tenant := testenv.DraftOn(s, "demo", source).Apply().Serve()
	mark(tenant)

	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
	tenant.AwaitReplicas(0)
	putMebibytes(s, sourceAdmin, dataPrefix(tenant)+"ballast/", 48)
	tenant.Ride()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonMigrationFailed)).To(ContainSubstring("filled up"))
	s.Expect(countKeys(s, targetAdmin, dataPrefix(tenant))).To(BeZero())
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	expectMarked(tenant)

	t.Log("Once its size is known, a migration that is too large does not begin.")
	s.Eventually(func() int64 { return tenant.Current().Status.Storage.UsedBytes }).Should(BeNumerically(">", 40<<20))
	bounded, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	s.Patch(bounded, `{"spec": {"tenantQuota": "16Mi"}}`)
	generation := tenant.Deployment().Generation
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+bounded.Name+`"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonDoesNotFit)).To(ContainSubstring("tenantQuota"))
	s.Expect(tenant.Deployment().Generation).To(Equal(generation))
}

func TestAValueThatEtcdWouldRefuseStopsAMigrationBeforeThePods(t *testing.T) {
	s := env.NewSite(t)
	postgres := s.Database(&testenv.Server{}, hangarv1.DriverPostgreSQL)
	s.Create(postgres)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", postgres).Apply().Serve()
	large := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "large"}}
	large.Template.Spec.Containers = []corev1.Container{{Name: "a", Image: "a", Args: []string{strings.Repeat("x", 1700<<10)}}}
	s.Expect(tenant.Admin().Create(t.Context(), large)).To(Succeed())
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonDoesNotFit)).To(ContainSubstring("podtemplates/default/large"))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	s.Expect(tenant.Admin().Delete(t.Context(), large)).To(Succeed())
	tenant.Reconcile(1)
	tenant.Ride()
	awaitSettledOn(tenant, target)
}
