package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IssuedCondition is true once an AccessRequest has its certificate.
const IssuedCondition = "Issued"

// An AccessRole says what the holder of a certificate may do in the cluster.
// +kubebuilder:validation:Enum=viewer;admin
type AccessRole string

// The roles.
const (
	RoleViewer AccessRole = "viewer"
	RoleAdmin  AccessRole = "admin"
)

// AccessRequest asks for a short-lived client certificate for one cluster. It holds nothing secret, and is deleted when that expires.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="ControlPlane",type=string,JSONPath=".spec.controlPlaneName"
// +kubebuilder:printcolumn:name="User",type=string,JSONPath=".spec.user"
// +kubebuilder:printcolumn:name="Role",type=string,JSONPath=".spec.role"
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Issued")].reason`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=".status.expiresAt"
type AccessRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed"
	// +kubebuilder:validation:XValidation:rule="!self.publicKey.contains('PRIVATE KEY')",message="must be the public key, and this is a private one",fieldPath=".publicKey"
	Spec AccessRequestSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status AccessRequestStatus `json:"status,omitempty,omitzero"`
}

// AccessRequestSpec says who asks for what.
type AccessRequestSpec struct {
	// ControlPlaneName is a KamajiControlPlane in this namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	ControlPlaneName string `json:"controlPlaneName"`

	// User is your own name in the management cluster, as kubectl auth whoami shows it. In the cluster you are that, after hangar:user:.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	User string `json:"user"`

	// Role needs the right to create kamajicontrolplanes/viewer-access or kamajicontrolplanes/admin-access, for that control plane.
	Role AccessRole `json:"role"`

	// PublicKey is in PEM: ECDSA, Ed25519, or RSA of at least 2048 bits.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	PublicKey string `json:"publicKey"`

	// ExpirationSeconds is the certificate's life, from the creation of the request. It is at most a day.
	// +kubebuilder:default=3600
	// +kubebuilder:validation:Minimum=60
	// +kubebuilder:validation:Maximum=86400
	ExpirationSeconds int32 `json:"expirationSeconds,omitempty"`
}

// AccessRequestStatus has all that a kubeconfig needs, beside the private key.
type AccessRequestStatus struct {
	// Conditions are Issued, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Certificate is the client's, in PEM.
	Certificate string `json:"certificate,omitempty"`

	// ExpiresAt is when it ends.
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// Server is the URL of the cluster's API.
	Server string `json:"server,omitempty"`

	// CertificateAuthority verifies that server, and is in PEM.
	CertificateAuthority string `json:"certificateAuthority,omitempty"`
}

// AccessRequestList is a list of AccessRequests.
//
// +kubebuilder:object:root=true
type AccessRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []AccessRequest `json:"items"`
}
