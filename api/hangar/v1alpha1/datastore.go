package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// DefaultDataStore serves the control planes that name no DataStore. Hangar creates it on first use.
	DefaultDataStore = "default"

	// StorageNamespace holds the managed stores. It outlives an uninstall of the provider.
	StorageNamespace = "hangar-storage"

	// Finalizer holds a DataStore for as long as a control plane uses it.
	Finalizer = "hangar.cluster.x-k8s.io/in-use"

	// ServedAnnotation marks a DataStore that has held data, so that a restored one waits for its keys and makes none.
	ServedAnnotation = "hangar.cluster.x-k8s.io/served"

	// RestoreSnapshotAnnotation names a snapshot that replaces all of a managed etcd's data, once for each new value.
	RestoreSnapshotAnnotation = "hangar.cluster.x-k8s.io/restore-snapshot"
	// RestoredSnapshotAnnotation is the last such value that was acted on. The store's keys have it too, but may come back from an older copy.
	RestoredSnapshotAnnotation = "hangar.cluster.x-k8s.io/restored-snapshot"
	// RaiseRevisionAnnotation restarts a managed etcd at a revision from the clock, once for each new value.
	RaiseRevisionAnnotation = "hangar.cluster.x-k8s.io/raise-revision"

	// DrainAnnotation moves the tenants that a selector has placed in a store to others, once for each new value. While it is there, no selector picks the store.
	DrainAnnotation = "hangar.cluster.x-k8s.io/drain"

	// ReadyCondition is true while the store answers requests and keeps its tenants apart.
	ReadyCondition = "Ready"
	// SpaceAvailableCondition turns false before the store is full, and says so once it is.
	SpaceAvailableCondition = "SpaceAvailable"
	// SnapshottedCondition is true while a managed etcd has a recent snapshot.
	SnapshottedCondition = "Snapshotted"
	// MembersApartCondition is true while each member of a managed etcd has a node of its own.
	MembersApartCondition = "MembersApart"
	// DrainedCondition is present while the annotation drain is, and true once the store has no tenant left.
	DrainedCondition = "Drained"
	// StalledCondition is true while a person must act.
	StalledCondition = "Stalled"
)

// DataStore holds the data of many control planes, each under a login of its own.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="tilt.dev/down-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:resource:scope=Cluster,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')",message="metadata.name must start with a letter, and hold at most 40 lower-case letters, digits and dashes"
// +kubebuilder:printcolumn:name="Driver",type=string,JSONPath=".spec.driver"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Members",type=integer,JSONPath=".status.readyMembers"
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=".status.size"
// +kubebuilder:printcolumn:name="Quota",type=string,JSONPath=".status.quota"
// +kubebuilder:printcolumn:name="Tenants",type=integer,JSONPath=".status.tenants"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type DataStore struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DataStoreSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status DataStoreStatus `json:"status,omitempty,omitzero"`
}

// A Driver is a kind of database.
// +kubebuilder:validation:Enum=etcd;PostgreSQL;MySQL
type Driver string

// The drivers. MySQL serves MariaDB too.
const (
	DriverEtcd       Driver = "etcd"
	DriverPostgreSQL Driver = "PostgreSQL"
	DriverMySQL      Driver = "MySQL"
)

