package controlplane_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// retainedCopy is the copy of one of the site's Secrets, or nil.
func retainedCopy(s *testenv.Site, original string) func() map[string][]byte {
	return retainedCopyIn(s, hangarv1.StorageNamespace, original)
}

func retainedCopyIn(s *testenv.Site, namespace, original string) func() map[string][]byte {
	return func() map[string][]byte {
		var secrets corev1.SecretList
		s.Expect(s.Client.List(s.T.Context(), &secrets, client.InNamespace(namespace))).To(Succeed())
		for _, secret := range secrets.Items {
			if secret.Annotations[keyring.RetainedFrom] == s.Key(original).String() {
				return secret.Data
			}
		}
		return nil
	}
}

// inheritKeys gives a new cluster the Secrets that demo has left in that namespace, as the docs say to.
func inheritKeys(s *testenv.Site, namespace, heir string) {
	s.T.Helper()
	for _, suffix := range []string{"-ca", "-hangar-keys"} {
		data := retainedCopyIn(s, namespace, "demo"+suffix)()
		s.Expect(data).NotTo(BeNil())
		s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: heir + suffix}, Data: data})
	}
}

func TestRetainedKeysAreSavedFirstAndOutliveAFailedReopening(t *testing.T) {
	s := env.NewSite(t)
	server := &testenv.Server{}
	store, admin := testenv.ExternalEtcd(s, server)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	mark(tenant)
	prefix := dataPrefix(tenant)

	t.Log("Retain is set while the store refuses the tenant, together with a typo.")
	s.Patch(store, `{"spec": {"allowedNamespaces": ["other"]}}`)
	tenant.AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
	s.Patch(tenant.Plane, `{"spec": {"deletionPolicy": "Retain", "version": "v1.99.0"}}`)
	s.Eventually(retainedCopy(s, "demo-ca")).ShouldNot(BeNil())
	s.Eventually(retainedCopy(s, "demo-hangar-keys")).ShouldNot(BeNil())
	s.Delete(tenant.Secret("demo-hangar-keys"))
	testenv.DeleteTenant(tenant)

	reopen := func(name string) *testenv.Tenant {
		inheritKeys(s, hangarv1.StorageNamespace, name)
		return testenv.DraftOn(s, name, store).Apply()
	}
	t.Log("One attempt is not allowed in the store, and another claims the data but never serves.")
	refused := reopen("refused")
	refused.AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
	testenv.DeleteTenant(refused)
	s.Patch(store, `{"spec": {"allowedNamespaces": ["*"]}}`)
	unserved := reopen("unserved")
	unserved.Allocate(testenv.Address).Deployment()
	s.Patch(unserved.Cluster, `{"spec": {"clusterNetwork": {"services": {"cidrBlocks": ["10.100.0.0/16"]}}}}`)
	s.Expect(unserved.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("must be 10.96.0.0/16"))
	testenv.DeleteTenant(unserved)

	t.Log("A third finds another database under the store's name.")
	s.Expect(server.Restart(t.Context(), "mv data aside")).To(Succeed())
	s.Eventually(func() error { return etcd.EnableAuth(t.Context(), admin) }).Should(Succeed())
	testenv.Wake(s, store)
	misled := reopen("misled")
	misled.AwaitStall(v1alpha2.ReasonDataMissing)
	testenv.DeleteTenant(misled)
	s.Expect(server.Restart(t.Context(), "rm -r data && mv aside data")).To(Succeed())

	heir := reopen("heir").Serve()
	expectMarked(heir)
	heir.Reconcile(1)
	testenv.DeleteTenant(heir)
	s.Expect(countKeys(s, admin, prefix)).To(BeZero(), "one that has served erases it, as its policy says")
}

func TestRetainedKeysOutliveTheSecretsOfTheStoresNamespace(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DeletionPolicy = "Retain"
	tenant.Apply().Serve()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)
	s.StartManager()
	failed := s.FailedPasses()
	tenant.Reconcile(2)
	s.Expect(s.FailedPasses()).To(Equal(failed), "a copy is not taken for a control plane's Secret")
	mark(tenant)
	testenv.DeleteTenant(tenant)
	s.Expect(s.Client.DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(hangarv1.StorageNamespace), client.MatchingLabels{plane.OwnerLabel: "retained.keys"})).To(Succeed())
	s.Expect(retainedCopy(s, "demo-hangar-keys")()).To(BeNil())

	inheritKeys(s, testenv.ManagerNamespace, "heir")
	expectMarked(s.Draft("heir").Apply().Serve())
	s.Eventually(retainedCopyIn(s, testenv.ManagerNamespace, "demo-hangar-keys")).Should(BeNil(), "the heir's policy is Delete")
}

func TestRetainHoldsADeletionWhoseKeysWereNeverCopied(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)
	tenant.StopPod()
	s.StopManager()
	s.Patch(tenant.Plane, `{"spec": {"deletionPolicy": "Retain"}}`)
	keys := tenant.Secret("demo-hangar-keys")
	s.Delete(keys)
	s.Delete(tenant.Cluster)
	s.Delete(tenant.Plane)
	s.StartManager()
	tenant.AwaitCondition(clusterv1.DeletingCondition, isTrue, v1alpha2.ReasonKeysMissing)
	s.Create(testenv.AsRestored(keys))
	testenv.AwaitGone(s, tenant.Plane)
	s.Expect(retainedCopy(s, "demo-hangar-keys")()).To(HaveKeyWithValue("claim-key", keys.Data["claim-key"]))
}
