package conversion_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func tenantControlPlaneOf(tenant *testenv.Tenant) *unstructured.Unstructured {
	tenant.T.Helper()
	return testenv.Await(tenant.Site, tenant.Plane.Name, tenant.TenantControlPlane())
}

// withData is a tenant under Kamaji that has one key, and no process.
func withData(draft *testenv.Tenant, store *testenv.KamajiStore) *testenv.Tenant {
	tenant := draft.UnderKamaji(store)
	must(store.Root.Put(tenant.T.Context(), kamajisPrefix(tenant)+"secrets/default/marker", "plain"))
	return tenant
}

func findingsOf(tenant *testenv.Tenant) string {
	return strings.Join(tenant.Current().Status.Storage.Transfer.Findings, "\n")
}

func refusalsOf(tenant *testenv.Tenant) (refused []string) {
	for _, finding := range tenant.Current().Status.Storage.Transfer.Findings {
		if text, isRefusal := strings.CutPrefix(finding, "Refused: "); isRefusal {
			refused = append(refused, text)
		}
	}
	return refused
}

const cloudController = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: cloud-controller}
spec:
  replicas: 0
  selector: {matchLabels: {app: cloud}}
  template:
    metadata: {labels: {app: cloud}}
    spec:
      containers: [{name: main, image: cloud, volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}, {name: c, mountPath: /c}]}]
      volumes:
      - {name: a, secret: {secretName: demo-controller-manager-kubeconfig}}
      - {name: b, secret: {secretName: demo-admin-kubeconfig}}
      - {name: c, secret: {secretName: demo-ca, items: [{key: tls.crt, path: ca}]}}
