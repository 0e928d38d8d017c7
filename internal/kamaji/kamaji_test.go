package kamaji_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func realCRD(t *testing.T, file string) *apiextensionsv1.CustomResourceDefinition {
	path, present := toolbox.Shared("reference/crds/" + file)
	if !present {
		t.Skip("Kamaji's real CRDs are not beside this checkout, in ../shared/reference/crds.")
	}
	return must(fixtures.ReadCRDs(path))[0]
}

func tcp(namespace, name string) *unstructured.Unstructured {
	return fixtures.Object(kamaji.Kind.GroupVersion().String(), kamaji.Kind.Kind, namespace, name)
}

func specOf(s *testenv.Site, name string) func() string {
	return func() string { return string(must(yaml.Marshal(testenv.Await(s, name, tcp("", "")).Object["spec"]))) }
}

// draft is a control plane with only what Kamaji can serve.
func draft(s *testenv.Site, name string) *testenv.Tenant {
	tenant := s.Draft(name)
	tenant.Plane.Spec.Addons.KubeProxy.Config = nil
	return tenant
}

// serve plays Kamaji, with a real API server that the built-in engine runs under another name.
func serve(s *testenv.Site, object *unstructured.Unstructured) {
	name, service := object.GetName(), object.GetName()+"."+s.Namespace+".svc"
	donor := s.Draft("donor")
	donor.Plane.Spec.Engine, donor.Plane.Spec.Network.CertSANs = v1alpha2.EngineBuiltin, []string{service}
	donor.Apply().Serve()
	ca := donor.Secret("donor-ca").Data
	s.Create(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name + "-ca"}, Data: map[string][]byte{"ca.crt": ca["tls.crt"], "ca.key": ca["tls.key"]}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name + "-admin-kubeconfig"}, Data: donor.Secret("donor-admin-kubeconfig").Data})
	s.Network.Name(service, netip.MustParseAddr("10.0.0.9"))
	s.Network.Route(service+":6443", donor.Port())
	s.Patch(object, strings.ReplaceAll(`{"status": {"controlPlaneEndpoint": "`+testenv.Address+`:6443",
		"certificates": {"ca": {"secretName": "NAME-ca"}}, "kubeconfig": {"admin": {"secretName": "NAME-admin-kubeconfig"}},
		"storage": {"dataStoreName": "default", "setup": {"schema": "a"}},
		"kubernetesResources": {"version": {"version": "v1.34.3", "status": "Ready"},
			"deployment": {"name": "NAME", "namespace": "a", "selector": "a=b", "replicas": 1, "readyReplicas": 1, "availableReplicas": 1, "updatedReplicas": 1}}}}`, "NAME", name), "status")
}