// DataStoreSpec says what kind of store this is.
//
// +kubebuilder:validation:XValidation:rule="has(self.managed) != has(self.endpoints)",message="needs either managed or endpoints"
// +kubebuilder:validation:XValidation:rule="has(self.managed) == has(oldSelf.managed)",message="cannot be added or removed",fieldPath=".managed"
// +kubebuilder:validation:XValidation:rule="!has(self.managed) || self.driver == 'etcd' && !has(self.tlsConfig)",message="is always etcd, with certificates of its own",fieldPath=".managed"
// +kubebuilder:validation:XValidation:rule="has(self.basicAuth) == (self.driver != 'etcd')",message="is needed by PostgreSQL and MySQL, and not taken by etcd",fieldPath=".basicAuth"
// +kubebuilder:validation:XValidation:rule="self.driver != 'etcd' || !has(self.sql)",message="is not taken by etcd",fieldPath=".sql"
// +kubebuilder:validation:XValidation:rule="!has(self.sql) || !has(self.sql.plainText) || !self.sql.plainText || !has(self.tlsConfig)",message="cannot be set beside tlsConfig",fieldPath=".sql.plainText"
// +kubebuilder:validation:XValidation:rule="!has(self.sql) || !has(self.sql.verifyCAOnly) || !self.sql.verifyCAOnly || has(self.tlsConfig) && self.driver == 'PostgreSQL'",message="needs tlsConfig, and PostgreSQL: kine has no such mode for MySQL",fieldPath=".sql.verifyCAOnly"
// +kubebuilder:validation:XValidation:rule="self.driver == 'etcd' || !has(self.endpoints) || size(self.endpoints) == 1",message="must be one address, which leads to the primary",fieldPath=".endpoints"
// +kubebuilder:validation:XValidation:rule="self.driver != 'etcd' || has(self.managed) || has(self.tlsConfig) && has(self.tlsConfig.clientCertificate) && has(self.tlsConfig.certificateAuthority.privateKey)",message="needs certificateAuthority.privateKey and clientCertificate for etcd",fieldPath=".tlsConfig"
type DataStoreSpec struct {
	// Driver is the kind of database.
	// +kubebuilder:default=etcd
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed"
	Driver Driver `json:"driver,omitempty"`

	// Managed has Hangar run a three-member etcd in the namespace hangar-storage.
	Managed *ManagedEtcd `json:"managed,omitempty"`

	// Endpoints are the addresses of a database that you run, each as host:port.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=9
	// +kubebuilder:validation:items:MaxLength=300
	// +kubebuilder:validation:items:XValidation:rule=`self.matches('^[^/ ]+:[0-9]{1,5}$')`,message="must be host:port, with no scheme"
	Endpoints []string `json:"endpoints,omitempty"`

	// BasicAuth is the login of an SQL administrator, who may make databases and logins. No tenant is given it.
	BasicAuth *BasicAuth `json:"basicAuth,omitempty"`

	// TLSConfig verifies the database. Without it, an SQL database must have a certificate from a public CA.
	TLSConfig *TLSConfig `json:"tlsConfig,omitempty"`

	// SQL holds the settings that only PostgreSQL and MySQL have.
	SQL *SQLSettings `json:"sql,omitempty"`

	// AllowedNamespaces may have control planes in this store. An entry that ends in * allows every name with that start, so * allows all.
	// Empty allows all in the store named default, and in any other only the tenants that it has already.
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:Pattern=`^([a-z0-9-]{1,63}|[a-z0-9-]{0,62}\*)$`
	AllowedNamespaces []string `json:"allowedNamespaces,omitempty"`

	// TenantQuota is the most that each tenant may use, from 4Mi up. In an etcd, none gets more than half of the room that the others leave, with it or without.
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).compareTo(quantity('4Mi')) >= 0",message="must be at least 4Mi"
	TenantQuota *resource.Quantity `json:"tenantQuota,omitempty"`

	// MaxTenants is the most tenants that the store takes, retained ones included. Lowering it moves none away.
	// +kubebuilder:validation:Minimum=1
	MaxTenants int32 `json:"maxTenants,omitempty"`

	// Unschedulable keeps selectors from placing tenants here. One that names the store is still taken.
	Unschedulable bool `json:"unschedulable,omitempty"`

	// Backup backs up each tenant here that has no schedule of its own. Its Secrets are in the namespace hangar-storage.
	Backup *TenantBackups `json:"backup,omitempty"`
}

