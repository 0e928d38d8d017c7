package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// CompleteCondition is true once the backup is whole at its destination.
	CompleteCondition = "Complete"
	// ScheduledLabel marks a Backup that a schedule has made with the time at which it was due.
	ScheduledLabel = "hangar.cluster.x-k8s.io/scheduled"
	// ClusterIDLabel is the lasting id of the cluster that a Backup is of. One that is made again under the same name has another.
	ClusterIDLabel = "hangar.cluster.x-k8s.io/cluster-id"
	// FileAnnotation describes a complete Backup's file, as versioned JSON. It outlives the status, which a restore of the object loses.
	FileAnnotation = "hangar.cluster.x-k8s.io/file"
)

// Backup is one backup of one control plane. Deleting it leaves the file where it is.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="ControlPlane",type=string,JSONPath=".spec.controlPlaneName"
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Complete")].reason`
// +kubebuilder:printcolumn:name="Keys",type=integer,JSONPath=".status.keys"
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=".status.size"
// +kubebuilder:printcolumn:name="Taken",type=date,JSONPath=".status.takenAt"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=".status.url",priority=1
type Backup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed"
	Spec BackupSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status BackupStatus `json:"status,omitempty,omitzero"`
}

// BackupSpec says what to back up, and where to.
type BackupSpec struct {
	// ControlPlaneName is a KamajiControlPlane in this namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	ControlPlaneName string `json:"controlPlaneName"`

	// Destination is the folder to write to. Unset means the control plane's spec.backup.destination.
	Destination *Location `json:"destination,omitempty"`
}

// A Location is a place in an object store, and what opens it. Both Secrets are in the same namespace.
type Location struct {
	// URL is s3://bucket/path, gs://bucket/path or azblob://container/path, with options after a question mark.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(?i:s3|gs|azblob)://[A-Za-z0-9$][A-Za-z0-9._-]*([/?#]|$)')`,message="must start with s3://, gs:// or azblob:// and the name of a bucket"
	URL string `json:"url"`

	// SecretName holds the credentials for the store.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName"`

	// EncryptionSecretName holds, under "key", an age identity or a passphrase of at least 32 characters.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	EncryptionSecretName string `json:"encryptionSecretName"`
}

// BackupStatus is how far the backup has come.
type BackupStatus struct {
	// Conditions are Complete, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// URL is the finished backup's, for spec.restore.source.url.
	URL string `json:"url,omitempty"`

	// Keys counts those written so far.
	Keys int64 `json:"keys,omitempty"`

	// TotalKeys counts those at the backup's revision.
	TotalKeys int64 `json:"totalKeys,omitempty"`

	// Revision is the datastore's revision that the backup holds.
	Revision int64 `json:"revision,omitempty"`

	// Size is the file's, rounded up to a KiB.
	Size *resource.Quantity `json:"size,omitempty"`

	// DataSize is about what the keys and values take in a store, rounded up to a KiB.
	DataSize *resource.Quantity `json:"dataSize,omitempty"`

	// Checksum is the SHA-256 that ends the file's content.
	Checksum string `json:"checksum,omitempty"`

	// TakenAt is the moment that the backup holds.
	TakenAt *metav1.Time `json:"takenAt,omitempty"`
}

// BackupList is a list of Backups.
//
// +kubebuilder:object:root=true
type BackupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Backup `json:"items"`
}
