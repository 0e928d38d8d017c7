package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KamajiControlPlane is a Kubernetes control plane that runs as pods in the management cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:shortName=ktcp,categories=cluster-api;kamaji
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha2"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
// +kubebuilder:printcolumn:name="Initialized",type=boolean,JSONPath=".status.initialization.controlPlaneInitialized"
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=".status.readyReplicas"
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=".status.version"
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=".spec.controlPlaneEndpoint.host"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".status.reason"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:printcolumn:name="Wanted",type=string,JSONPath=".spec.version",priority=1
// +kubebuilder:printcolumn:name="Store",type=string,JSONPath=".status.dataStoreName",priority=1
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=".status.storage.usedBytes",priority=1
// +kubebuilder:printcolumn:name="Last Backup",type=date,JSONPath=".status.lastBackup.takenAt",priority=1
// +kubebuilder:validation:XValidation:rule="oldSelf.hasValue() || self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",optionalOldSelf=true,message="metadata.name names a Service, so it must start with a letter, and hold at most 63 lower-case letters, digits and dashes"
type KamajiControlPlane struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec KamajiControlPlaneSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status KamajiControlPlaneStatus `json:"status,omitempty,omitzero"`
}

// KamajiControlPlaneSpec is the control plane that the user wants.
type KamajiControlPlaneSpec struct {
	Settings `json:",inline"`

	// Version is the Kubernetes version, such as v1.34.3. The leading v is optional.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self.trim().matches('^v?1[.][0-9]+[.][0-9]+([-+].+)?$')`,message="must be a full version, such as v1.34.3"
	Version string `json:"version"`

	// Replicas is the number of pods. Each holds every component.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`

	// ControlPlaneEndpoint is where workers and people reach the API server. Hangar fills it in unless you do.
	// +optional
	ControlPlaneEndpoint APIEndpoint `json:"controlPlaneEndpoint,omitempty,omitzero"`

	// Restore replaces the cluster's data with a backup's. A new control plane gets the backup's keys too.
	Restore *Restore `json:"restore,omitempty"`

	// Rollout replaces the pods although nothing else has changed.
	// +optional
	Rollout Rollout `json:"rollout,omitempty,omitzero"`
}

// Rollout asks for new pods.
type Rollout struct {
	// After is a time in RFC 3339 form. Once it has passed, the pods are replaced if one of them is older.
	After *metav1.Time `json:"after,omitempty"`
}

// APIEndpoint is a host and a port. An empty host or a zero port means unset.
type APIEndpoint struct {
	// Host is an IP address or a DNS name.
	// +kubebuilder:validation:MaxLength=512
	Host string `json:"host,omitempty"`

	// Port defaults to the port of the Service.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
}

