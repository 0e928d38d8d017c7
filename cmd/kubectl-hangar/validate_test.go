package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/validate"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const planeHead = "apiVersion: controlplane.cluster.x-k8s.io/v1alpha2\nkind: KamajiControlPlane\n"

// clusterWith is a Cluster and its control plane, whose spec has those fields, and a version unless they give one.
func clusterWith(name, fields string) string {
	if !strings.HasPrefix(fields, "version:") {
		fields = "version: v1.34.3, " + fields
	}
	return fmt.Sprintf(`apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: %[1]s}
spec: {controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KamajiControlPlane, name: %[1]s}}
---
`+planeHead+`metadata: {name: %[1]s}
spec: {%[2]s}
`, name, fields)
}

func reportOn(t *testing.T, file string, flags ...string) (report validate.Report) {
	t.Helper()
	g, got := NewWithT(t), offline(t, append([]string{"validate", "-o", "json", "-f", file}, flags...)...)
	g.Expect(json.Unmarshal([]byte(got.Out), &report)).To(Succeed(), got.Err)
	g.Expect(got.Code).To(Equal(min(report.Invalid, 1)))
	return report
}

// A refusal is what the real API server and the real manager have said of a new object. Both are empty if they take it.
type refusal struct{ atApply, byManager string }

func submit(s *testenv.Site, object *unstructured.Unstructured) refusal {
	object.SetNamespace(s.Namespace)
	if err := s.Client.Create(s.T.Context(), object, client.FieldValidation(metav1.FieldValidationStrict)); err != nil {
		return refusal{atApply: err.Error()}
	}
	if object.GetKind() != v1alpha2.Kind {
		return refusal{}
	}
	var stall *metav1.Condition
	s.Eventually(func() *metav1.Condition {
		stall = meta.FindStatusCondition(testenv.Await(s, object.GetName(), &v1alpha2.KamajiControlPlane{}).Status.Conditions, v1alpha2.StalledCondition)
		return stall
	}).ShouldNot(BeNil())
	if stall.Reason == string(v1alpha2.ReasonInvalidSpec) {
		return refusal{byManager: stall.Message}
	}
	return refusal{}
}

// expectAgreement demands the same verdict, for the same fields, and from the manager in the same words.
func expectAgreement(s *testenv.Site, result validate.Result, actual refusal, what string) {
	s.T.Helper()
	s.Expect(len(result.Errors) > 0).To(Equal(actual != refusal{}), "%s: %v, against %v", what, result.Errors, actual)
	if actual.byManager != "" {
		s.Expect(actual.byManager).To(HavePrefix(strings.Join(result.Errors, "; ")+"."), what)
		return
	}
	for _, message := range result.Errors {
		s.Expect(actual.atApply).To(ContainSubstring(regexp.MustCompile(`^[^: ]+`).FindString(message)), what)
	}
}

const destinationFields = "destination: {url: 's3://bucket/path', secretName: a, encryptionSecretName: a}"

// refusedAtApply are specs that CEL can see through, by the field that it names.
var refusedAtApply = map[string]string{
	"version: latest": "spec.version",
	"version: v1.34":  "spec.version",
	"backup: {schedule: every hour, " + destinationFields + "}":                             "spec.backup.schedule",
	"backup: {schedule: '0 0 * * * *', " + destinationFields + "}":                          "spec.backup.schedule",
	"backup: {destination: {url: 'file:///tmp', secretName: a, encryptionSecretName: a}}":   "spec.backup.destination.url",
	"restore: {source: {url: 's3://key:secret@a', secretName: a, encryptionSecretName: a}}": "spec.restore.source.url",
	"network: {serviceAddress: 'a.example:6443'}":                                           "spec.network.serviceAddress",
	"network: {advertiseAddress: a.example}":                                                "spec.network.advertiseAddress",
	"network: {certSANs: [a.example, 'https://b.example']}":                                 "spec.network.certSANs[1]",
	"network: {dnsServiceIPs: [10.96.0]}":                                                   "spec.network.dnsServiceIPs[0]",
	"addons: {coreDNS: {dnsServiceIPs: [ten]}}":                                             "spec.addons.coreDNS.dnsServiceIPs[0]",
	"network: {loadBalancerConfig: {loadBalancerSourceRanges: [192.0.2.1]}}":                "spec.network.loadBalancerConfig.loadBalancerSourceRanges[0]",
	"network: {ingress: {hostname: 'https://a.example'}}":                                   "spec.network.ingress.hostname",
	"network: {gateway: {name: a, namespace: a, hostname: 'a.example/path'}}":               "spec.network.gateway.hostname",
	"serviceAccounts: {issuer: 'http://a.example'}":                                         "spec.serviceAccounts.issuer",
	"audit: {level: Request, policy: {rules: [{level: None}]}}":                             "spec.audit.level",
	"networkPolicy: {disabled: true, extraEgress: [{}]}":                                    "spec.networkPolicy.extraEgress",
	"dataStoreName: a, dataStoreSelector: {matchLabels: {a: b}}":                            "spec.dataStoreSelector",
}

