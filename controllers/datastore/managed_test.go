package datastore_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestStoreCertificatesRenewWithoutARestart(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	members := testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
	serving := func() string {
		return string(testenv.InStorage(s, store.Name+"-etcd-pki", &corev1.Secret{}).Data["server.crt"])
	}
	before := serving()
	s.Patch(store, `{"metadata": {"annotations": {"`+v1alpha2.RotateCertificatesAnnotation+`": "1"}}}`)
	s.Eventually(serving).ShouldNot(Equal(before))
	s.Eventually(func() *metav1.Time {
		s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
		return store.Status.CertificatesExpireAt
	}).ShouldNot(BeNil())
	s.Expect(testenv.InStorage(s, members.Name, &appsv1.StatefulSet{}).Generation).To(Equal(members.Generation))
}

func TestRestoredStoreWaitsForItsKeysAndVolumes(t *testing.T) {
	s := env.NewSite(t)
	s.Draft("demo").Apply().Allocate(testenv.Address).Deployment()
	served, keys := &hangarv1.DataStore{}, testenv.InStorage(s, "default-etcd-keys", &corev1.Secret{})
	s.Expect(s.Client.Get(t.Context(), client.ObjectKey{Name: hangarv1.DefaultDataStore}, served)).To(Succeed())

	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace, Annotations: served.Annotations}, Spec: served.Spec}
	s.Create(store)
	s.RemoveAtEnd(store)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonKeysMissing)
	keys.Name, keys.Labels[plane.OwnerLabel] = store.Name+"-etcd-keys", store.Name
	s.Create(testenv.AsRestored(keys))
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonDataMissing)

	for _, member := range []string{"0", "2"} {
		volume := testenv.InStorage(s, "default-etcd", &appsv1.StatefulSet{}).Spec.VolumeClaimTemplates[0]
		volume.Namespace, volume.Name, volume.Labels = hangarv1.StorageNamespace, "data-"+store.Name+"-etcd-"+member, keys.Labels
		s.Create(&volume)
	}
	testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
}