// TenantBackups is a DataStore's schedule for its tenants.
type TenantBackups struct {
	// Schedule is a cron expression of five fields, in UTC.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(@(yearly|annually|monthly|weekly|daily|midnight|hourly))?$') || self.trim().matches('^([-0-9*?,/]+[[:space:]]+){3}[-0-9A-Za-z*?,/]+[[:space:]]+[-0-9A-Za-z*?,/]+$')`,message="must be a cron expression of five fields, such as '0 * * * *', or a word such as @hourly or @daily"
	Schedule string `json:"schedule"`

	// Keep is how many backups of each tenant are kept. Unset means 24.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Keep int32 `json:"keep,omitempty"`

	// Destination is the folder to write to. Each tenant gets a folder of its own in it.
	Destination Location `json:"destination"`
}

// SQLSettings configure a PostgreSQL or MySQL store.
type SQLSettings struct {
	// PlainText turns TLS off. Every password and every object can then be read on the network.
	PlainText bool `json:"plainText,omitempty"`

	// VerifyCAOnly accepts any certificate of tlsConfig's CA, whatever host it names. It is for PostgreSQL servers whose certificates name none.
	VerifyCAOnly bool `json:"verifyCAOnly,omitempty"`

	// ConnectionLimit is the most connections that one tenant's login may have open. Unset means 70.
	// Each pod opens up to 10, a rollout doubles the pods, and a backup takes as many as one pod.
	// +kubebuilder:validation:Minimum=10
	ConnectionLimit int32 `json:"connectionLimit,omitempty"`

	// Resources replace the default requests of the kine that Hangar starts for a backup or a migration.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`
}

// BasicAuth is a user name and a password.
type BasicAuth struct {
	Username Value `json:"username"`
	Password Value `json:"password"`
}

// TLSConfig holds certificates and keys, as PEM.
type TLSConfig struct {
	// CertificateAuthority verifies the database. With its key, Hangar signs a client certificate for each tenant.
	CertificateAuthority CertificateAuthority `json:"certificateAuthority"`

	// ClientCertificate is the administrator's. No tenant is given it.
	ClientCertificate *ClientCertificate `json:"clientCertificate,omitempty"`
}

// CertificateAuthority is one or more certificates, and the key of the first.
type CertificateAuthority struct {
	Certificate Value  `json:"certificate"`
	PrivateKey  *Value `json:"privateKey,omitempty"`
}

// ClientCertificate is a certificate and its key.
type ClientCertificate struct {
	Certificate Value `json:"certificate"`
	PrivateKey  Value `json:"privateKey"`
}

// A Value is written out, or kept in a Secret.
//
// +kubebuilder:validation:XValidation:rule="has(self.content) != has(self.secretReference)",message="needs either content or secretReference"
type Value struct {
	// Content is the value, in base64.
	Content []byte `json:"content,omitempty"`

	// SecretReference names the Secret that holds the value. A change to it takes effect at once.
	SecretReference *SecretReference `json:"secretReference,omitempty"`
}

// A SecretReference names one entry of a Secret.
type SecretReference struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// +kubebuilder:validation:MinLength=1
	Namespace string `json:"namespace"`
	// KeyPath is the entry's key.
	// +kubebuilder:validation:MinLength=1
	KeyPath string `json:"keyPath"`
}

// ManagedEtcd configures an etcd that Hangar runs.
type ManagedEtcd struct {
	// StorageClassName is the class of the members' volumes. Unset means the cluster's default class.
	// It cannot be changed once the volumes exist.
	// +kubebuilder:validation:MaxLength=253
	StorageClassName string `json:"storageClassName,omitempty"`

	// Size is the size of each member's volume, from 1Gi up. It can grow, if the class allows that.
	// etcd's quota is two fifths of it, and at most 8Gi.
	// +kubebuilder:default="10Gi"
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).compareTo(quantity('1Gi')) >= 0",message="must be at least 1Gi"
	Size *resource.Quantity `json:"size,omitempty"`

	// Quota lowers etcd's quota, to no less than 16Mi.
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).compareTo(quantity('16Mi')) >= 0 && quantity(string(self)).compareTo(quantity('8Gi')) <= 0",message="must be from 16Mi to 8Gi"
	Quota *resource.Quantity `json:"quota,omitempty"`

	// Image is etcd's image, from release 3.6.14 on. Releases that do not keep tenants apart are refused.
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image,omitempty"`

	// Snapshots says how the whole store is copied to a fourth volume.
	// +optional
	Snapshots Snapshots `json:"snapshots,omitempty,omitzero"`

	// Resources replace the default requests of each member's etcd container.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty,omitzero"`

	// NodeSelector is copied to the members' pods.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Affinity is copied to the members' pods. Without a podAntiAffinity, members prefer different nodes.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`

	// Tolerations are copied to the members' pods.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// TopologySpreadConstraints are copied to the members' pods. One without a labelSelector selects the members.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
}

