package builtin_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

type schema = apiextensionsv1.JSONSchemaProps

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ourSpecs gives the spec's schema in each version of one of our CRDs.
func ourSpecs(plural string) (ours []schema) {
	file := filepath.Join(must(toolbox.RepositoryRoot()), "config/crd/bases", "controlplane.cluster.x-k8s.io_"+plural+".yaml")
	for _, version := range must(fixtures.ReadCRDs(file))[0].Spec.Versions {
		ours = append(ours, version.Schema.OpenAPIV3Schema.Properties["spec"])
	}
	return ours
}

// specs gives the spec's schema in one of Kamaji's CRDs, and in each version of ours.
func specs(t *testing.T, folder, plural string) (theirs schema, ours []schema) {
	path, present := toolbox.Shared("reference/crds/" + folder + "controlplane.cluster.x-k8s.io_" + plural + ".yaml")
	if !present {
		t.Skip("Kamaji's real CRDs are not beside this checkout, in ../shared/reference/crds.")
	}
	return must(fixtures.ReadCRDs(path))[0].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], ourSpecs(plural)
}

func missing(path string, theirs, ours schema) (paths []string) {
	if theirs.Type != ours.Type {
		return []string{path}
	}
	if theirs.Items != nil {
		return missing(path+"[]", *theirs.Items.Schema, *ours.Items.Schema)
	}
	for name, field := range theirs.Properties {
		if _, ok := ours.Properties[name]; !ok {
			paths = append(paths, path+"."+name)
		} else {
			paths = append(paths, missing(path+"."+name, field, ours.Properties[name])...)
		}
	}
	return paths
}

func TestNoFieldOfKamajisIsMissing(t *testing.T) {
	for _, folder := range []string{"", "v1alpha1/"} {
		for _, plural := range []string{"kamajicontrolplanes", "kamajicontrolplanetemplates"} {
			theirs, ours := specs(t, folder, plural)
			NewWithT(t).Expect(ours).To(And(HaveLen(2), HaveEach(WithTransform(func(ours schema) []string { return missing("spec", theirs, ours) }, BeEmpty()))))
		}
	}
}

// samples are values for the fields that one made from the type would not suit. Those of Kubernetes' own types are passed on whole.
var samples = map[string]string{
	"version": "v1.33.1", "serviceType": "ClusterIP", "cgroupfs": "cgroupfs", "mode": "Deployment", "preferredAddressTypes": "[Hostname]",
	"advertiseAddress": "192.0.2.2", "dnsServiceIPs": "[10.96.0.53]", "loadBalancerSourceRanges": "[10.0.0.0/8]", "hostNetwork": "false",
	"resources": `{limits: {cpu: "1"}}`, "affinity": "{nodeAffinity: {}}", "strategy": "{type: Recreate}", "securityContext": "{runAsUser: 7}",
	"configurationJSONPatches": "[{op: add, path: /maxPods, value: 9}]", "dataStoreOverrides": "[{resource: /events, dataStore: other}]",
	"config": "{mode: ipvs}", "after": `"2030-01-01T00:00:00Z"`, "remediationGate": "{pods: []}", "podSecurityContext": "{runAsUser: 7}",
	"tolerations": "[{key: a}]", "topologySpreadConstraints": "[{topologyKey: a}]", "additionalServicePorts": "[{name: a, port: 7}]",
	"extraEgress": "[{}]", "dataStoreSelector": "{}", "issuer": "https://a.example", "level": "Request", "policy": "{rules: [{level: None}]}", "exemptNamespaces": "[a]",
	"jwt":              `[{issuer: {url: "https://a.example", audiences: [a]}, claimMappings: {username: {claim: sub, prefix: ""}}}]`,
	"schedules":        `[{sleep: "0 20 * * *", wake: "0 7 * * *"}]`,
	"imagePullSecrets": "[{name: a}]", "address": "240.0.0.7", "loadBalancerIP": "192.0.2.3",
	"extraVolumeMounts": "[{name: a}]", "extraVolumes": "[{name: a}]", "extraContainers": "[{name: a}]", "extraInitContainers": "[{name: a}]",
}