// otherwiseInvalid are the kinds of invalid spec that the other tests have, with the field of each.
var otherwiseInvalid = map[string]string{
	"replicas: -1":     "spec.replicas",
	"replicas: two":    "spec.replicas",
	"replica: 1":       "spec.replica",
	"engine: builtin":  "spec.engine",
	"version: v1.99.0": "spec.version",
	"network: {serviceType: ClusterIP, loadBalancerConfig: {loadBalancerClass: a}}":    "spec.network.loadBalancerConfig.loadBalancerClass",
	"network: {ingress: {hostname: a}, gateway: {name: a, namespace: a, hostname: a}}": "spec.network.gateway",
	"network: {dnsServiceIPs: [192.0.2.10]}":                                           "spec.network.dnsServiceIPs[0]",
	"network: {serviceLabels: {kamaji.clastix.io/name: other}}":                        "spec.network.serviceLabels",
	"network: {serviceType: NodePort}, addons: {talos: {}}":                            "spec.addons.talos",
	"addons: {konnectivity: {agent: {mode: DaemonSet, replicas: 2}}}":                  "spec.addons.konnectivity.agent.replicas",
	"addons: {konnectivity: {server: {port: 6443}}}":                                   "spec.addons.konnectivity.server.port",
	"addons: {kubeProxy: {config: {noSuchKey: 1}}}":                                    "spec.addons.kubeProxy.config",
	"addons: {coreDNS: {extraConfig: 'corp.example {'}}":                               "spec.addons.coreDNS.extraConfig",
	"kubelet: {preferredAddressTypes: [Hostname, Hostname]}":                           "spec.kubelet.preferredAddressTypes",
	"kubelet: {configurationJSONPatches: [{op: add, path: /noSuchKey, value: 1}]}":     "spec.kubelet.configurationJSONPatches",
	"apiServer: {extraArgs: [--v=2, --etcd-prefix=/other]}":                            "spec.apiServer.extraArgs[1]",
	"audit: {policy: {rules: [{level: metadata}]}}":                                    "spec.audit.policy.rules[0].level",
	"audit: {}, apiServer: {extraArgs: [--audit-policy-file=/a]}":                      "spec.apiServer.extraArgs[0]",
	"podSecurity: {exemptNamespaces: ['a*']}":                                          "spec.podSecurity.exemptNamespaces[0]",
	"scheduler: {extraArgs: [--kubeconfig, /other]}":                                   "spec.scheduler.extraArgs[0]",
	"apiServer: {extraVolumeMounts: [{name: a, mountPath: /etc/kubernetes/pki/a.crt, subPath: a}]}, deployment: {extraVolumes: [{name: a, secret: {secretName: a}}]}": "spec.apiServer.extraVolumeMounts[0].mountPath",
	"controllerManager: {extraArgs: [--cluster-signing-key-file=/a]}":                                                                                                 "spec.controllerManager.extraArgs[0]",
	"deployment: {extraVolumes: [{name: a, hostPath: {path: /}}]}":                                                                                                    "spec.deployment.extraVolumes[0]",
	"deployment: {priorityClassName: system-node-critical}":                                                                                                           "spec.deployment.priorityClassName",
	"deployment: {externalClusterReference: {kubeconfigSecretName: a, kubeconfigSecretKey: a, deploymentNamespace: a}}":                                               "spec.deployment.externalClusterReference",
	"dataStoreSchema: 'a b'":                                                                   "spec.dataStoreSchema",
	"dataStoreOverrides: [{resource: events, dataStore: a}]":                                   "spec.dataStoreOverrides[0].resource",
	"backup: {schedule: '0 0 30 2 *', " + destinationFields + "}":                              "spec.backup.schedule",
	"backup: {destination: {url: 's3://a?profile=b', secretName: a, encryptionSecretName: a}}": "spec.backup.destination.url",
	"restore: {identity: Keep}":                                                                "spec.restore",
	"authentication: {jwt: [{issuer: {url: 'https://a.example', audiences: [a, b]}, claimMappings: {username: {claim: sub, prefix: a}}}]}": "spec.authentication.jwt[0].issuer.audienceMatchPolicy",
	"engine: Kamaji, addons: {talos: {}}":    "spec.addons.talos",
	"engine: Kamaji, deletionPolicy: Retain": "spec.deletionPolicy",
}

