// Package v1alpha2 holds KamajiControlPlane and its Template. The CRDs serve the same schema as v1alpha1 too.
//
// +kubebuilder:object:generate=true
// +groupName=controlplane.cluster.x-k8s.io
package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of the kinds in this package.
var GroupVersion = schema.GroupVersion{Group: "controlplane.cluster.x-k8s.io", Version: "v1alpha2"}

// Kind is the kind of a control plane.
const Kind = "KamajiControlPlane"

// AddToScheme registers the kinds in this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&KamajiControlPlane{}, &KamajiControlPlaneList{},
		&KamajiControlPlaneTemplate{}, &KamajiControlPlaneTemplateList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
