package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The stages of a start, in order.
const (
	EndpointAllocatedCondition     = "EndpointAllocated"
	EndpointPublishedCondition     = "EndpointPublished"
	CertificatesAvailableCondition = "CertificatesAvailable"
	DataStoreReadyCondition        = "DataStoreReady"
	APIServerReadyCondition        = "APIServerReady"
	WorkersCanJoinCondition        = "WorkersCanJoin"
)

// Conditions that a control plane can be available without.
const (
	// EndpointReachableCondition says whether the endpoint answers as this cluster, seen from the management cluster.
	EndpointReachableCondition = "EndpointReachable"
	// ReachableFromPodsCondition says whether the cluster's own pods and tunnel agents have a way to the API server.
	ReachableFromPodsCondition = "ReachableFromPods"
	// TunnelReadyCondition is present while addons.konnectivity is, and true if the API server reaches a kubelet through the tunnel.
	TunnelReadyCondition = "TunnelReady"
	// RolloutPendingCondition is true while the pods are outdated, and wait for their turn to be replaced.
	RolloutPendingCondition = "RolloutPending"
	// WithinQuotaCondition is false while the cluster uses more of its DataStore than it may, and is refused new objects or all writes.
	WithinQuotaCondition = "WithinQuota"
	// RotatingCACondition is present once the CA has been asked to rotate, and true until it has. Its reason is the stage.
	RotatingCACondition = "RotatingCA"
	// RotatingKeysCondition is the same for the other keys.
	RotatingKeysCondition = "RotatingKeys"
	// BackedUpCondition is true if the backup last due is complete, or is pending after a complete one. It is false if no schedule covers the cluster.
	BackedUpCondition = "BackedUp"
	// RestoredCondition is present while spec.restore is, and true once the data has come from that backup, and from no later one.
	RestoredCondition = "Restored"
	// HibernatingCondition is present while the cluster sleeps or spec.hibernation is set. It says why it sleeps, or why not.
	HibernatingCondition = "Hibernating"
	// RemediationHeldCondition is present, and true, while health checks are held because most Nodes have lost the control plane.
	RemediationHeldCondition = "RemediationHeld"
	// RemediationGateOpenCondition is present while spec.remediationGate is.
	RemediationGateOpenCondition = "RemediationGateOpen"
)

// Conditions that sum up the stages. Cluster API defines the others: Available, Paused, Deleting and so on.
const (
	// ReconcilingCondition is true while Hangar is at work and needs no help.
	ReconcilingCondition = "Reconciling"
	// StalledCondition is true while a person must act.
	StalledCondition = "Stalled"
)

const (
	// Finalizer holds a control plane until its data has been removed.
	Finalizer = "hangar.cluster.x-k8s.io/control-plane"

	// KubeconfigKeyAnnotation picks the key of the administrators' Secret that Cluster API gets as its kubeconfig.
	KubeconfigKeyAnnotation = "kamaji.clastix.io/kubeconfig-secret-key"

	// RotateCertificatesAnnotation reissues every certificate but the CAs, once for each new value.
	RotateCertificatesAnnotation = "hangar.cluster.x-k8s.io/rotate-certificates"
	// RotateCAAnnotation replaces the cluster's CA, once for each new value.
	RotateCAAnnotation = "hangar.cluster.x-k8s.io/rotate-ca"
	// RotateKeysAnnotation replaces the token key, the encryption key, the front proxy's CA and the datastore login, once for each new value.
	RotateKeysAnnotation = "hangar.cluster.x-k8s.io/rotate-keys"

	// SleepAnnotation puts the cluster to sleep until something wakes it, once for each new value.
	SleepAnnotation = "hangar.cluster.x-k8s.io/sleep"
	// WakeAnnotation wakes it, once for each new value. It then stays awake through the rest of a scheduled sleep.
	WakeAnnotation = "hangar.cluster.x-k8s.io/wake"

	// ReloadedAnnotation marks, with any value, a mounted Secret or ConfigMap whose changes replace no pod.
	ReloadedAnnotation = "hangar.cluster.x-k8s.io/reloaded"

	// AcceptLowerRevisionAnnotation names a DataStore that may be used although its revision cannot be raised far enough.
	AcceptLowerRevisionAnnotation = "hangar.cluster.x-k8s.io/accept-lower-revision"

	// TakeOverDataAnnotation names the DataStore of a lost management cluster, by its UID, whose hold on the cluster's data is ended.
	TakeOverDataAnnotation = "hangar.cluster.x-k8s.io/take-over-data"

	// RecordAnnotation holds, as versioned JSON, the facts that must outlive the object's status.
	RecordAnnotation = "hangar.cluster.x-k8s.io/record"
)

