package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KamajiControlPlaneTemplate is the pattern from which a ClusterClass makes control planes.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:shortName=ktcpt,categories=cluster-api;kamaji
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha2"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
type KamajiControlPlaneTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec KamajiControlPlaneTemplateSpec `json:"spec"`
}

// KamajiControlPlaneTemplateSpec holds the template.
type KamajiControlPlaneTemplateSpec struct {
	// Template is copied into each control plane.
	Template Template `json:"template"`
}

// Template is a control plane without its version, replicas, endpoint, restore and rollout.
type Template struct {
	// Metadata goes on each control plane.
	// +optional
	Metadata Metadata `json:"metadata,omitempty,omitzero"`

	// Spec is the spec of each control plane.
	Spec Settings `json:"spec"`
}

// KamajiControlPlaneTemplateList is a list of templates.
//
// +kubebuilder:object:root=true
type KamajiControlPlaneTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KamajiControlPlaneTemplate `json:"items"`
}
