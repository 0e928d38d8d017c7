package kube_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const podTemplate = `
  selector: {matchLabels: {a: b}}
  template:
    metadata: {labels: {a: b}}
    spec:
      nodeSelector: {pool: a}
      tolerations: [{key: a, operator: Exists}]
      imagePullSecrets: [{name: a}]
      volumes: [{name: a, secret: {secretName: a, items: [{key: a, path: a}]}}]
      topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {a: b}}}]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: a, labelSelector: {matchLabels: {a: b}}}}]
      initContainers: [{name: i, image: a, env: [{name: A, value: a}]}]
      containers:
      - {name: a, image: a, args: [a, b], env: [{name: A, value: a}], ports: [{containerPort: 1, protocol: TCP}], volumeMounts: [{name: a, mountPath: /a}]}`

// podEdits are what people, and their tools, do to a workload.
var podEdits = map[string]string{
	"containers/-":                `{"name": "injected", "image": "b"}`,
	"containers/0/image":          `"b"`,
	"containers/0/args/-":         `"c"`,
	"containers/0/args":           `["b", "a"]`,
	"containers/0/env/-":          `{"name": "B", "value": "b"}`,
	"containers/0/env/0/value":    `"b"`,
	"containers/0/ports/-":        `{"containerPort": 2}`,
	"containers/0/volumeMounts/-": `{"name": "a", "mountPath": "/b"}`,
	"initContainers/0/env/-":      `{"name": "B", "value": "b"}`,
	"imagePullSecrets/-":          `{"name": "b"}`,
	"nodeSelector/zone":           `"b"`,
	"tolerations/-":               `{"key": "b", "operator": "Exists"}`,
	"tolerations/0/effect":        `"NoSchedule"`,
	"volumes/-":                   `{"name": "b", "emptyDir": {}}`,
	"volumes/0/secret/items/-":    `{"key": "b", "path": "b"}`,
	"topologySpreadConstraints/-": `{"maxSkew": 1, "topologyKey": "b", "whenUnsatisfiable": "DoNotSchedule"}`,
	"priorityClassName":           `"high"`,

	"topologySpreadConstraints/0/labelSelector/matchLabels/c":                                                                `"d"`,
	"affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/0/podAffinityTerm/labelSelector/matchLabels/c": `"d"`,
}

func inPod() map[string]string {
	edits := map[string]string{}
	for path, value := range podEdits {
		edits["/spec/template/spec/"+path] = value
	}
	return edits
}