// This comes first, since later tests leave Kamaji's CRD installed.
func TestNewTenant(t *testing.T) {
	s := env.NewSite(t, "--default-engine=Kamaji")
	tenant := draft(s, "demo")
	tenant.Plane.Name = "demo-cp"
	tenant.Plane.Annotations = map[string]string{v1alpha2.KubeconfigKeyAnnotation: "super-admin.svc"}
	tenant.Apply().AwaitStall(v1alpha2.ReasonKamajiMissing)
	env.InstallKamajisCRDs(t)
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForKamaji)
	object, spec := testenv.Await(s, "demo-cp", tcp("", "")), specOf(s, "demo-cp")
	s.Expect(metav1.IsControlledBy(object, tenant.Plane)).To(BeTrue())
	s.Expect(spec()).To(And(MatchRegexp(`dataStoreSchema: hangar_\w{12}\n`), MatchRegexp(`dataStoreUsername: hangar_\w{12}\n`)))
	s.Patch(object, `{"spec": {"dataStore": "from-the-webhook"}}`)

	serve(s, object)
	tenant.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)
	s.Expect(tenant.Endpoints()).To(HaveEach(plane.Endpoint{Host: testenv.Address, Port: 6443}))
	s.Expect(tenant.Current()).To(And(HaveField("Status.Version", "v1.34.3"), HaveField("Finalizers", BeEmpty())))
	s.Expect(tenant.Secret("demo-kubeconfig").Data["value"]).To(Equal(tenant.Secret("demo-cp-admin-kubeconfig").Data["super-admin.svc"]))
	s.Expect(tenant.Secret("demo-ca").Data["tls.key"]).To(Equal(tenant.Secret("demo-cp-ca").Data["ca.key"]))
	tenant.Reconcile(2)
	s.TakeRequests()
	tenant.Reconcile(10)
	s.Expect(s.TakeWrites()).To(BeEmpty())

	s.Patch(tenant.Plane, `{"spec": {"replicas": 3, "controllerManager": null}}`)
	s.Eventually(spec).Should(And(ContainSubstring("replicas: 3"), Not(ContainSubstring("cloud-provider")), ContainSubstring("from-the-webhook"), ContainSubstring("hangar_")))

	s.Patch(tenant.Plane, `{"spec": {"addons": {"talos": {}}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.addons.talos"))
	tenant.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)

	s.Patch(tenant.Plane, `{"spec": {"addons": {"talos": null}, "engine": null}}`)
	s.Delete(object)
	tenant.AwaitStall(v1alpha2.ReasonDataMissing)
}

func TestKamajisSchemaKeepsEverythingThatIsWritten(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	const component = `{extraArgs: [--v=2], containerImageName: own, resources: {limits: {cpu: "1"}}, extraVolumeMounts: [{name: a, mountPath: /a}], probes: {startup: {periodSeconds: 2}}}`
	const metadata = `{labels: {a: b}, annotations: {c: d}}`
	for i, route := range []string{
		`ingress: {hostname: a0.example, className: a, extraLabels: {a: b}, extraAnnotations: {c: d}}`,
		`gateway: {hostname: "a1.example:6443", name: a, namespace: a, sectionName: a, port: 443, extraLabels: {a: b}, extraAnnotations: {c: d}}`,
	} {
		tenant := draft(s, fmt.Sprint("demo", i))
		s.Expect(yaml.UnmarshalStrict([]byte(`{engine: Kamaji, registry: own.example, admissionControllers: [PodSecurity],
  dataStoreName: a, dataStoreSchema: b, dataStoreUsername: c, dataStoreOverrides: [{resource: /events, dataStore: d}],
  apiServer: `+component+`, controllerManager: `+component+`, scheduler: `+component+`, kine: {extraArgs: [--debug], resources: {limits: {cpu: "1"}}},
  kubelet: {configurationJSONPatches: [{op: add, path: /maxPods, value: 9}]},
  network: {serviceAddress: 192.0.2.1, advertiseAddress: 192.0.2.2, certSANs: [b.example], serviceLabels: {a: b}, `+route+`,
    additionalServicePorts: [{name: a, port: 1, targetPort: 1}], loadBalancerConfig: {loadBalancerClass: a, loadBalancerSourceRanges: [10.0.0.0/8]}},
  addons: {coreDNS: {imageTag: a}, kubeProxy: {imageRepository: a}, konnectivity: {server: {version: a, extraArgs: [-v=1]}, agent: {mode: Deployment, replicas: 2, hostNetwork: true}}},
  deployment: {nodeSelector: {a: b}, affinity: {nodeAffinity: {}}, tolerations: [{key: a}], runtimeClassName: a, serviceAccountName: a, strategy: {type: Recreate},
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}], additionalMetadata: `+metadata+`, podAdditionalMetadata: `+metadata+`,
    extraInitContainers: [{name: a}], extraContainers: [{name: b}], extraVolumes: [{name: a}], probes: {liveness: {periodSeconds: 3}}}}`), &tenant.Plane.Spec)).To(Succeed())
		tenant.Apply()

		object := testenv.Await(s, tenant.Plane.Name, tcp("", ""))
		var written struct {
			Document struct{ Spec json.RawMessage }
		}
		s.Expect(json.Unmarshal([]byte(object.GetAnnotations()["hangar.cluster.x-k8s.io/rendered"]), &written)).To(Succeed())
		stored := must(json.Marshal(object.Object["spec"]))
		// The server adds defaults to a parentRef, and a merge replaces a list whole.
		sameLists := strings.NewReplacer(`"group":"gateway.networking.k8s.io","kind":"Gateway",`, "")
		s.Expect(sameLists.Replace(string(must(jsonpatch.MergePatch(stored, written.Document.Spec))))).To(MatchJSON(sameLists.Replace(string(stored))))
		s.Expect(string(stored)).To(And(ContainSubstring(`"kine":["--debug"]`), ContainSubstring(`"certSANs":["b.example","a%d.example"]`, i), ContainSubstring(`"periodSeconds":3`)))
	}

	t.Log("A name has one owner with this engine too.")
	third := draft(s, "third")
	third.Plane.Spec.Engine = v1alpha2.EngineKamaji
	third.Plane.Spec.Network.Ingress = &v1alpha2.Ingress{Hostname: "a0.example"}
	third.Apply().AwaitStall(v1alpha2.ReasonHostnameTaken)
	s.Expect(s.Client.Get(t.Context(), s.Key("third"), tcp("", ""))).To(MatchError(ContainSubstring("not found")))
}

func TestWhatKamajiCannotServeIsRefusedByName(t *testing.T) {
	engine := &kamaji.Engine{Hosting: &hosting.Clusters{}}
	for spec, field := range map[string]string{
		`authentication: {jwt: [{}]}`: "spec.authentication.jwt",
		`audit: {}`:                   "spec.audit",
		`podSecurity: {}`:             "spec.podSecurity",
		`serviceAccounts: {issuer: "https://a.example"}`:                   "spec.serviceAccounts.issuer",
		`keyRotation: {graceSeconds: 0}`:                                   "spec.keyRotation.graceSeconds",
		`deletionPolicy: Retain`:                                           "spec.deletionPolicy",
		`rollout: {after: "2030-01-01T00:00:00Z"}`:                         "spec.rollout.after",
		`networkPolicy: {extraEgress: [{}]}`:                               "spec.networkPolicy.extraEgress",
		`deployment: {priorityClassName: a}`:                               "spec.deployment.priorityClassName",
		`deployment: {podSecurityContext: {}}`:                             "spec.deployment.podSecurityContext",
		`addons: {coreDNS: {tolerations: [{key: a}]}}`:                     "spec.addons.coreDNS.tolerations",
		`addons: {kubeProxy: {resources: {limits: {cpu: "1"}}}}`:           "spec.addons.kubeProxy.resources",
		`addons: {konnectivity: {agent: {nodeSelector: {a: b}}}}`:          "spec.addons.konnectivity.agent.nodeSelector",
		`network: {serviceAddress: api.example}`:                           "spec.network.serviceAddress",
		`network: {gateway: {hostname: a.example, name: a, namespace: a}}`: "spec.network.gateway.hostname",
	} {
		NewWithT(t).Expect(engine.Check(planetest.Valid(t, spec, ""), plane.Record{})).To(ConsistOf(HaveField("Field", field)))
	}
	rotating := planetest.Valid(t, "", "")
	rotating.RotateKeys = "1"
	NewWithT(t).Expect(engine.Check(rotating, plane.Record{})).To(ConsistOf(HaveField("Field", ContainSubstring(v1alpha2.RotateKeysAnnotation))))
}