// Snapshots is the schedule of a managed etcd's snapshots.
type Snapshots struct {
	// IntervalSeconds is the time between two snapshots. Unset means an hour.
	// +kubebuilder:validation:Minimum=10
	IntervalSeconds int32 `json:"intervalSeconds,omitempty"`

	// Keep is how many are kept, as far as the volume holds them. Unset means 24.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=200
	Keep int32 `json:"keep,omitempty"`
}

// DataStoreStatus is what Hangar last saw.
type DataStoreStatus struct {
	// Conditions say whether the store is ready, and what is awaited if it is not.
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Size is that of an etcd's database file. It follows a change of more than a twentieth, or of 64 KiB if that is more.
	Size *resource.Quantity `json:"size,omitempty"`
	// Quota is the size at which the store refuses writes.
	Quota *resource.Quantity `json:"quota,omitempty"`
	// Tenants counts the control planes that have data in the store, retained ones included.
	Tenants int32 `json:"tenants,omitempty"`

	// OverQuota names the tenants of an etcd that use more than their quota, as namespace/name.
	// +listType=atomic
	OverQuota []string `json:"overQuota,omitempty"`

	// Drain is present while the annotation drain is.
	Drain *DrainStatus `json:"drain,omitempty"`

	// CertificatesExpireAt is when the first of a managed etcd's certificates expires.
	CertificatesExpireAt *metav1.Time `json:"certificatesExpireAt,omitempty"`

	// Access is a digest of the addresses and the CA that tenants are given. When it changes, their pods are replaced.
	Access string `json:"access,omitempty"`

	// Snapshots names those of a managed etcd, newest first. Each name starts with the time in UTC.
	// +listType=atomic
	Snapshots []string `json:"snapshots,omitempty"`

	// RevisionRaisedAt is when Hangar last raised the revision, and had the tenants restart.
	RevisionRaisedAt *metav1.Time `json:"revisionRaisedAt,omitempty"`

	// ReadyMembers counts the members of a managed etcd that are ready.
	// +optional
	ReadyMembers int32 `json:"readyMembers"`
}

// DrainStatus is how far a drain has come.
type DrainStatus struct {
	// Value is that of the annotation.
	Value string `json:"value"`

	// Moving is the control plane that is being migrated, as namespace/name.
	Moving string `json:"moving,omitempty"`
	// To is the DataStore that it goes to.
	To string `json:"to,omitempty"`

	// Left counts the tenants that have yet to move, without those that stay.
	Left int32 `json:"left,omitempty"`

	// Staying are the tenants that cannot be moved.
	// +listType=atomic
	Staying []StayingTenant `json:"staying,omitempty"`
}

// A StayingTenant is one that a drain cannot move.
type StayingTenant struct {
	// Name is that of its control plane, as namespace/name.
	Name string `json:"name"`
	// Why says what keeps it here.
	Why string `json:"why"`
	// HasFailed is true if its migration was tried. It is tried again for a new value of the annotation.
	HasFailed bool `json:"hasFailed,omitempty"`
}

// DataStoreList is a list of DataStores.
//
// +kubebuilder:object:root=true
type DataStoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DataStore `json:"items"`
}
