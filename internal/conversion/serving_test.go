package conversion_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// These tests run a real API server on Kamaji's store, and then on Hangar's.

// kamajisAddons have what Hangar's lack: a probe of another port, and another name for the volume.
const kamajisAddons = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: konnectivity-agent}
spec:
  selector: {matchLabels: {k8s-app: konnectivity-agent}}
  template:
    metadata: {labels: {k8s-app: konnectivity-agent}}
    spec: {containers: [{name: konnectivity-agent, image: agent, livenessProbe: {httpGet: {port: 8134}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: kube-system, name: coredns}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      containers: [{name: coredns, image: kamajis, volumeMounts: [{name: config-volume, mountPath: /etc/coredns}]}]
      volumes: [{name: config-volume, configMap: {name: coredns}}]
`

// served is a tenant under Kamaji with a Secret, and a token that may read it.
type served struct {
	*testenv.Tenant
	kubeconfig *rest.Config
	token      string
}

func marker(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string][]byte{"key": []byte("kept")}}
}

func serveUnderKamaji(draft *testenv.Tenant, store *testenv.KamajiStore) served {
	tenant, ctx := draft.UnderKamaji(store), draft.T.Context()
	tenant.RunPod()
	admin, account := tenant.Admin(), testenv.InTenant(tenant, "default", "default", &corev1.ServiceAccount{})
	request := &authenticationv1.TokenRequest{}
	tenant.Expect(admin.SubResource("token").Create(ctx, account, request)).To(Succeed())
	for _, object := range []client.Object{marker("marker"), marker("deleted")} {
		tenant.Expect(admin.Create(ctx, object)).To(Succeed())
	}
	tenant.Expect(admin.Delete(ctx, marker("deleted"))).To(Succeed())
	return served{Tenant: tenant, kubeconfig: tenant.AdminConfig(), token: request.Status.Token}
}

// ride plays the kubelet until the built-in engine serves.
func (s served) ride() {
	s.T.Helper()
	s.AwaitReplicas(0)
	s.StopPod()
	s.Eventually(func() map[string]string { return deploymentOf(s.Tenant).Labels }).Should(HaveKey(plane.OwnerLabel))
	s.RunPod()
	s.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)
}

// expectSameCluster uses the kubeconfig and the token from under Kamaji.
func (s served) expectSameCluster() {
	s.T.Helper()
	ctx, admin, found := s.T.Context(), must(client.New(s.kubeconfig, client.Options{})), marker("marker")
	s.Expect(admin.Get(ctx, client.ObjectKeyFromObject(found), found)).To(Succeed())
	s.Expect(found.Data).To(Equal(marker("marker").Data))
	s.Expect(admin.Get(ctx, client.ObjectKeyFromObject(marker("deleted")), found)).To(isGone)
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: s.token}}
	s.Expect(admin.Create(ctx, review)).To(Succeed())
	s.Expect(review.Status.User.Username).To(Equal("system:serviceaccount:default:default"), review.Status.Error)
}

func TestAServingClusterIsConvertedFromEtcd(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, inTarget := testenv.ExternalEtcd(s, &testenv.Server{})
	draft := s.Draft("demo")
	draft.Cluster.Spec.ClusterNetwork.ServiceDomain = "own.example" // Kamaji's issuer does not follow it
	tenant := serveUnderKamaji(draft, kamajis)
	for _, addon := range must(fixtures.Parse([]byte(kamajisAddons))) {
		s.Expect(tenant.Admin().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(addon), client.FieldOwner("kamaji"))).To(Succeed())
	}
	dns := func() *appsv1.Deployment {
		return testenv.InTenant(tenant.Tenant, "kube-system", "coredns", &appsv1.Deployment{})
	}
	service, last := testenv.Await(s, "demo", &corev1.Service{}), marker("last")
	s.Expect(tenant.Admin().Create(t.Context(), last)).To(Succeed())

	ask(tenant.Tenant, target.Name)
	tenant.ride()
	tenant.expectSameCluster()
	s.Expect(must(strconv.Atoi(testenv.InTenant(tenant.Tenant, "default", "marker", &corev1.Secret{}).ResourceVersion))).
		To(BeNumerically(">", must(strconv.Atoi(last.ResourceVersion))), "the revision does not go back")
	s.Expect(keysUnder(s, inTarget, hangarsPrefix(tenant.Tenant)+atrest.SecretsPrefix)).To(HaveEach(HavePrefix(atrest.EncryptedPrefix)))
	s.Expect(keysUnder(s, kamajis.Root, kamajisPrefix(tenant.Tenant))).To(HaveKey("secrets/default/last"))
	s.Expect(must(cert.ParseCertsPEM(tenant.Secret("demo-hangar-pki").Data["apiserver.crt"]))[0].DNSNames).To(ContainElement(testenv.KamajisOwnHost))
	tenant.Reconcile(2)
	s.Expect(tenant.Container("kube-apiserver").Args).To(And(ContainElement("--service-account-issuer="+kamaji.DefaultIssuer), Not(ContainElement(ContainSubstring("own.example")))))
	kept := testenv.Await(s, "demo", &corev1.Service{})
	s.Expect([]any{kept.UID, kept.Spec.ClusterIP, kept.Spec.Ports, kept.Status}).To(Equal([]any{service.UID, service.Spec.ClusterIP, service.Spec.Ports, service.Status}))

	t.Log("Hangar's add-ons replace Kamaji's, and do not add to them.")
	s.Eventually(func() *corev1.Probe {
		return testenv.InTenant(tenant.Tenant, "kube-system", "konnectivity-agent", &appsv1.DaemonSet{}).Spec.Template.Spec.Containers[0].LivenessProbe
	}).Should(BeNil())
	s.Eventually(dns).Should(HaveField("Spec.Template.Spec.Volumes", ConsistOf(HaveField("Name", "coredns"))))

	t.Log("What Kamaji had written on the Service follows the spec.")
	s.Patch(tenant.Plane, `{"spec": {"network": {"serviceAnnotations": null}}}`)
	s.Eventually(func() map[string]string { return testenv.Await(s, "demo", &corev1.Service{}).Annotations }).ShouldNot(HaveKey(ContainSubstring("hetzner")))

	t.Log("Neither the old engine's name nor the old record brings Kamaji back.")
	s.Patch(tenant.Plane, `{"spec": {"engine": "Kamaji"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.engine"))
	old := must(plane.Record{Engine: v1alpha2.EngineKamaji, Served: true, Storage: recordOf(tenant.Tenant).Storage}.Encode())
	s.Patch(tenant.Plane, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, v1alpha2.RecordAnnotation, old))
	s.Eventually(func() plane.Record { return recordOf(tenant.Tenant) }).Should(HaveField("Engine", v1alpha2.EngineBuiltin))
	s.Expect(s.Client.Get(t.Context(), s.Key("demo"), tenant.TenantControlPlane())).To(isGone)
}

func TestABackupFromKamajisPostgreSQLOutlastsTheConversion(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverPostgreSQL)
	target, inTarget := testenv.ExternalEtcd(s, &testenv.Server{})
	_, destination := s.ObjectStore()
	tenant := serveUnderKamaji(s.Draft("demo"), kamajis)
	for _, name := range []string{"kamaji-freeze", "users-own"} { // as at the end of one of Kamaji's migrations
		s.Expect(tenant.Admin().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}})).To(Succeed())
	}
	expectUnfrozen := func() {
		t.Helper()
		s.Expect(keysUnder(s, inTarget, hangarsPrefix(tenant.Tenant)+"validatingwebhookconfigurations/")).To(And(HaveKey("users-own"), Not(HaveKey("kamaji-freeze"))))
	}
	source := testenv.BackUp(tenant.Tenant, "before", destination)
	s.Expect(tenant.Admin().Create(t.Context(), marker("later"))).To(Succeed())

	ask(tenant.Tenant, target.Name)
	tenant.ride()
	tenant.expectSameCluster()
	testenv.InTenant(tenant.Tenant, "default", "later", &corev1.Secret{})
	expectUnfrozen()

	s.Patch(tenant.Plane, fmt.Sprintf(`{"spec": {"restore": {"source": %s}}}`, must(json.Marshal(source))))
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	tenant.AwaitReplicas(1)
	restored := keysUnder(s, inTarget, hangarsPrefix(tenant.Tenant)+atrest.SecretsPrefix)
	s.Expect(restored).To(And(HaveKeyWithValue("default/marker", HavePrefix(atrest.EncryptedPrefix)), Not(HaveKey("default/later"))))
	expectUnfrozen()
}

func TestAClusterWhoseTenantIsLostIsRestoredFromKamajisMySQL(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverMySQL)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	_, destination := s.ObjectStore()
	draft := s.Draft("demo")
	draft.Plane.Spec.Backup = &v1alpha2.BackupSchedule{Schedule: "@daily", Destination: destination}
	tenant := serveUnderKamaji(draft, kamajis)
	source := testenv.BackUp(tenant.Tenant, "before", destination)
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, metav1.ConditionTrue, v1alpha2.ReasonComplete)

	// There is no garbage collector here.
	tenant.StopPod()
	s.Patch(tenant.TenantControlPlane(), `{"metadata": {"finalizers": null}}`)
	for _, lost := range []client.Object{
		tenant.TenantControlPlane(), deploymentOf(tenant.Tenant), testenv.Await(s, "demo", &corev1.Service{}), tenant.Secret("demo-ca"), tenant.Secret("demo-admin-kubeconfig"),
	} {
		s.Delete(lost)
	}
	ask(tenant.Tenant, target.Name)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("spec.restore"))
	s.Patch(tenant.Plane, fmt.Sprintf(`{"spec": {"restore": {"source": %s}}}`, must(json.Marshal(source))))
	tenant.Serve()
	tenant.expectSameCluster()
}
