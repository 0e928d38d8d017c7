package controlplane_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestDeletionErasesDataOnlyAtTheEndOfTheCluster(t *testing.T) {
	for name, tt := range map[string]struct {
		before func(*testenv.Tenant)
		erased bool
	}{
		"the Cluster is being deleted": {erased: true, before: func(tenant *testenv.Tenant) {
			tenant.Patch(tenant.Cluster, `{"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}}`)
			tenant.Delete(tenant.Cluster)
		}},
		"the Cluster and the keys have gone": {erased: true, before: func(tenant *testenv.Tenant) {
			tenant.StopManager()
			tenant.Delete(tenant.Cluster)
			tenant.Delete(tenant.Secret("demo-hangar-keys"))
			tenant.StartManager()
		}},
		"the namespace is being deleted": {erased: true, before: func(tenant *testenv.Tenant) {
			tenant.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant.Namespace}})
		}},
		"only the control plane is deleted": {before: func(*testenv.Tenant) {}},
		"the cluster is being moved": {before: func(tenant *testenv.Tenant) {
			tenant.Patch(tenant.Plane, `{"metadata": {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}}`)
			tenant.Delete(tenant.Cluster)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := env.NewSite(t)
			tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
			tenant.Deployment()
			store, prefix := s.ServeStore(), dataPrefix(tenant)
			_, err := store.Put(t.Context(), prefix+"marker", "")
			s.Expect(err).NotTo(HaveOccurred())

			tt.before(tenant)
			s.Delete(tenant.Plane)
			s.Eventually(func() error {
				return s.Client.Get(t.Context(), s.Key("demo"), &v1alpha2.KamajiControlPlane{})
			}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))

			keys, err := store.Get(t.Context(), prefix, clientv3.WithPrefix())
			s.Expect(err).NotTo(HaveOccurred())
			hasUser := strings.Contains(strings.Join(must(store.UserList(t.Context())).Users, " "), strings.Trim(prefix, "/"))
			s.Expect(keys.Count == 0).To(Equal(tt.erased), "the data")
			s.Expect(!hasUser).To(Equal(tt.erased), "the user")
		})
	}
}

func TestDataThatWasKeptComesBackWithItsControlPlaneOrGoesWithItsCluster(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	manifest := tenant.Plane.DeepCopy()
	tenant.Apply().Allocate(testenv.Address).Deployment()
	store, prefix := s.ServeStore(), dataPrefix(tenant)
	_, err := store.Put(t.Context(), prefix+"marker", "")
	s.Expect(err).NotTo(HaveOccurred())
	read := func(key string) string {
		reply, err := store.Get(t.Context(), key)
		s.Expect(err).NotTo(HaveOccurred())
		return fmt.Sprint(reply.Kvs)
	}
	claim := func() string { return read("hangar/claims/" + strings.Trim(prefix, "/")) }

	s.Delete(tenant.Plane)
	s.Eventually(claim).Should(ContainSubstring("heir"))
	tenant.Own(manifest)
	s.Eventually(func() error { return s.Client.Create(t.Context(), manifest) }).Should(Succeed())
	s.Eventually(claim).Should(And(ContainSubstring(string(manifest.UID)), Not(ContainSubstring("heir"))))
	s.Expect(read(prefix + "marker")).To(ContainSubstring("marker"))

	s.Delete(manifest)
	s.Eventually(claim).Should(ContainSubstring("heir"))
	s.Delete(tenant.Cluster)
	s.Eventually(claim).Should(Equal("[]"))
	s.Expect(read(prefix + "marker")).To(Equal("[]"))
}