`

func TestWhatCannotBeCarriedOverIsRefusedByNameAndNothingIsTouched(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	s.Create(kamajis.Hangars)
	draft := s.Draft("demo")
	draft.Plane.Spec.DataStoreSchema = "pinned"
	draft.Plane.Spec.APIServer.ExtraArgs = []string{"--enable-admission-plugins=AlwaysPullImages", "--oidc-issuer-url=https://login.example"}
	draft.Plane.Spec.Deployment.ExtraContainers = []corev1.Container{{
		Name: "sidecar", Image: "sidecar", Args: []string{"--ca=/keys/etcd/ca.crt"},
		VolumeMounts: []corev1.VolumeMount{{Name: "kine-certs", MountPath: "/certs"}, {Name: "etc-kubernetes-pki", MountPath: "/keys"}},
		EnvFrom:      []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "demo-datastore-config"}}}},
	}}
	tenant := withData(draft, kamajis)
	user := must(fixtures.Parse([]byte(cloudController)))[0]
	user.SetNamespace(s.Namespace)
	s.Create(user)
	s.Patch(tenant.TenantControlPlane(), `{"spec": {"writePermissions": {"blockDeletion": true}, "networkProfile": {"certSANs": ["carried.example"]},
		"controlPlane": {"deployment": {"runtimeClassName": "kata", "extraArgs": {"scheduler": ["--v=4"]}}}}}`)
	tenant.Reconcile(2)
	before, stored := tenantControlPlaneOf(tenant), keysUnder(s, kamajis.Root, "/")
	s.TakeRequests()

	s.Patch(tenant.Plane, `{"spec": {"engine": "Builtin", "dataStoreName": "`+kamajis.Hangars.Name+`", "version": "v1.34.4", "replicas": 3}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("spec.version"))
	s.Expect(refusalsOf(tenant)).To(ConsistOf(
		HavePrefix("Deployment cloud-controller: it uses Secret demo-controller-manager-kubeconfig"),
		HavePrefix("TenantControlPlane demo spec.controlPlane.deployment.extraArgs.scheduler: "),
		HavePrefix("TenantControlPlane demo spec.controlPlane.deployment.runtimeClassName: "),
		HavePrefix("TenantControlPlane demo spec.writePermissions.blockDeletion: "),
		HavePrefix("spec.apiServer.extraArgs: Kamaji drops --enable-admission-plugins"),
		HavePrefix("spec.dataStoreSchema: is that of Kamaji's own copy"),
		HavePrefix("spec.deployment: it uses Secret demo-datastore-config"),
		HavePrefix("spec.deployment.extraContainers[sidecar]: the built-in engine's pods have no /keys/etcd/"),
		HavePrefix("spec.deployment.extraContainers[sidecar]: the built-in engine's pods have no volume kine-certs"),
		HavePrefix("spec.version: ")))
	s.Expect(findingsOf(tenant)).To(And(ContainSubstring("Note: spec.admissionControllers"), ContainSubstring("If --oidc-issuer-url calls")))
	tenant.Reconcile(2)
	s.Expect(s.TakeWrites()).To(HaveEach(Or(ContainSubstring("/kamajicontrolplanes/"), HaveSuffix("/controllerrevisions"))))
	s.Expect(tenantControlPlaneOf(tenant).GetResourceVersion()).To(Equal(before.GetResourceVersion()))
	s.Expect(keysUnder(s, kamajis.Root, "/")).To(Equal(stored))

	t.Log("The spec that only Kamaji takes is refused as the built-in engine would.")
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--anonymous-auth=false"]}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("anonymous-auth"))

	t.Log("Once it is taken back, other changes reach Kamaji again, and the store's name only after it has been put back.")
	kamajisStore := func() any { return tenantControlPlaneOf(tenant).Object["spec"].(map[string]any)["dataStore"] }
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RecordAnnotation+`": null}}, "spec": {"engine": null}}`) // as kubectl replace does
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionWithdrawn)).To(ContainSubstring(kamajis.Name))
	s.Expect(tenantControlPlaneOf(tenant).Object["spec"]).To(HaveKeyWithValue("kubernetes", HaveKeyWithValue("version", "v1.34.4")))
	s.Expect(kamajisStore()).To(Equal(kamajis.Name))
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+kamajis.Name+`"}}`)
	s.Eventually(func() plane.Record { return recordOf(tenant) }).Should(HaveField("Conversion", BeZero()))
	tenant.Reconcile(1)
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "another"}}`)
	s.Eventually(kamajisStore).Should(Equal("another"))
}

func TestWhatWouldKeepHangarsPodsFromStartingIsRefusedBeforeTheSwitch(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: s.Namespace, Name: name} }
	draft := s.Draft("demo")
	draft.Plane.Spec.APIServer.ExtraArgs = []string{"--encryption-provider-config=/keys/config", "--authentication-config=/login/config"}
	draft.Plane.Spec.APIServer.ExtraVolumeMounts = []corev1.VolumeMount{{Name: "keys", MountPath: "/keys"}, {Name: "login", MountPath: "/login"}}
	draft.Plane.Spec.Deployment.ExtraVolumes = []corev1.Volume{
		{Name: "keys", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "keys"}}},
		{Name: "login", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "login"}}},
	}
	tenant := withData(draft, kamajis)
	s.Create(&corev1.Secret{ObjectMeta: named("login"), StringData: map[string]string{"config": "anonymous: {enabled: true, conditions: [{path: /livez}]}"}})
	s.Create(&corev1.Secret{ObjectMeta: named("demo-monitoring")})
	s.Create(&policyv1.PodDisruptionBudget{ObjectMeta: named("demo")})

	s.Patch(tenant.Plane, `{"spec": {"engine": "Builtin", "dataStoreName": "`+target.Name+`", "dataStoreOverrides": [{"resource": "/events", "dataStore": "default"}],
		"audit": {"webhook": {"kubeconfigSecretName": "sink"}},
		"deployment": {"extraVolumes": [{"name": "keys", "secret": {"secretName": "other-keys"}}, {"name": "login", "secret": {"secretName": "login"}}]}}}`)
	tenant.AwaitStall(v1alpha2.ReasonConversionRefused)
	s.Expect(refusalsOf(tenant)).To(ConsistOf(
		HavePrefix("metadata.name: PodDisruptionBudget demo exists"),
		HavePrefix("metadata.name: Secret demo-monitoring exists"),
		HavePrefix("spec.apiServer.extraArgs: a change of --encryption-provider-config"),
		HavePrefix("spec.apiServer.extraArgs: the file of --authentication-config closes"),
		HavePrefix("spec.audit.webhook.kubeconfigSecretName: Secret sink does not exist"),
		HavePrefix("spec.dataStoreOverrides: now names a DataStore of Hangar's"),
		HavePrefix("spec.deployment: Secret other-keys does not exist")))
	s.Expect(deploymentOf(tenant).Generation).To(BeEquivalentTo(1))
}

func TestTheTargetIsCheckedBeforeAnyPodStops(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, inTarget := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := withData(s.Draft("demo"), kamajis)
	retry := func(value string) {
		s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "`+value+`"}}}`)
	}
	s.Patch(tenant.Plane, `{"spec": {"engine": "Builtin"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("Hangar has none called " + kamajis.Name))

	testenv.Edit(s, target, func(store *hangarv1.DataStore) { store.Spec.TenantQuota = new(resource.MustParse("16Mi")) })
	for i := range 24 {
		must(kamajis.Root.Put(t.Context(), kamajisPrefix(tenant)+"large/"+strings.Repeat("x", i+1), strings.Repeat("x", 1<<20)))
	}
	ask(tenant, target.Name)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionRefused)).To(ContainSubstring("over the quota"))

	must(kamajis.Root.Delete(t.Context(), kamajisPrefix(tenant)+"large/", clientv3.WithPrefix()))
	must(kamajis.Root.Put(t.Context(), kamajisPrefix(tenant)+"secrets/default/bound", "k8s:enc:kms:v2:own:sealed"))
	retry("1")
	s.Eventually(func() string { return findingsOf(tenant) }).Should(ContainSubstring("Set spec.dataStoreSchema to " + tenant.KamajisSchema()))
	s.Expect(keysUnder(s, inTarget, "/")).To(BeEmpty())

	t.Log("A schema that is Kamaji's is not taken under another address of its database either.")
	_, port, _ := strings.Cut(kamajis.Hangars.Spec.Endpoints[0], ":")
	kamajis.Hangars.Spec.Endpoints = []string{"[::ffff:127.0.0.1]:" + port}
	s.Network.Route(kamajis.Hangars.Spec.Endpoints[0], int(kamajis.Address.Port))
	s.Create(kamajis.Hangars)
	stored := keysUnder(s, kamajis.Root, "/")
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+kamajis.Hangars.Name+`", "dataStoreSchema": "`+tenant.KamajisSchema()+`"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionFailed)).To(ContainSubstring("is taken"))
	s.Expect(keysUnder(s, kamajis.Root, "/")).To(Equal(stored))
	s.Expect(deploymentOf(tenant).Generation).To(BeEquivalentTo(1))
}