// odd are valid specs that a rule could be too strict for.
var odd = []string{
	"version: 1.34.3", "version: v1.34.3+vendor.1", "version: v1.35.0-rc.1",
	"backup: {schedule: '', " + destinationFields + "}",
	"backup: {schedule: '@midnight', " + destinationFields + "}",
	"backup: {schedule: ' */15  1,2-4 ? JAN-mar Mon ', " + destinationFields + "}",
	"backup: {destination: {url: 'AZBLOB://$root?endpoint=https://a.example', secretName: a, encryptionSecretName: a}}",
	"network: {serviceAddress: '', advertiseAddress: '', certSANs: ['*.A.example', '2001:db8::1', 192.0.2.1], dnsServiceIPs: null}",
	"network: {serviceAddress: Nodes.Example, advertiseAddress: '2001:db8::1', loadBalancerConfig: {loadBalancerSourceRanges: [' 192.0.2.1/24']}}",
	"network: {ingress: {hostname: 'A.example:8443'}}",
	"dataStoreName: '', dataStoreSelector: {}, serviceAccounts: {issuer: null}, networkPolicy: {disabled: true, extraEgress: []}",
}

func TestValidateAgreesWithTheAPIServerAndTheManager(t *testing.T) {
	s := env.NewSite(t)
	specs, manifests := slices.Concat(slices.Sorted(maps.Keys(refusedAtApply)), slices.Sorted(maps.Keys(otherwiseInvalid)), odd), []string{}
	for i, spec := range specs {
		manifests = append(manifests, clusterWith(fmt.Sprint("case-", i), spec))
	}
	results := reportOn(t, writeFile(t, "all.yaml", strings.Join(manifests, "---\n"))).Results
	for i, spec := range specs {
		objects := must(fixtures.Parse([]byte(manifests[i])))
		s.Expect(submit(s, objects[0])).To(BeZero())
		actual := submit(s, objects[1])
		expectAgreement(s, results[i], actual, spec)
		switch {
		case refusedAtApply[spec] != "":
			s.Expect(actual.atApply).To(ContainSubstring(refusedAtApply[spec]+": "), spec)
		case otherwiseInvalid[spec] != "":
			s.Expect(results[i].Errors).To(ContainElement(HavePrefix(otherwiseInvalid[spec])), spec)
		default:
			s.Expect(actual).To(BeZero(), spec)
		}
	}
}

func TestValidateAgreesOnManifestsThatPeopleWrote(t *testing.T) {
	dir, isPresent := toolbox.Shared("manifests")
	if !isPresent {
		t.Skip("The manifests are not beside this checkout, in ../shared/manifests.")
	}
	files := must(filepath.Glob(filepath.Join(dir, "*.yaml")))
	NewWithT(t).Expect(files).NotTo(BeEmpty())
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			s, results := env.NewSite(t), reportOn(t, file).Results
			var ours []*unstructured.Unstructured
			for _, object := range must(fixtures.Parse(must(os.ReadFile(file)))) {
				if strings.HasPrefix(object.GetKind(), v1alpha2.Kind) {
					ours = append(ours, object)
				}
				if object.GetKind() == clusterv1.ClusterKind {
					s.Create(asStoredCluster(s, object))
				}
			}
			s.Expect(results).To(HaveLen(len(ours)))
			for i, object := range ours {
				actual := submit(s, object)
				if object.GetKind() != v1alpha2.Kind && actual.atApply == "" {
					actual, results[i] = submitUnpatched(s, object), asUnpatched(results[i])
				}
				expectAgreement(s, results[i], actual, object.GetName())
				t.Log(results[i].Errors, results[i].Warnings)
			}
		})
	}
}

// submitUnpatched makes the control plane that a ClusterClass without patches would make of a template.
func submitUnpatched(s *testenv.Site, template *unstructured.Unstructured) refusal {
	objects := must(fixtures.Parse([]byte(clusterWith("unpatched", ""))))
	spec, _, _ := unstructured.NestedMap(template.Object, "spec", "template", "spec")
	spec["version"] = "v1.36.0"
	objects[1].Object["spec"] = spec
	s.Expect(submit(s, objects[0])).To(BeZero())
	return submit(s, objects[1])
}