// KamajiControlPlaneStatus is what Hangar last saw.
type KamajiControlPlaneStatus struct {
	// Conditions give the state of each stage, and say what is awaited.
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// ObservedAnnotations are the values of retry, sleep, wake and the rotate annotations that this status describes. A new value changes no generation.
	ObservedAnnotations map[string]string `json:"observedAnnotations,omitempty"`

	// Reason sums the conditions up: it is that of the first one to look at, or Available.
	Reason string `json:"reason,omitempty"`

	// Initialization tells Cluster API when workers may be started.
	// +optional
	Initialization Initialization `json:"initialization,omitempty,omitzero"`

	// Readiness counts the failed attempts of each check.
	// +optional
	Readiness ReadinessStatus `json:"readiness,omitempty,omitzero"`

	// CertificatesExpireAt is when the first of the certificates expires. All but the CAs are renewed well before.
	CertificatesExpireAt *metav1.Time `json:"certificatesExpireAt,omitempty"`

	// DataStoreName is the DataStore that holds the data now. During a migration it differs from the spec's.
	DataStoreName string `json:"dataStoreName,omitempty"`

	// Storage is how the cluster's data stands.
	// +optional
	Storage StorageStatus `json:"storage,omitempty,omitzero"`

	// LastBackup is the newest complete Backup of this cluster.
	LastBackup *LastBackup `json:"lastBackup,omitempty"`

	// Ready is true while the Available condition is.
	// +optional
	Ready bool `json:"ready"`

	// Initialized repeats initialization.controlPlaneInitialized, for tools that were written for v1alpha1.
	Initialized bool `json:"initialized,omitempty"`

	// Replicas counts the pods.
	Replicas *int32 `json:"replicas,omitempty"`

	// ReadyReplicas counts the pods that are ready.
	ReadyReplicas *int32 `json:"readyReplicas,omitempty"`

	// AvailableReplicas counts the pods that are available.
	AvailableReplicas *int32 `json:"availableReplicas,omitempty"`

	// UpToDateReplicas counts the pods that have the current template.
	UpToDateReplicas *int32 `json:"upToDateReplicas,omitempty"`

	// OldestPodCreatedAt is when the oldest of the pods was made. spec.rollout.after is met once this is no earlier.
	OldestPodCreatedAt *metav1.Time `json:"oldestPodCreatedAt,omitempty"`

	// Selector matches the pods.
	Selector string `json:"selector,omitempty"`

	// Version is the oldest Kubernetes version that is serving.
	Version string `json:"version,omitempty"`

	// Versions counts the running API servers by version, oldest first.
	// +listType=map
	// +listMapKey=version
	// +kubebuilder:validation:MaxItems=32
	Versions []VersionCount `json:"versions,omitempty"`

	// ExternalManagedControlPlane tells Cluster API that no Machine belongs to the control plane.
	// +kubebuilder:default=true
	ExternalManagedControlPlane *bool `json:"externalManagedControlPlane,omitempty"`
}

