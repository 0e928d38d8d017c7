package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HostnameClaim says which cluster has a host name, after which it is named. Only the manager writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=".holders[0].namespace"
// +kubebuilder:printcolumn:name="ControlPlane",type=string,JSONPath=".holders[0].controlPlane"
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=".holders[0].router.kind"
// +kubebuilder:printcolumn:name="Router",type=string,JSONPath=".holders[0].router.name"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type HostnameClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Holders has one entry for each router on which the name is taken.
	Holders []HostnameHolder `json:"holders"`
}

// A HostnameHolder is the cluster that has a name on one router.
type HostnameHolder struct {
	Router Router `json:"router"`

	// Namespace, ControlPlane and Cluster name the objects that presented the claim last.
	Namespace    string `json:"namespace"`
	ControlPlane string `json:"controlPlane"`
	Cluster      string `json:"cluster"`

	// ClusterID outlasts those objects. It is empty until the cluster has its keys, and with the Kamaji engine.
	ClusterID string `json:"clusterID,omitempty"`

	// KeyHash is a hash of the cluster's claim key, without which its id proves nothing.
	KeyHash string `json:"keyHash,omitempty"`
}

// A Router is a Gateway, or the controller of a class of Ingresses.
type Router struct {
	// +kubebuilder:validation:Enum=Gateway;Ingress
	Kind string `json:"kind"`

	// Name is the Gateway's namespace/name, or the IngressClass. It is empty for the default class.
	Name string `json:"name,omitempty"`

	// HostingCluster is the API address of the cluster that it is in. It is empty for this one.
	HostingCluster string `json:"hostingCluster,omitempty"`
}

// HostnameClaimList is a list of HostnameClaims.
//
// +kubebuilder:object:root=true
type HostnameClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []HostnameClaim `json:"items"`
}
