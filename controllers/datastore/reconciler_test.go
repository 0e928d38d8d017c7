package datastore_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestStoreWaitsForItsStorageClassAndTakesItsSettings(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{
		StorageClassName: s.Namespace, Size: new(resource.MustParse("5Gi")), Image: "mirror.example/etcd:v3.6.16", NodeSelector: map[string]string{"disk": "fast"},
	})
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DataStoreName = store.Name
	s.Expect(tenant.Apply().AwaitStall(v1alpha2.ReasonNoStorageClass)).To(ContainSubstring("spec.managed.storageClassName"))

	s.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Provisioner: "test.example/none"})
	tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonWaitingForDataStore)
	s.PassFillers(store.Name)
	first := testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
	members := first.Spec
	s.Expect(members.Replicas).To(HaveValue(BeEquivalentTo(3)))
	s.Expect(members.VolumeClaimTemplates[0].Spec.StorageClassName).To(HaveValue(Equal(s.Namespace)))
	s.Expect(members.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()).To(Equal("5Gi"))
	s.Expect(members.Template.Spec.NodeSelector).To(HaveKey("disk"))
	s.Expect(members.Template.Spec.Containers[0].Image).To(Equal("mirror.example/etcd:v3.6.16"))
	s.Expect(members.Template.Spec.Containers[0].Args).To(ContainElement("--quota-backend-bytes=2147483648"))

	s.Patch(store, `{"spec": {"managed": {"storageClassName": "test"}}}`)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonInvalidSpec)

	s.Patch(store, `{"spec": {"managed": {"storageClassName": null, "image": "registry.k8s.io/etcd:3.6.5-0"}}}`)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonDataStoreUnsafe)
	s.Patch(store, `{"spec": {"managed": {"image": "registry.k8s.io/etcd:3.5.33-0"}}}`)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonInvalidSpec)
	s.Expect(testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}).Generation).To(Equal(first.Generation))

	t.Log("The store's deletion waits for its tenant, which can go although it never reached the store.")
	s.Delete(store)
	s.Eventually(func() []metav1.Condition {
		s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
		return store.Status.Conditions
	}).Should(ContainElement(HaveField("Message", ContainSubstring(s.Namespace+"/demo"))))
	s.Delete(tenant.Cluster)
	s.Delete(tenant.Plane)
	s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key("demo"), tenant.Plane) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	s.Eventually(func() error { return s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

func TestStoreSaysWhenThereIsNoDefaultStorageClass(t *testing.T) {
	s := env.NewSite(t)
	const annotate = `{"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": `
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "test"}}
	s.Patch(class, annotate+`null}}}`)
	s.StartManager()
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonNoStorageClass)

	s.Patch(class, annotate+`"true"}}}`)
	testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
}

func TestStoreWithVolumesMakesNoNewKeys(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	testenv.InStorage(s, "data-"+store.Name+"-etcd-1", &corev1.PersistentVolumeClaim{})
	keys := testenv.InStorage(s, store.Name+"-etcd-keys", &corev1.Secret{})
	s.Expect(keys.OwnerReferences).To(BeEmpty())
	s.Delete(keys)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonKeysMissing)
}

func TestMembersMayStartANewClusterOnlyUntilTheFirstQuorum(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	s.Expect(string(testenv.InStorage(s, store.Name+"-etcd-keys", &corev1.Secret{}).Data["initial-cluster-state"])).To(Equal("new"))

	s.Draft("demo").Apply().Allocate(testenv.Address).Deployment()
	s.Expect(string(testenv.InStorage(s, "default-etcd-keys", &corev1.Secret{}).Data["initial-cluster-state"])).To(Equal("existing"))
}

func TestMissingStoreIsNamedAndNotMade(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DataStoreName = "elsewhere"
	s.Expect(tenant.Apply().Allocate(testenv.Address).AwaitStall(v1alpha2.ReasonDataStoreNotFound)).To(ContainSubstring("elsewhere"))
	s.Eventually(tenant.Endpoints).Should(HaveEach(plane.Endpoint{Host: testenv.Address, Port: 6443}))
}