// surroundings are what a block needs before one of its fields can be varied.
var surroundings = map[string]string{
	"network.ingress": "{hostname: base.example}", "network.gateway": "{hostname: base.example, name: base, namespace: base}",
}

// render gives a spec's Deployment and the rest that it comes to, or the problems with it.
func render(t *testing.T, spec map[string]any) (deployment *appsv1.Deployment, note rollout.Note, rest []any, refusal string) {
	p, problems := planetest.Resolve(t, string(must(json.Marshal(spec))), "")
	if len(problems) == 0 {
		problems = (&builtin.Engine{Hosting: &hosting.Clusters{}, OwnImage: "hangar"}).Check(p, plane.Record{})
	}
	if len(problems) > 0 {
		return nil, note, nil, problems.ToAggregate().Error()
	}
	service := expose.Service(p, plane.Record{})
	offer, _ := expose.Offer(p, service)
	exposure := plane.NewExposure(offer.Endpoint, nil, offer, p.Spec.Network.AdvertiseAddress)
	inputs := workload.Inputs{Exposure: exposure, Issuers: lifecycle.IssuersOf(plane.Record{}, p), Replicas: p.Replicas, Placement: p.WantedPlacement("id"), Storage: datastore.Connection{Files: pki.Files{datastore.KineFile: []byte("postgres://")}}}
	deployment = must(workload.Deployment(p, inputs, &appsv1.Deployment{}))
	_, note, err := workload.Notes(p, inputs, &appsv1.Deployment{}, deployment)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	rest = []any{inputs.Placement, service, offer, must(tenant.Render(p, tenant.Inputs{Exposure: exposure}))}
	if p.Spec.Network.Ingress != nil {
		rest = append(rest, expose.Ingress(p, p.UsedNames(plane.Record{})))
	}
	if p.Spec.Network.Gateway != nil {
		routes, _ := expose.Routes(p, p.UsedNames(plane.Record{}), nil)
		rest = append(rest, routes)
	}
	return deployment, note, rest, ""
}

// outcome is everything that a spec comes to, or the problems with it.
func outcome(t *testing.T, spec map[string]any) (rendered, refusal string) {
	deployment, _, rest, refusal := render(t, spec)
	return string(must(json.Marshal(append(rest, deployment)))), refusal
}

// varyEachField visits each field of a spec's schema, with a spec that lacks it and one that has it. It returns how many there are.
func varyEachField(t *testing.T, spec schema, visit func(path []string, without, with map[string]any)) (count int) {
	g := NewWithT(t)
	parse := func(text string) (value any) {
		g.Expect(yaml.Unmarshal([]byte(text), &value)).To(Succeed())
		return value
	}
	var walk func(path []string, field schema, base map[string]any)
	walk = func(path []string, field schema, base map[string]any) {
		name, dotted := path[len(path)-1], strings.Join(path, ".")
		with := func(value any) map[string]any {
			spec := runtime.DeepCopyJSON(base)
			g.Expect(unstructured.SetNestedField(spec, value, path...)).To(Succeed())
			return spec
		}
		if len(field.Properties) > 0 && samples[name] == "" {
			inner := with(parse(cmp.Or(surroundings[dotted], "{}")))
			if dotted == "addons.nodeProxy" { // it needs a router
				inner["network"] = map[string]any{"ingress": parse(surroundings["network.ingress"])}
			}
			for _, child := range slices.Sorted(maps.Keys(field.Properties)) {
				walk(append(slices.Clone(path), child), field.Properties[child], inner)
			}
			return
		}
		if dotted == "addons.konnectivity.agent.replicas" { // the schema allows it only in this mode
			g.Expect(unstructured.SetNestedField(base, "Deployment", "addons", "konnectivity", "agent", "mode")).To(Succeed())
		}
		count++
		byType := map[string]string{"string": "other", "integer": "7", "boolean": "false", "array": "[Other]", "object": "{a: b}"}
		visit(path, base, with(parse(cmp.Or(samples[name], byType[field.Type]))))
	}
	for name, field := range spec.Properties {
		walk([]string{name}, field, map[string]any{})
	}
	return count
}

