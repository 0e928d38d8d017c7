package controlplane_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// leavesIn finds every certificate that is no CA's in the site's Secrets, those inside kubeconfigs included.
func leavesIn(s *testenv.Site) map[string]*x509.Certificate {
	var secrets corev1.SecretList
	s.Expect(s.Client.List(s.T.Context(), &secrets, client.InNamespace(s.Namespace))).To(Succeed())
	leaves := map[string]*x509.Certificate{}
	for _, secret := range secrets.Items {
		for key, content := range secret.Data {
			if credential, err := pki.CredentialIn(content); err == nil {
				content = credential.Client.Cert
			}
			if chain, err := cert.ParseCertsPEM(content); err == nil && !chain[0].IsCA {
				leaves[secret.Name+"/"+key] = chain[0]
			}
		}
	}
	return leaves
}

func TestCertificatesRenewOnATimerAndOnRequest(t *testing.T) {
	flags := []string{"--resync-period=1s", "--sidecar-image=example.com/hangar:1"}
	s := env.NewSite(t, flags...)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Addons.Talos = &v1alpha2.Talos{}
	tenant.Apply().Allocate(testenv.Address).Deployment()
	awaitAllNew := func(before map[string]*x509.Certificate, generation int64) {
		t.Helper()
		s.Eventually(func() (kept []string) {
			for name, leaf := range leavesIn(s) {
				if leaf.Equal(before[name]) {
					kept = append(kept, name)
				}
			}
			return kept
		}).Should(BeEmpty())
		tenant.Reconcile(2)
		s.Expect(tenant.Deployment().Generation).To(Equal(generation), "one rollout")
	}
	first := leavesIn(s)
	s.Expect(first).To(And(HaveKey("demo-kubeconfig/value"), HaveKey("demo-hangar-datastore/client.crt"), HaveKey(HavePrefix("demo-hangar-trustd/"))))

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations[v1alpha2.RotateCertificatesAnnotation] = "1" })
	awaitAllNew(first, 2)
	second := leavesIn(s)

	// The shared store must not be renewed by this clock: its certificates would not be valid yet for the other tests.
	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: hangarv1.DefaultDataStore}}
	s.Patch(store, `{"metadata": {"labels": {"`+clusterv1.WatchLabel+`": "other"}}}`)
	defer s.Patch(store, `{"metadata": {"labels": null}}`)
	defer s.StopManager()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Labels[clusterv1.WatchLabel] = "this" })
	s.StartManager(append(flags, "--watch-filter=this")...)

	const day = 24 * time.Hour
	s.Advance(240 * day)
	tenant.Reconcile(2)
	s.Expect(leavesIn(s)).To(Equal(second), "two thirds of a year have not passed")
	// A certificate from the future fails the datastore's proof, which a sleeping cluster does not need.
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Replicas = new(int32(0)) })
	tenant.Reconcile(2)
	s.Advance(5 * day)
	awaitAllNew(second, 4)
	s.Expect(tenant.Current().Status.CertificatesExpireAt.Time).To(BeTemporally("~", s.Now().Add(365*day), time.Hour))
}

func TestVersionsAreJudgedByWhatRan(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	manifest := tenant.Plane.DeepCopy()
	tenant.Apply().Serve()
	setVersion := func(version string) {
		tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Version = version })
	}
	image := func() string { return tenant.Container("kube-apiserver").Image }

	t.Log("An upgrade whose pods never started can be taken back.")
	setVersion("v1.35.99")
	s.Eventually(image).Should(HaveSuffix("v1.35.99"))
	s.Expect(tenant.Current().Status.Version).To(Equal("v1.34.3"))
	setVersion("v1.34.3")
	s.Eventually(image).Should(HaveSuffix("v1.34.3"))

	t.Log("An upgrade waits for a worker that it would leave too far behind.")
	old := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "ancient", Labels: map[string]string{clusterv1.ClusterNameLabel: "demo"}},
		Spec: clusterv1.MachineSpec{
			ClusterName: "demo", Version: "v1.31.4", Bootstrap: clusterv1.Bootstrap{DataSecretName: new("none")}, InfrastructureRef: tenant.Cluster.Spec.InfrastructureRef,
		},
	}
	s.StopManager()
	s.Create(old)
	setVersion("v1.35.0")
	s.StartManager()
	s.Expect(tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonWorkerTooOld)).To(ContainSubstring("ancient"))
	s.Expect(image()).To(HaveSuffix("v1.34.3"))
	s.Delete(old)
	s.Eventually(image).Should(HaveSuffix("v1.35.0"))

	t.Log("Asleep, it is settled and initialized, and it wakes on the new version with its data.")
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}})).To(Succeed())
	s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	tenant.StopPod()
	tenant.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonSleeping)
	tenant.Reconcile(1)
	tenant.ReportReplicas(0, 0)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	s.Expect(tenant.Current().Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeTrue()))
	s.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
	tenant.RunPod()
	s.Eventually(func() string { return tenant.Current().Status.Version }).Should(Equal("v1.35.0"))
	testenv.InTenant(tenant, "default", "marker", &corev1.ConfigMap{})

	t.Log("What ran is remembered even when the control plane is deleted, and applied again from an old manifest.")
	s.Patch(tenant.Cluster, `{"status": {"initialization": {"controlPlaneInitialized": true}}}`, "status")
	s.Delete(tenant.Plane)
	testenv.AwaitGone(s, tenant.Plane)
	s.StartManager()
	tenant.Own(manifest)
	s.Create(manifest)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("v1.35.0 has run"))
}

