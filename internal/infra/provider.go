package infra

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cluster-api/util/annotations"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A Provider says how one kind of InfraCluster takes an endpoint. The zero value is a plain patch.
type Provider struct {
	strategy v1alpha2.EndpointStrategy

	// Off are the settings that together turn the provider's own load balancer off.
	Off []Setting
	// StandsDown is true if the annotation cluster.x-k8s.io/managed-by turns it off as well.
	StandsDown bool
	// KeepsHost is true if a provider whose load balancer is on still respects a host that it finds.
	KeepsHost bool
	// NoSwitch is true if the provider may allocate an address whatever is set.
	NoSwitch bool
	// PatchWhenProvisioned holds the patch back until the provider has had its chance to allocate.
	PatchWhenProvisioned bool

	// Note is what else the user must know, for the documentation.
	Note string
}

// Strategy is the provider's strategy under Auto.
func (p Provider) Strategy() v1alpha2.EndpointStrategy {
	return cmp.Or(p.strategy, v1alpha2.StrategyPatch)
}

// remedy names the settings that an object lacks for its load balancer to be off.
func (p Provider) remedy(object *unstructured.Unstructured) string {
	if p.StandsDown && annotations.IsExternallyManaged(object) {
		return ""
	}
	var lacking []string
	for _, setting := range p.Off {
		if (setting.Version == "" || setting.Version == object.GroupVersionKind().Version) && !setting.holds(object) {
			lacking = append(lacking, setting.Text)
		}
	}
	return strings.Join(lacking, " and ")
}

// A Setting is something that an InfraCluster has, or lacks.
type Setting struct {
	// Text completes "create it with".
	Text string
	// Version is the one API version in which the setting is spelled so, if it is not the same in all.
	Version string
	holds   func(*unstructured.Unstructured) bool
}

func (s Setting) in(version string) Setting {
	s.Version = version
	return s
}

func onField(path, text string, holds func(value any) bool) Setting {
	return Setting{Text: text, holds: func(object *unstructured.Unstructured) bool {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
		return holds(value)
	}}
}

func is[T bool | string](path string, want T) Setting {
	return onField(path, fmt.Sprintf("`%s: %v`", path, want), func(value any) bool { return value == any(want) })
}

// isOrAbsent is for a field whose absence means the same as that value.
func isOrAbsent[T bool | string](path string, want T) Setting {
	return onField(path, is(path, want).Text, func(value any) bool { return value == nil || value == any(want) })
}

func absent(path string) Setting {
	return onField(path, "no `"+path+"`", func(value any) bool { return value == nil })
}

func present(path string) Setting {
	return onField(path, "`"+path+": {}`", func(value any) bool { return value != nil })
}

func lists(path, item string) Setting {
	return onField(path, "`"+path+": ["+item+"]`", func(value any) bool {
		items, _ := value.([]any)
		return slices.Contains(items, any(item))
	})
}

func annotated(key string) Setting {
	return Setting{Text: "the annotation `" + key + "`", holds: func(object *unstructured.Unstructured) bool {
		_, ok := object.GetAnnotations()[key]
		return ok
	}}
}

// notAnnotatedTrue is for an annotation that turns something on.
func notAnnotatedTrue(key string) Setting {
	return Setting{Text: "no annotation `" + key + ": true`", holds: func(object *unstructured.Unstructured) bool {
		isOn, _ := strconv.ParseBool(object.GetAnnotations()[key]) // the provider takes any other text as false
		return !isOn
	}}
}
