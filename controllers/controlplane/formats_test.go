package controlplane_test

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// format1 holds what the first release stored for a cluster named demo, with Talos workers and a Secret default/marker.
// Its files are never made again: every later release has to open them. The keys in them have served nothing else.
const format1 = "testdata/format-1/"

type storedCluster struct {
	// Annotations are the control plane's, with the record.
	Annotations map[string]string `json:"annotations"`
	// Secrets are the ones that cannot be made again, by name.
	Secrets map[string]map[string][]byte `json:"secrets"`
	// Store has the claim, and the marker as the API server wrote it, by their keys in etcd.
	Store map[string][]byte `json:"store"`
}

func readFormat1(s *testenv.Site) (stored storedCluster) {
	s.Expect(yaml.UnmarshalStrict(must(os.ReadFile(format1+"cluster.yaml")), &stored)).To(Succeed())
	return stored
}

// grantAsReleased makes the user and the role that go with a claim.
func grantAsReleased(s *testenv.Site, admin *clientv3.Client, name string) {
	ctx, prefix := s.T.Context(), "/"+name+"/"
	must(admin.RoleAdd(ctx, name))
	must(admin.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(admin.RoleGrantPermission(ctx, name, "compact_rev_key", "", clientv3.PermissionType(clientv3.PermRead)))
	must(admin.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true}))
	must(admin.UserGrantRole(ctx, name, name))
}

func expectWhole(tenant *testenv.Tenant, stored storedCluster) {
	tenant.T.Helper()
	tenant.Expect(testenv.InTenant(tenant, "default", "marker", &corev1.Secret{}).Data).To(HaveKeyWithValue("key", BeEquivalentTo("kept")))
	for _, name := range []string{"demo-ca", "demo-talos"} {
		tenant.Expect(tenant.Secret(name).Data).To(Equal(stored.Secrets[name]))
	}
}

func TestRecordKeysAndClaimOfFormat1Open(t *testing.T) {
	s := env.NewSite(t, sidecarImage+"1")
	stored := readFormat1(s)
	server := &testenv.Server{}
	store, admin := s.Database(server, hangarv1.DriverEtcd), testenv.RootOf(s, server)
	store.Name = "released" // the record and the keys name it
	s.Expect(etcd.EnableAuth(t.Context(), admin)).To(Succeed())
	s.Create(store)
	for key, value := range stored.Store {
		must(admin.Put(t.Context(), key, string(value)))
	}
	user := "hangar_" + string(stored.Secrets["demo-hangar-keys"]["storage-id"])
	grantAsReleased(s, admin, user)
	for name, data := range stored.Secrets {
		s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}, Data: data})
	}
	tenant := withTalos(s)
	tenant.Plane.Annotations, tenant.Plane.Spec.DataStoreName = maps.Clone(stored.Annotations), store.Name
	tenant.Apply().Allocate(testenv.Address).Deployment()

	t.Log("The released login works beside the derived one, until the pods have that.")
	released := pki.Credential{CA: server.CA.Bundle(), Client: must(pki.Leaf{Issuer: server.CA, User: user}.Issue(time.Now()))}
	oldPod := must(etcd.Dial(s.Network, []string{server.Address.URL()}, released))
	defer func() { _ = oldPod.Close() }()
	tenant.Reconcile(2)
	s.Expect(oldPod.Put(t.Context(), "/"+user+"/key", "")).Error().NotTo(HaveOccurred())
	tenant.Serve()
	s.Eventually(func() []string { return must(admin.UserList(t.Context())).Users }).Should(ConsistOf(etcd.RootUser, HavePrefix(user+".")))

	expectWhole(tenant, stored)
	s.Expect(tenant.Secret("demo-hangar-keys").Data).To(Equal(stored.Secrets["demo-hangar-keys"]))
	record := must(plane.ReadRecord(tenant.Current().Annotations))
	record.Network, record.Encryption = plane.Network{}, "" // format 2 has added these
	s.Expect(record).To(Equal(must(plane.ReadRecord(stored.Annotations))))
	var fields, releasedFields map[string]any
	s.Expect(errors.Join(json.Unmarshal([]byte(must(record.Encode())), &fields), json.Unmarshal([]byte(stored.Annotations[v1alpha2.RecordAnnotation]), &releasedFields))).To(Succeed())
	releasedFields["format"] = fields["format"]
	s.Expect(fields).To(Equal(releasedFields), "no field is dropped")
}

func TestBackupOfFormat1Restores(t *testing.T) {
	s := env.NewSite(t, sidecarImage+"1")
	_, source := s.ObjectStore()
	opened, url := testenv.OpenBucket(s, source)
	url.Path += "/released.backup"
	s.Eventually(func() error {
		return opened.Upload(t.Context(), url.Path, func(to io.Writer) error {
			_, err := to.Write(must(os.ReadFile(format1 + "demo.backup")))
			return err
		})
	}).Should(Succeed())
	source.URL = url.String()

	// The older a backup is, the further the revision is raised. That is one write in SQL, and would be millions in etcd.
	store := s.Database(&testenv.Server{}, hangarv1.DriverPostgreSQL)
	s.Create(store)
	tenant := withTalos(s)
	tenant.Plane.Spec.DataStoreName = store.Name
	tenant.Plane.Spec.Restore = &v1alpha2.Restore{Source: source}
	tenant.Apply().Allocate(testenv.Address).RunPod()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	expectWhole(tenant, readFormat1(s))
}