// Each edit sets one value by its JSON pointer. Hangar must see drift exactly where a real apply changes the object.
func TestDriftAgreesWithServerSideApply(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	ctx, host := t.Context(), kube.Host{Client: s.Client, TakeOver: true}
	const rules = `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`
	ruleEdits := func() map[string]string {
		return map[string]string{"/rules/0/verbs/-": `"list"`, "/rules/0/resourceNames": `["a"]`}
	}
	for _, tt := range []struct {
		apiVersion, kind, body string
		edits                  map[string]string
	}{
		{"apps/v1", "Deployment", "spec:" + podTemplate, inPod()},
		{"apps/v1", "DaemonSet", "spec:" + podTemplate, inPod()},
		{"apps/v1", "StatefulSet", "spec:" + podTemplate, inPod()},
		{"v1", "Secret", `data: {a: YQ==}`, map[string]string{"/data/a": `"Yg=="`, "/data/b": `"Yg=="`}},
		{"v1", "ConfigMap", `data: {ports: a, selector: b}`, map[string]string{"/data/ports": `"b"`, "/data/b": `"b"`}},
		{"v1", "Service", `spec: {selector: {a: b}, ports: [{name: a, port: 1, protocol: TCP, targetPort: 1}]}`,
			map[string]string{"/spec/ports/-": `{"name": "b", "port": 2}`, "/spec/ports/0/targetPort": `2`, "/spec/selector/c": `"d"`}},
		{"v1", "Endpoints", `subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{name: a, port: 1}]}]`,
			map[string]string{"/subsets/0/ports/-": `{"name": "b", "port": 2}`, "/subsets/0/addresses/-": `{"ip": "192.0.2.2"}`}},
		{"discovery.k8s.io/v1", "EndpointSlice", "addressType: IPv4\nports: [{name: a, port: 1}]\nendpoints: [{addresses: [192.0.2.1], conditions: {ready: true}}]",
			map[string]string{"/ports/-": `{"name": "b", "port": 2}`, "/endpoints/-": `{"addresses": ["192.0.2.2"]}`, "/endpoints/0/conditions/terminating": `true`}},
		{"policy/v1", "PodDisruptionBudget", `spec: {maxUnavailable: 1, selector: {matchLabels: {a: b}}}`,
			map[string]string{"/spec/selector/matchLabels/c": `"d"`, "/spec/selector/matchExpressions": `[{"key": "c", "operator": "Exists"}]`}},
		{"rbac.authorization.k8s.io/v1", "Role", rules, ruleEdits()},
		{"rbac.authorization.k8s.io/v1", "ClusterRole", rules, ruleEdits()},
		{"rbac.authorization.k8s.io/v1", "RoleBinding", "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}\nsubjects: [{kind: Group, name: a}]",
			map[string]string{"/subjects/-": `{"kind": "Group", "name": "b"}`}},
		{"networking.k8s.io/v1", "Ingress", `spec: {rules: [{host: a.example}]}`, map[string]string{"/spec/rules/-": `{"host": "b.example"}`, "/spec/tls": `[{"hosts": ["a.example"]}]`}},
		{"networking.k8s.io/v1", "NetworkPolicy", `spec: {podSelector: {}, egress: [{ports: [{port: 1}], to: [{podSelector: {}}]}]}`,
			map[string]string{"/spec/podSelector/matchLabels": `{"a": "b"}`, "/spec/egress/0/ports/-": `{"port": 2}`, "/spec/egress/0/to/0/podSelector/matchLabels": `{"a": "b"}`}},
	} {
		tt.edits["/metadata/labels/added"] = `"a"`
		tt.edits["/metadata/labels/ours"] = `"b"`
		made := 0
		for path, value := range tt.edits {
			parsed := must(fixtures.Parse(fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nmetadata: {labels: {ours: a}}\n%s", tt.apiVersion, tt.kind, tt.body)))[0]
			blank := func() client.Object { return must(s.Client.Scheme().New(parsed.GroupVersionKind())).(client.Object) }
			want := blank()
			s.Expect(runtime.DefaultUnstructuredConverter.FromUnstructured(parsed.Object, want)).To(Succeed())
			made++
			want.SetName(fmt.Sprint(s.Namespace, "-", made))
			if must(s.Client.IsObjectNamespaced(want)) {
				want.SetNamespace(s.Namespace)
			}
			edited := must(kube.ApplyOver(ctx, host, blank(), want))
			s.Expect(kube.IsUpToDate(host, edited, want)).To(BeTrue(), "%s as it was applied", tt.kind)

			edit := client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op": "add", "path": %q, "value": %s}]`, path, value))
			s.Expect(s.Client.Patch(ctx, edited, edit, client.FieldOwner("someone"))).To(Succeed(), path)
			isUpToDate := kube.IsUpToDate(host, edited, want)
			applied := must(kube.ApplyOver(ctx, host, blank(), want))
			s.Expect(isUpToDate).To(Equal(contentOf(applied) == contentOf(edited)), "%s after a change of %s", tt.kind, path)
		}
	}
}

// contentOf spells out an object without what any write changes.
func contentOf(object client.Object) string {
	fields := must(runtime.DefaultUnstructuredConverter.ToUnstructured(object))
	fields["metadata"] = object.GetLabels()
	delete(fields, "apiVersion")
	delete(fields, "kind")
	return string(must(yaml.Marshal(fields)))
}