func TestRestoredObjectsFindTheirDataInAnyOrder(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}})).To(Succeed())
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	tenant.StopPod()
	oldCredential := tenant.AdminConfig()

	for _, order := range []string{"plane cluster ca keys", "keys ca cluster plane", "cluster keys plane ca"} {
		t.Log(order)
		// The management cluster is lost: no finalizer runs.
		s.StopManager()
		saved := map[string]client.Object{
			"plane": tenant.Current(), "cluster": testenv.Await(s, "demo", &clusterv1.Cluster{}), "ca": tenant.Secret("demo-ca"), "keys": tenant.Secret("demo-hangar-keys"),
		}
		s.Patch(tenant.Current(), `{"metadata": {"finalizers": null}}`)
		s.Delete(tenant.Deployment())
		s.Delete(saved["plane"])
		s.Delete(saved["cluster"])
		s.Expect(s.Client.DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(s.Namespace))).To(Succeed())
		s.StartManager()

		exists := map[string]bool{}
		for name := range strings.FieldsSeq(order) {
			s.Create(testenv.AsRestored(saved[name]))
			if exists[name] = true; exists["plane"] && exists["cluster"] {
				tenant.Cluster = testenv.Await(s, "demo", &clusterv1.Cluster{})
				tenant.Change(tenant.Own)
			}
			if exists["plane"] {
				tenant.Reconcile(2)
			}
		}
		tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
	}
	tenant.RunPod()
	s.Expect(must(client.New(oldCredential, client.Options{})).Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "marker"}, &corev1.Secret{})).To(Succeed())
}

func TestRetainedDataOpensWithTheRetainedKeys(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DeletionPolicy = "Retain"
	tenant.Apply().Allocate(testenv.Address).Deployment()
	tenant.Reconcile(2)
	store, prefix := s.ServeStore(), dataPrefix(tenant)
	must(store.Put(t.Context(), prefix+"marker", ""))
	retained := func(original string) (found []corev1.Secret) {
		var secrets corev1.SecretList
		s.Expect(s.Client.List(t.Context(), &secrets, client.InNamespace(hangarv1.StorageNamespace))).To(Succeed())
		for _, secret := range secrets.Items {
			if secret.Annotations[keyring.RetainedFrom] == s.Key(original).String() {
				found = append(found, secret)
			}
		}
		return found
	}
	s.StopManager() // it would make new keys in between, since this control plane has never served
	s.Delete(tenant.Secret("demo-hangar-keys"))
	s.Delete(tenant.Cluster)
	s.Delete(tenant.Plane)
	s.StartManager()
	testenv.AwaitGone(s, tenant.Plane)

	for _, suffix := range []string{"-ca", "-hangar-keys"} {
		s.Expect(retained("demo" + suffix)).To(HaveLen(1))
		s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "heir" + suffix}, Data: retained("demo" + suffix)[0].Data})
	}
	heir := s.Draft("heir").Apply().Allocate(testenv.Address)
	s.Expect(heir.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)).To(ContainSubstring(strings.TrimSuffix(prefix, "/")))
	s.Expect(must(store.Get(t.Context(), prefix, clientv3.WithPrefix())).Count).To(BeEquivalentTo(1))
	s.Expect(retained("demo-hangar-keys")).To(HaveLen(1), "the heir has yet to show that it can serve the data")
	heir.RunPod()
	s.Eventually(func() []corev1.Secret { return retained("demo-hangar-keys") }).Should(BeEmpty(), "the heir's policy is Delete")
}

func TestDeletionNamesAnUnreachableStore(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.Deployment()
	port := s.RouteStore(0)
	defer s.RouteStore(port)
	s.StartManager()
	s.Delete(tenant.Cluster)
	s.Delete(tenant.Plane)
	s.Eventually(func() []metav1.Condition { return tenant.Current().Status.Conditions }).Should(ContainElement(And(
		HaveField("Type", clusterv1.DeletingCondition), HaveField("Message", And(ContainSubstring("default"), ContainSubstring(v1alpha2.Finalizer))))))
	s.RouteStore(port)
	testenv.AwaitGone(s, tenant.Plane)
}