// Settings is the part of the spec that a Template holds too.
//
// +kubebuilder:validation:XValidation:rule="!has(self.dataStoreSelector) || !has(self.dataStoreName) || size(self.dataStoreName) == 0 || oldSelf.?dataStoreSelector.hasValue() && oldSelf.?dataStoreName.hasValue()",optionalOldSelf=true,message="cannot be set beside dataStoreName",fieldPath=".dataStoreSelector"
type Settings struct {
	// Engine is what runs the control plane: Hangar itself, or an installed Kamaji. Unset means Kamaji if the control
	// plane already has a TenantControlPlane, and otherwise the manager's default. Builtin converts a cluster that Kamaji runs, for good.
	Engine Engine `json:"engine,omitempty"`

	// DeletionPolicy says whether the cluster's data goes with it. Retain keeps the data, and the keys that open it. Unset means Delete.
	// +kubebuilder:validation:Enum=Delete;Retain
	DeletionPolicy string `json:"deletionPolicy,omitempty"`

	// Registry is where the images of the API server, controller manager and scheduler come from.
	// +kubebuilder:default="registry.k8s.io"
	// +kubebuilder:validation:MaxLength=255
	Registry string `json:"registry,omitempty"`

	// AdmissionControllers are enabled on top of Kubernetes' defaults and NodeRestriction.
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z]+$`
	AdmissionControllers []string `json:"admissionControllers,omitempty"`

	// DataStoreName is the DataStore that holds the cluster's data. Empty means "default" for a new cluster, and otherwise the one in use.
	// A change migrates the data. Between etcds the API is down only for the switch, and otherwise for the whole copy.
	// With the Kamaji engine, it names one of Kamaji's.
	// +kubebuilder:validation:MaxLength=253
	DataStoreName string `json:"dataStoreName,omitempty"`

	// DataStoreSelector picks the DataStore by its labels, in place of dataStoreName: the matching one with the most room.
	// It picks once. After that, only a drain of that store moves the data.
	DataStoreSelector *metav1.LabelSelector `json:"dataStoreSelector,omitempty"`

	// DataStoreSchema is the key prefix or database for the cluster's data. Unset means a generated name. It cannot be changed.
	// +kubebuilder:validation:MaxLength=253
	DataStoreSchema string `json:"dataStoreSchema,omitempty"`

	// DataStoreUsername is the cluster's login at the datastore. In an etcd it gets an ending that cannot be guessed. Unset means a generated name. It cannot be changed.
	// +kubebuilder:validation:MaxLength=253
	DataStoreUsername string `json:"dataStoreUsername,omitempty"`

	// DataStoreOverrides keep some resources in other etcd DataStores, which have the same CA.
	DataStoreOverrides []DataStoreOverride `json:"dataStoreOverrides,omitempty"`

	// Backup says where backups go, and when they are taken.
	Backup *BackupSchedule `json:"backup,omitempty"`

	// Hibernation says when the cluster sleeps, and what wakes it.
	// +optional
	Hibernation Hibernation `json:"hibernation,omitempty,omitzero"`

	// Authentication lets people log in through OpenID Connect, or with other JSON Web Tokens.
	// +optional
	Authentication Authentication `json:"authentication,omitempty,omitzero"`

	// Audit turns the API server's audit log on, even as {}.
	Audit *Audit `json:"audit,omitempty"`

	// PodSecurity sets the cluster's default Pod Security levels.
	PodSecurity *PodSecurity `json:"podSecurity,omitempty"`

	// ServiceAccounts configures the tokens of service accounts.
	// +optional
	ServiceAccounts ServiceAccounts `json:"serviceAccounts,omitempty,omitzero"`

	// KeyRotation configures what the annotation hangar.cluster.x-k8s.io/rotate-keys does.
	// +optional
	KeyRotation KeyRotation `json:"keyRotation,omitempty,omitzero"`

	// APIServer configures kube-apiserver.
	// +optional
	APIServer Component `json:"apiServer,omitempty,omitzero"`

	// ControllerManager configures kube-controller-manager.
	// +optional
	ControllerManager Component `json:"controllerManager,omitempty,omitzero"`

	// Scheduler configures kube-scheduler.
	// +optional
	Scheduler Component `json:"scheduler,omitempty,omitzero"`

	// Kine configures the sidecar that stands in front of an SQL datastore.
	// +optional
	Kine Kine `json:"kine,omitempty,omitzero"`

	// Kubelet configures the workers' kubelets, and how the API server reaches them.
	// +kubebuilder:default={cgroupfs: "systemd", preferredAddressTypes: {"InternalIP", "ExternalIP", "Hostname"}}
	// +optional
	Kubelet Kubelet `json:"kubelet,omitempty,omitzero"`

	// Network says how the control plane is exposed.
	// +kubebuilder:default={serviceType: "LoadBalancer"}
	// +optional
	Network Network `json:"network,omitempty,omitzero"`

	// NetworkPolicy says what the control plane's pods may call, beside DNS, their store, the internet, and without a tunnel their workers.
	// +optional
	NetworkPolicy NetworkPolicy `json:"networkPolicy,omitempty,omitzero"`

	// Addons are installed in the cluster. A key that is present turns its add-on on, even as {}.
	// +optional
	Addons Addons `json:"addons,omitempty,omitzero"`

	// Readiness says how the checks that prove the control plane ready are retried.
	// +optional
	Readiness Readiness `json:"readiness,omitempty,omitzero"`

	// RemediationGate holds MachineHealthCheck back until the pods that workers depend on are running.
	RemediationGate *RemediationGate `json:"remediationGate,omitempty"`

	// Deployment configures the control plane's pods.
	// +optional
	Deployment Deployment `json:"deployment,omitempty,omitzero"`
}

// An Engine runs control planes.
// +kubebuilder:validation:Enum=Builtin;Kamaji
type Engine string

// The engines.
const (
	EngineBuiltin Engine = "Builtin"
	EngineKamaji  Engine = "Kamaji"
)

// DataStoreOverride keeps one resource in another DataStore.
type DataStoreOverride struct {
	// Resource is a group and a resource, such as /events.
	Resource string `json:"resource,omitempty"`
	// DataStore is the name of the DataStore.
	DataStore string `json:"dataStore,omitempty"`
}

// KamajiControlPlaneList is a list of control planes.
//
// +kubebuilder:object:root=true
type KamajiControlPlaneList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KamajiControlPlane `json:"items"`
}