// StorageStatus is how the cluster's data stands.
type StorageStatus struct {
	// UsedBytes is the room that it takes in its DataStore, with what has been rewritten or deleted and not yet compacted.
	// It is rounded up to a MiB, and follows a change of more than an eighth, or of 2 MiB if that is more.
	UsedBytes int64 `json:"usedBytes,omitempty"`

	// QuotaBytes is what it may use. It is absent if there is no bound.
	QuotaBytes int64 `json:"quotaBytes,omitempty"`

	// Transfer is present while a migration, a restore or a conversion is asked for and has not ended.
	Transfer *TransferStatus `json:"transfer,omitempty"`

	// SafetyBackupName is the Backup of the data that the last restore replaced. Restoring it undoes that restore.
	SafetyBackupName string `json:"safetyBackupName,omitempty"`
}

// TransferStatus is how far a migration, a restore or a conversion has come.
type TransferStatus struct {
	// Kind is Migration, Restore or Conversion.
	Kind TransferKind `json:"kind"`

	// Phase is Pending, Verifying, Preparing, Following, Stopping, Rechecking, Copying, Switching, Failed or Interrupted.
	Phase TransferPhase `json:"phase"`

	// DataStoreName is the DataStore that the data is going to.
	DataStoreName string `json:"dataStoreName,omitempty"`

	// Keys counts those copied so far.
	Keys int64 `json:"keys,omitempty"`

	// TotalKeys counts those to copy, once that is known.
	TotalKeys int64 `json:"totalKeys,omitempty"`

	// Findings of a conversion are what it refuses, and what the built-in engine will do differently. Each starts with Refused or Note.
	// +listType=atomic
	Findings []string `json:"findings,omitempty"`
}

// A TransferKind says where a transfer's data comes from.
type TransferKind string

// The kinds of transfer.
const (
	// TransferMigration copies the data from the DataStore in use.
	TransferMigration TransferKind = "Migration"
	// TransferRestore copies it from a backup.
	TransferRestore TransferKind = "Restore"
	// TransferConversion copies it from Kamaji's store, and then has the built-in engine serve.
	TransferConversion TransferKind = "Conversion"
)

// A TransferPhase is one state of a transfer.
type TransferPhase string

// The phases in which the API serves.
const (
	// TransferPending is a migration or a conversion whose source and target are being checked.
	TransferPending TransferPhase = "Pending"
	// TransferVerifying is a restore whose backup is being read to its end.
	TransferVerifying TransferPhase = "Verifying"
	// TransferPreparing waits for a turn, and makes the place that the data goes to.
	TransferPreparing TransferPhase = "Preparing"
	// TransferFollowing is a migration between etcds that copies the keys, and then the changes that were made meanwhile.
	TransferFollowing TransferPhase = "Following"
	// TransferFailed is a migration or a conversion that was given up, or a restore that could not save the present data. It waits for the retry annotation.
	TransferFailed TransferPhase = "Failed"
)

// The phases in which the API is down.
const (
	// TransferStopping waits for the pods to go.
	TransferStopping TransferPhase = "Stopping"
	// TransferRechecking reads the backup once more, and saves the data in use, before a restore erases that. Nothing is lost yet.
	TransferRechecking TransferPhase = "Rechecking"
	// TransferCopying empties the target, writes the keys, and reads them back. After Following, it copies only the last changes.
	TransferCopying TransferPhase = "Copying"
	// TransferSwitching is a conversion that can no longer be taken back. Kamaji's objects are being taken over.
	TransferSwitching TransferPhase = "Switching"
	// TransferInterrupted is a restore that was withdrawn after it had begun to replace the data. It waits for another.
	TransferInterrupted TransferPhase = "Interrupted"
)

// Initialization tells Cluster API when workers may be started.
type Initialization struct {
	// ControlPlaneInitialized turns true once the API server has answered and joining has been shown to work. It stays true.
	ControlPlaneInitialized *bool `json:"controlPlaneInitialized,omitempty"`
}

// VersionCount is the number of API servers that run one version.
type VersionCount struct {
	// +kubebuilder:validation:MaxLength=256
	Version string `json:"version"`
	// +kubebuilder:validation:Minimum=1
	Replicas int32 `json:"replicas"`
}
