package infra

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A provider says how one kind of InfraCluster takes an endpoint. The zero value is a plain patch.
type provider struct {
	// loadBalancer is the switch of the provider's own load balancer.
	loadBalancer *setting
}

// A setting is a switch in an InfraCluster.
type setting struct {
	// isOn reads the object.
	isOn func(object map[string]any) bool
	// remedy tells the user how to turn it off.
	remedy string
}

var providers = map[schema.GroupKind]provider{
	kind("HetznerCluster"): {loadBalancer: &setting{
		// The default of true applies only inside a block that is present, so an absent field is off.
		isOn: func(object map[string]any) bool {
			enabled, _, _ := unstructured.NestedBool(object, "spec", "controlPlaneLoadBalancer", "enabled")
			return enabled
		},
		remedy: "create it with spec.controlPlaneLoadBalancer.enabled: false",
	}},
}

func kind(name string) schema.GroupKind {
	return schema.GroupKind{Group: "infrastructure.cluster.x-k8s.io", Kind: name}
}
