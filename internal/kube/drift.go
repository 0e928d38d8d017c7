package kube

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	// mergedLists are merged item by item when applied, so others' items in them stay, and are not drift.
	mergedLists = sets.New("containers", "initContainers", "volumes", "volumeMounts", "env", "ports",
		"ownerReferences", "topologySpreadConstraints")
	// atomicMaps are replaced whole when applied, so an added key in them is drift.
	atomicMaps = sets.New("selector", "nodeSelector", "matchLabels")
)

// satisfies says whether applying the intent would leave the object as it is. It asks no server, so it
// allows for what servers add: defaults, and other managers' fields.
func satisfies(object client.Object, intent *unstructured.Unstructured) bool {
	have, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return false
	}
	have["apiVersion"], have["kind"] = intent.GetAPIVersion(), intent.GetKind()
	return contains("", have, intent.Object)
}

func contains(name string, have, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		have, _ := have.(map[string]any)
		for key, value := range want {
			if !contains(key, have[key], value) {
				return false
			}
		}
		return !atomicMaps.Has(name) || len(have) == len(want)
	case []any:
		have, _ := have.([]any)
		if !mergedLists.Has(name) {
			return slices.EqualFunc(have, want, func(have, want any) bool { return contains("", have, want) })
		}
		return !slices.ContainsFunc(want, func(want any) bool {
			return !slices.ContainsFunc(have, func(have any) bool { return contains("", have, want) })
		})
	default:
		return have == want
	}
}