// asUnpatched is a template's result as that control plane would have it.
func asUnpatched(template validate.Result) (result validate.Result) {
	for _, message := range slices.Sorted(slices.Values(slices.Concat(template.Errors, template.Warnings))) {
		result.Errors = append(result.Errors, strings.TrimPrefix(message, "spec.template."))
	}
	return result
}

// asStoredCluster stands in for Cluster API's conversion webhook, for the fields that Hangar's checks read.
func asStoredCluster(s *testenv.Site, written *unstructured.Unstructured) *clusterv1.Cluster {
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: written.GetName()}}
	network, _, _ := unstructured.NestedFieldNoCopy(written.Object, "spec", "clusterNetwork")
	s.Expect(json.Unmarshal(must(json.Marshal(network)), &cluster.Spec.ClusterNetwork)).To(Succeed())
	name, _, _ := unstructured.NestedString(written.Object, "spec", "controlPlaneRef", "name")
	cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: v1alpha2.GroupVersion.Group, Kind: v1alpha2.Kind, Name: cmp.Or(name, "none")}
	return cluster
}

func TestValidateTakesWhatKubectlTakesAndMissesNoSlip(t *testing.T) {
	g, invalid := NewWithT(t), clusterWith("demo", "version: v1.99.0")
	want := reportOn(t, writeFile(t, "plain.yaml", invalid)).Results[0].Errors
	g.Expect(want).To(ConsistOf(HavePrefix("spec.version")))
	objects := must(fixtures.Parse([]byte(invalid)))
	var inUTF16 []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + invalid)) {
		inUTF16 = append(inUTF16, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"windows.yaml": "\ufeff" + strings.ReplaceAll(invalid, "\n", "\r\n"),
		"utf16.yaml":   string(inUTF16),
		"empty.yml":    "# a comment\n---\n---\n" + invalid + "---\n",
		"stream.json":  string(must(objects[0].MarshalJSON())) + string(must(objects[1].MarshalJSON())),
		"list.yaml":    string(must(yaml.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}))),
	} {
		g.Expect(reportOn(t, filepath.Dir(writeFile(t, name, text))).Results).To(ConsistOf(HaveField("Errors", want)), name)
	}

	valid, store := clusterWith("demo", ""), "apiVersion: hangar.cluster.x-k8s.io/v1alpha1\nkind: DataStore\nmetadata: {name: a}\nspec: "
	for text, field := range map[string]string{
		strings.Replace(valid, "\nkind: KamajiControlPlane", "\nkind: kamajicontrolplane", 1):             "kind",
		strings.Replace(valid, "\nkind: KamajiControlPlane", "\nkind: KamajiControlPane", 1):              "kind",
		strings.Replace(valid, "v1alpha2", "v1beta1", 1):                                                  "apiVersion",
		strings.Replace(valid, "apiVersion: controlplane.", "apiVersion: ", 1):                            "apiVersion",
		strings.Replace(valid, "spec: {version", "Spec: {version", 1):                                     "Spec",
		strings.Replace(valid, "spec: {control", "spec: {clusterNetwork: {apiServerPort: a}, control", 1): "Cluster demo",
		clusterWith("1st", ""): "metadata.name",
		strings.Replace(store, "DataStore", "DataStores", 1) + "{}":                    "kind",
		store + "{managed: {size: 100Mi}}":                                             "spec.managed.size",
		store + "{managed: {quota: 5Gi}}":                                              "spec.managed.quota",
		store + "{managed: {image: 'etcd:3.6.5'}}":                                     "spec.managed.image",
		store + "{managed: {}, backup: {schedule: hourly, " + destinationFields + "}}": "spec.backup.schedule",
		store + "{driver: MySQL, endpoints: ['db:99999'], basicAuth: {username: {content: YQ==}, password: {content: YQ==}}}": "spec.endpoints[0]",
	} {
		g.Expect(reportOn(t, writeFile(t, "slip.yaml", text)).Results).To(ConsistOf(HaveField("Errors", ContainElement(HavePrefix(field)))), text)
	}
	g.Expect(offline(t, "validate", "-f", writeFile(t, "broken.yaml", valid+"---\na: [\n"))).To(exits(1, "is valid", "broken.yaml"))
	g.Expect(offline(t, "validate", "-f", writeFile(t, "mac.yaml", strings.ReplaceAll(invalid, "\n", "\r")))).To(fails("mac.yaml has lines that end in CR alone"))
	g.Expect(offline(t, "validate", "-f", writeFile(t, "nothing.yaml", "# nothing\n"))).To(fails("holds no object"))
	g.Expect(offline(t, "validate", "-f", writeFile(t, "valid.yaml", valid))).To(succeeds("Skipped, since they need a cluster:\n  whether"))
}