func TestKamajiServesAgainIfAnAttemptIsCutShort(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, inTarget := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := withData(s.Draft("demo"), kamajis)
	expectKamajis := func() {
		t.Helper()
		s.Eventually(func() map[string]string { return tenantControlPlaneOf(tenant).GetAnnotations() }).ShouldNot(HaveKey(kamaji.PausedAnnotation))
		s.Expect(deploymentOf(tenant)).To(And(HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(1))), HaveField("Labels", Not(HaveKey(plane.OwnerLabel)))))
		s.Eventually(func() map[string]string { return keysUnder(s, inTarget, "hangar/claims/hangar_") }).Should(BeEmpty())
		s.Expect(keysUnder(s, inTarget, "/")).To(BeEmpty())
	}
	ask(tenant, target.Name)
	tenant.AwaitReplicas(0)
	s.Expect(tenant.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionFalse, v1alpha2.ReasonConverting)).To(ContainSubstring("Waiting for Kamaji's pods"))
	s.Patch(tenant.TenantControlPlane(), `{"metadata": {"annotations": {"`+kamaji.PausedAnnotation+`": null}}}`)
	tenant.ReportReplicas(0, 0)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionFailed)).To(ContainSubstring("Kamaji was resumed"))
	s.Patch(deploymentOf(tenant), `{"spec": {"replicas": 1}}`) // as Kamaji then does
	expectKamajis()
	s.Eventually(tenant.Current).Should(HaveField("Finalizers", BeEmpty()))

	t.Log("A call that keeps failing does not keep the API down for good.")
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "1"}}}`)
	tenant.AwaitReplicas(0)
	store := fixtures.Object("kamaji.clastix.io/v1alpha1", "DataStore", "", kamajis.Name)
	s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
	s.Delete(store)
	s.Eventually(func() time.Time { return recordOf(tenant).Conversion.ObstructedSince }).ShouldNot(BeZero())
	s.Advance(3 * time.Minute)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionFailed)).To(ContainSubstring("reading Kamaji's DataStore"))
	expectKamajis()
	store.SetResourceVersion("")
	s.Create(store)

	t.Log("A pause says that it keeps the API down.")
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "2"}}}`)
	tenant.AwaitReplicas(0)
	s.Patch(tenant.Cluster, `{"spec": {"paused": true}}`)
	s.Expect(tenant.AwaitCondition(clusterv1.PausedCondition, metav1.ConditionTrue, clusterv1.PausedReason)).To(ContainSubstring("holds up the conversion"))
	s.Patch(tenant.Cluster, `{"spec": {"paused": false}}`)

	s.Delete(tenant.Plane)
	testenv.AwaitGone(s, tenant.Plane)
	expectKamajis()
}

func TestKamajiThatIsStartedAgainJustAfterTheSwitchIsNotEndedUnasked(t *testing.T) {
	s, kamajis := newSite(t, hangarv1.DriverEtcd)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	isHeldUp := s.FailWrites(func(request *http.Request) bool {
		return strings.HasSuffix(request.URL.Path, "/demo-hangar-kamaji") && !request.URL.Query().Has("dryRun")
	})
	isHeldUp.Store(true)
	tenant := withData(s.Draft("demo"), kamajis)
	ask(tenant, target.Name)
	tenant.AwaitReplicas(0)
	tenant.ReportReplicas(0, 0)
	s.Eventually(func() plane.Record { return recordOf(tenant) }).Should(HaveField("Engine", v1alpha2.EngineBuiltin))
	s.Patch(deploymentOf(tenant), `{"spec": {"replicas": 1}}`)
	tenant.Reconcile(1)
	isHeldUp.Store(false)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonConversionFailed)).To(ContainSubstring("Kamaji has been started again"))

	s.Patch(deploymentOf(tenant), `{"spec": {"replicas": 0}}`)
	tenant.Reconcile(1)
	s.Eventually(func() map[string]string { return deploymentOf(tenant).Labels }).Should(HaveKey(plane.OwnerLabel))
}