func TestEveryFieldOfKamajisChangesWhatIsRenderedOrIsRefused(t *testing.T) {
	g := NewWithT(t)
	theirs, _ := specs(t, "", "kamajicontrolplanes")
	delete(theirs.Properties, "controlPlaneEndpoint") // it is published, not rendered, and has tests of its own
	refused := sets.New[string]()
	tried := varyEachField(t, theirs, func(path []string, without, with map[string]any) {
		dotted := strings.Join(path, ".")
		before, _ := outcome(t, without)
		after, refusal := outcome(t, with)
		if refusal != "" {
			g.Expect(refusal).To(ContainSubstring("spec."+path[0]), dotted)
			refused.Insert(path[0] + "." + path[min(1, len(path)-1)])
		} else {
			g.Expect(after == before).To(BeFalse(), "%s is ignored", dotted)
		}
	})
	g.Expect(tried).To(BeNumerically(">", 100))
	g.Expect(sets.List(refused)).To(ConsistOf("deployment.externalClusterReference"), "which needs its feature gate")
}

// The other engine has a list of the fields that it serves, and one that is missing from it would be refused.
func TestTheKamajiEngineTakesEveryFieldOfKamajis(t *testing.T) {
	theirs, _ := specs(t, "", "kamajicontrolplanes")
	engine := &kamaji.Engine{Hosting: &hosting.Clusters{Allow: true, AllowForeignSecret: true}}
	varyEachField(t, theirs, func(path []string, _, with map[string]any) {
		p, _ := planetest.Resolve(t, string(must(json.Marshal(with))), "")
		NewWithT(t).Expect(engine.Check(p, plane.Record{Served: true})).To(BeEmpty(), strings.Join(path, "."))
	})
}

// An edit that did not count as one would wait for a turn, as if it were Hangar's own change.
func TestEveryFieldThatChangesThePodsCountsAsAsked(t *testing.T) {
	g, changing := NewWithT(t), 0
	varyEachField(t, ourSpecs("kamajicontrolplanes")[0], func(path []string, without, with map[string]any) {
		_, before, _, _ := render(t, without)
		if _, after, _, refusal := render(t, with); refusal == "" && after.Template != before.Template {
			changing++
			g.Expect(after.Asked).NotTo(Equal(before.Asked), strings.Join(path, "."))
		}
	})
	g.Expect(changing).To(BeNumerically(">", 80))
}

func TestVersionOutsideTheRangeIsRefused(t *testing.T) {
	for _, version := range []string{"v1.30.9", "v1.37.0"} {
		_, refusal := outcome(t, map[string]any{"version": version})
		NewWithT(t).Expect(refusal).To(And(ContainSubstring("spec.version"), ContainSubstring("from v1.31 to v1.36")))
	}
}

func TestANewHangarGivesTheNodeProxysSidecarItsImageInTurn(t *testing.T) {
	g := NewWithT(t)
	p := planetest.Valid(t, `{network: {ingress: {hostname: a.example}}, addons: {nodeProxy: {image: copy.example/hangar}}}`, "")
	noteFor := func(own string) rollout.Note {
		inputs := workload.Inputs{OwnImage: own}
		_, note, err := workload.Notes(p, inputs, &appsv1.Deployment{}, must(workload.Deployment(p, inputs, &appsv1.Deployment{})))
		g.Expect(err).NotTo(HaveOccurred())
		return note
	}
	well := plane.Pods{Wanted: 1, Total: 1, Ready: 1, UpToDate: 1}
	facts := rollout.Facts{Running: noteFor("hangar:v1"), Wanted: noteFor("hangar:v2"), Pods: well, Progress: rollout.Progress{IsComplete: true}, SpecReplicas: 1}
	g.Expect(rollout.Decide(facts)).To(Equal(rollout.NeedsTurn))
}