func TestValidateFailsOnlyForWhatItCanKnow(t *testing.T) {
	g := NewWithT(t)
	errorsIn := func(text string, flags ...string) []string {
		return reportOn(t, writeFile(t, "cluster.yaml", text), flags...).Results[0].Errors
	}
	onNode := clusterWith("demo", "deployment: {priorityClassName: system-node-critical}")
	g.Expect(errorsIn(onNode, "--privileged-namespaces=default")).To(BeEmpty())
	g.Expect(errorsIn(onNode + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {pod-security.kubernetes.io/enforce: privileged}}}")).To(BeEmpty())
	g.Expect(errorsIn(clusterWith("demo", "deletionPolicy: Retain"), "--default-engine=Kamaji")).To(HaveLen(1))
	_, alone, _ := strings.Cut(clusterWith("demo", "network: {dnsServiceIPs: [192.0.2.10]}"), "---\n")
	g.Expect(errorsIn(alone)).To(BeEmpty(), "its Cluster may have that range")
	g.Expect(errorsIn(`{apiVersion: hangar.cluster.x-k8s.io/v1alpha1, kind: HostnameClaim, metadata: {name: a.example},
  holders: [{router: {kind: Ingress}, namespace: a, controlPlane: a, cluster: a}]}`)).To(BeEmpty(), "Hangar has no checks of its own for this kind")

	const template = `apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlaneTemplate
metadata: {name: a}
spec: {template: {spec: {network: {advertiseAddress: PLACEHOLDER}}}}
`
	class := func(path string) string {
		return template + `---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: a}
spec:
  controlPlane: {templateRef: {kind: KamajiControlPlaneTemplate, name: a}}
  patches: [{name: a, definitions: [{selector: {kind: KamajiControlPlaneTemplate}, jsonPatches: [{op: add, path: ` + path + `}]}]}]`
	}
	g.Expect(errorsIn(template)).To(BeEmpty())
	g.Expect(errorsIn(class("/spec/template/spec/network/advertiseAddress"))).To(BeEmpty())
	g.Expect(errorsIn(class("/spec/template/spec/networkPolicy"))).To(ConsistOf(HavePrefix("spec.template.spec.network.advertiseAddress")))
}

func TestNoRuleRefusesAnUpdateOfWhatIsStored(t *testing.T) {
	s := new(testenv.Environment).Second(t)
	g, ctx := NewWithT(t), t.Context()
	var definition apiextensionsv1.CustomResourceDefinition
	g.Expect(s.Client.Get(ctx, client.ObjectKey{Name: "kamajicontrolplanes." + v1alpha2.GroupVersion.Group}, &definition)).To(Succeed())
	withRules := must(json.Marshal(definition.Spec))
	install := func(spec []byte) {
		g.Expect(s.Client.Patch(ctx, &definition, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": %s}`, spec)))).To(Succeed())
	}
	objectOf := func(name, spec string) *unstructured.Unstructured {
		object := must(fixtures.Parse([]byte(clusterWith(name, spec))))[1]
		object.SetNamespace(corev1.NamespaceDefault)
		return object
	}

	install(bytes.ReplaceAll(withRules, []byte("x-kubernetes-validations"), []byte("x-dropped")))
	stored := []*unstructured.Unstructured{objectOf("1st.plane", "")}
	for spec := range refusedAtApply {
		stored = append(stored, objectOf(fmt.Sprint("case-", len(stored)), spec))
	}
	for _, object := range stored {
		g.Eventually(func() error { return s.Client.Create(ctx, object) }, testenv.Patience).Should(Succeed())
	}
	install(withRules)
	g.Eventually(func() error { return s.Client.Create(ctx, objectOf("2nd", ""), client.DryRunAll) }, testenv.Patience).Should(MatchError(ContainSubstring("must start with a letter")))

	for _, object := range stored {
		const edit = `{"metadata": {"finalizers": ["a.example/b"]}, "spec": {"replicas": 3, "controlPlaneEndpoint": {"host": "192.0.2.1"}, "network": {"serviceLabels": {"a": "b"}},
			"audit": {"webhook": {"kubeconfigSecretName": "a"}}}}`
		g.Expect(s.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(edit)))).To(Succeed())
		g.Expect(s.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(`{"status": {"ready": true}}`)))).To(Succeed())
	}
}
