package testenv

import (
	"fmt"
	"io"
	"time"

	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// RootOf returns an administrator's client of an etcd.
func RootOf(s *Site, server *Server) *clientv3.Client {
	s.T.Helper()
	root, err := pki.Leaf{Issuer: server.CA, User: etcd.RootUser}.Issue(time.Now())
	s.Expect(err).NotTo(gomega.HaveOccurred())
	admin, err := etcd.Dial(s.Network, []string{server.Address.URL()}, pki.Credential{CA: server.CA.Bundle(), Client: root})
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.T.Cleanup(func() { _ = admin.Close() })
	return admin
}

// ExternalEtcd creates a DataStore for an etcd that is ready for tenants.
func ExternalEtcd(s *Site, server *Server) (*hangarv1.DataStore, *clientv3.Client) {
	s.T.Helper()
	store := s.Database(server, hangarv1.DriverEtcd)
	admin := RootOf(s, server)
	s.Expect(etcd.EnableAuth(s.T.Context(), admin)).To(gomega.Succeed())
	s.Create(store)
	return store, admin
}

// DraftOn is Draft for a tenant of that store.
func DraftOn(s *Site, name string, store *hangarv1.DataStore) *Tenant {
	tenant := s.Draft(name)
	tenant.Plane.Spec.DataStoreName = store.Name
	return tenant
}

// DeleteTenant deletes the Cluster and the control plane, and waits until that has gone.
func DeleteTenant(tenant *Tenant) {
	tenant.T.Helper()
	tenant.StopPod()
	tenant.Delete(tenant.Cluster)
	tenant.Delete(tenant.Plane)
	AwaitGone(tenant.Site, tenant.Plane)
}

// AwaitGone waits until the object no longer exists.
func AwaitGone(s *Site, object client.Object) {
	s.T.Helper()
	s.Eventually(func() error {
		return s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
	}).Should(gomega.MatchError(apierrors.IsNotFound, "IsNotFound"))
}

// AsRestored strips what a backup tool strips.
func AsRestored[T client.Object](object T) T {
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetOwnerReferences(nil)
	object.SetManagedFields(nil)
	return object
}

// InStorage is Await for an object in the stores' namespace.
func InStorage[T client.Object](s *Site, name string, into T) T {
	s.T.Helper()
	s.Eventually(func() error {
		return s.Client.Get(s.T.Context(), client.ObjectKey{Namespace: hangarv1.StorageNamespace, Name: name}, into)
	}).Should(gomega.Succeed())
	return into
}

// InTenant is Await for an object inside the tenant.
func InTenant[T client.Object](tenant *Tenant, namespace, name string, into T) T {
	tenant.T.Helper()
	tenant.Eventually(func() error {
		return tenant.Admin().Get(tenant.T.Context(), client.ObjectKey{Namespace: namespace, Name: name}, into)
	}).Should(gomega.Succeed())
	return into
}

// BackUp returns the location of a new backup, once that is complete.
func BackUp(tenant *Tenant, name string, to hangarv1.Location) hangarv1.Location {
	tenant.T.Helper()
	backup := &hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Namespace, Name: name},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: tenant.Plane.Name, Destination: to.DeepCopy()},
	}
	tenant.Create(backup)
	tenant.Eventually(func() string { return fixtures.Describe(Await(tenant.Site, name, backup).Status.Conditions) }).
		Should(gomega.MatchRegexp(`Complete=\w+ %s:`, v1alpha2.ReasonComplete))
	tenant.Expect(backup.Status.Keys).To(gomega.And(gomega.BeNumerically(">", 100), gomega.Equal(backup.Status.TotalKeys)))
	to.URL = backup.Status.URL
	return to
}

// OpenBucket opens a location with the credentials in its Secret.
func OpenBucket(s *Site, at hangarv1.Location) (*bucket.Bucket, bucket.URL) {
	s.T.Helper()
	url, err := bucket.Parse(at.URL)
	s.Expect(err).NotTo(gomega.HaveOccurred())
	opened, err := bucket.Open(s.T.Context(), s.Network, url, Await(s, at.SecretName, &corev1.Secret{}).Data)
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.T.Cleanup(opened.Close)
	return opened, url
}

// ReadBackup downloads and decrypts a backup. It returns the summary, and the keys of its records.
func ReadBackup(s *Site, at hangarv1.Location) (summary archive.Summary, keys []string) {
	s.T.Helper()
	opened, file := OpenBucket(s, at)
	key, err := archive.ParseKey(string(Await(s, at.EncryptionSecretName, &corev1.Secret{}).Data["key"]))
	s.Expect(err).NotTo(gomega.HaveOccurred())
	s.Expect(opened.Download(s.T.Context(), file.Path, func(from io.Reader) (err error) {
		summary, err = archive.Read(from, key, func(record datastore.Record) error {
			keys = append(keys, record.Key)
			return nil
		})
		return err
	})).To(gomega.Succeed())
	return summary, keys
}

// NewStore creates a managed DataStore, which goes with the test.
func NewStore(s *Site, spec hangarv1.ManagedEtcd) *hangarv1.DataStore {
	s.T.Helper()
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: hangarv1.DataStoreSpec{Managed: &spec, AllowedNamespaces: []string{"*"}}}
	s.Create(store)
	s.RemoveAtEnd(store)
	return store
}

// AwaitStoreStall waits until the DataStore is stalled for that reason, and returns the message.
func AwaitStoreStall(s *Site, store *hangarv1.DataStore, reason v1alpha2.Reason) string {
	s.T.Helper()
	return AwaitStoreCondition(s, store, hangarv1.StalledCondition, reason)
}

// Wake has a DataStore reconciled, with the manager's clock past the time for its next mark.
func Wake(s *Site, store *hangarv1.DataStore) {
	s.T.Helper()
	s.Advance(15 * time.Second)
	s.Patch(store, fmt.Sprintf(`{"metadata": {"annotations": {"test.example/wake": "%d"}}}`, s.Now().UnixNano()))
}

// AwaitStoreCondition waits for a condition with that reason, and returns its message.
func AwaitStoreCondition(s *Site, store *hangarv1.DataStore, name string, reason v1alpha2.Reason) string {
	s.T.Helper()
	var found *metav1.Condition
	s.Eventually(func() *metav1.Condition {
		s.Expect(s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(store), store)).To(gomega.Succeed())
		found = meta.FindStatusCondition(store.Status.Conditions, name)
		return found
	}).Should(gomega.And(gomega.Not(gomega.BeNil()), gomega.HaveField("Reason", string(reason)), gomega.HaveField("ObservedGeneration", store.Generation)))
	return found.Message
}
