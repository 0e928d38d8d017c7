package kube

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A mergeRule says how server-side apply treats the value at one path. Where there is none, a map is merged key by key,
// and a list is replaced whole, though the server may add defaults to its items.
type mergeRule int

const (
	// mergedList is merged item by item, so others' items in it stay, and are not drift.
	mergedList mergeRule = iota + 1
	// exact is replaced whole and gets no defaults, so anything that is added to it is drift.
	exact
)

// mergeRules has the rules by kind and path. A list's items have the path of the list.
// TestDriftAgreesWithServerSideApply checks them against a real API server. A new kind needs its rows in both.
var mergeRules = map[string]map[string]mergeRule{
	"Service":             {".spec.ports": mergedList, ".spec.selector": exact},
	"Deployment":          workloadRules,
	"DaemonSet":           workloadRules,
	"StatefulSet":         workloadRules,
	"PodDisruptionBudget": {".spec.selector": exact},
	"Role":                {".rules": exact},
	"ClusterRole":         {".rules": exact},
	"EndpointSlice":       {".endpoints.conditions": exact},
	"NetworkPolicy":       {".spec.podSelector": exact, ".spec.ingress.from": exact, ".spec.egress.to": exact},
}

// everyKindsRules are those of the metadata.
var everyKindsRules = map[string]mergeRule{".metadata.ownerReferences": mergedList, ".metadata.finalizers": mergedList}

var workloadRules = func() map[string]mergeRule {
	const pod = ".spec.template.spec."
	rules := map[string]mergeRule{
		".spec.selector":                                exact,
		pod + "nodeSelector":                            exact,
		pod + "tolerations":                             exact,
		pod + "volumes":                                 mergedList,
		pod + "imagePullSecrets":                        mergedList,
		pod + "topologySpreadConstraints":               mergedList,
		pod + "topologySpreadConstraints.labelSelector": exact,
	}
	for _, affinity := range []string{"nodeAffinity", "podAffinity", "podAntiAffinity"} {
		rules[pod+"affinity."+affinity+".requiredDuringSchedulingIgnoredDuringExecution"] = exact
		rules[pod+"affinity."+affinity+".preferredDuringSchedulingIgnoredDuringExecution"] = exact
	}
	for _, containers := range []string{"containers", "initContainers"} {
		rules[pod+containers] = mergedList
		for _, list := range []string{"env", "ports", "volumeMounts", "volumeDevices"} {
			rules[pod+containers+"."+list] = mergedList
		}
	}
	return rules
}()

// satisfies says whether applying the intent would leave the object as it is. It asks no server, so it
// allows for what servers add: defaults, and other managers' fields.
func satisfies(object client.Object, intent *unstructured.Unstructured) bool {
	have, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return false
	}
	have["apiVersion"], have["kind"] = intent.GetAPIVersion(), intent.GetKind()
	return contains(intent.GetKind(), "", have, intent.Object)
}

// contains says whether the value at a path of an object of that kind has all that is wanted there.
func contains(kind, path string, have, want any) bool {
	rule := cmp.Or(mergeRules[kind][path], everyKindsRules[path])
	if rule == exact && want != nil {
		return equality.Semantic.DeepEqual(have, want)
	}
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		have, _ := have.(map[string]any)
		for key, value := range want {
			if !contains(kind, path+"."+key, have[key], value) {
				return false
			}
		}
		return true
	case []any:
		have, _ := have.([]any)
		isItem := func(have, want any) bool { return contains(kind, path, have, want) }
		if rule != mergedList {
			return slices.EqualFunc(have, want, isItem)
		}
		return !slices.ContainsFunc(want, func(want any) bool {
			return !slices.ContainsFunc(have, func(have any) bool { return isItem(have, want) })
		})
	default:
		return have == want
	}
}
