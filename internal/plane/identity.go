package plane

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const (
	// OwnerLabel is on everything that Hangar makes, and names its control plane or DataStore. The caches select on it.
	OwnerLabel = "hangar.cluster.x-k8s.io/owner"
	// PodLabel selects a control plane's pods. It is Kamaji's, because users' affinities name it.
	PodLabel = "kamaji.clastix.io/name"
	// StageLabel is StageServing on the pods that the Service selects. One that waits for the tunnel's agents starts without that value.
	// Otherwise the Service's own EndpointSlice would list it as not ready, and kube-proxy would pick between that entry and Hangar's by chance.
	StageLabel = "kamaji.clastix.io/component"
	// StageServing is the value that Kamaji gives all its pods.
	StageServing = "deployment"
	// StageStarting is the value until the agents have come.
	StageStarting = "starting"

	defaultAPIPort = 6443
)

// Identity is what is known of a control plane even when its spec is invalid: enough to watch it and to delete it.
type Identity struct {
	Namespace, Name string
	UID             types.UID

	// Cluster and ClusterUID are empty while no Cluster owns or names the control plane.
	Cluster    string
	ClusterUID types.UID

	// APIPort is the Service's port for the API server.
	APIPort int32
	// DataStore is the store that the spec names or its selector has picked, or else the default one. The Placement has the one in use.
	DataStore string
	// WantedStores are those that the spec asks for, the overrides' included.
	WantedStores []string
	// TakeOverFrom is the value of the annotation take-over-data.
	TakeOverFrom types.UID
	// Retain keeps the data and the keys when the cluster is deleted.
	Retain bool
	// Hosting is set if the pods run in another cluster.
	Hosting *v1alpha2.ExternalClusterReference
	Policy  Policy

	// IsRemote is true if the namespace and the name are those in a hosting cluster, where no object can own another of Hangar's.
	IsRemote bool
}

// Identify reads a control plane's identity. The Cluster may be nil.
func Identify(kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) Identity {
	id := Identity{
		Namespace:    kcp.Namespace,
		Name:         kcp.Name,
		UID:          kcp.UID,
		APIPort:      defaultAPIPort,
		DataStore:    DataStoreName(kcp),
		WantedStores: wantedStores(kcp),
		TakeOverFrom: types.UID(strings.TrimSpace(kcp.Annotations[v1alpha2.TakeOverDataAnnotation])),
		Retain:       kcp.Spec.DeletionPolicy == "Retain",
		Hosting:      kcp.Spec.Deployment.ExternalClusterReference,
		Policy:       policyOf(kcp.Spec.Settings),
	}
	if cluster != nil {
		id.Cluster = cluster.Name
		id.ClusterUID = cluster.UID
		id.APIPort = cmp.Or(cluster.Spec.ClusterNetwork.APIServerPort, defaultAPIPort)
	}
	return id
}

// OwnerName is the name of the Cluster that owns a control plane, if one does.
func OwnerName(kcp metav1.Object) string {
	for _, owner := range kcp.GetOwnerReferences() {
		if owner.Kind == clusterv1.ClusterKind && strings.HasPrefix(owner.APIVersion, clusterv1.GroupVersion.Group+"/") {
			return owner.Name
		}
	}
	return ""
}

// ClusterName falls back on the label, which outlasts the owner reference in a restore.
func ClusterName(kcp metav1.Object) string {
	return cmp.Or(OwnerName(kcp), kcp.GetLabels()[clusterv1.ClusterNameLabel])
}

// DataStoreName is the DataStore that a new control plane uses. It is empty if a selector has to pick one.
func DataStoreName(kcp *v1alpha2.KamajiControlPlane) string {
	if kcp.Spec.DataStoreName == "" && kcp.Spec.DataStoreSelector == nil {
		return hangarv1.DefaultDataStore
	}
	return kcp.Spec.DataStoreName
}

// InHostingCluster is the identity under the namespace and the name that its pods have in another cluster.
func (id Identity) InHostingCluster(namespace, name string) Identity {
	id.Namespace = namespace
	id.Name = name
	id.IsRemote = true
	return id
}

// Self names the control plane.
func (id Identity) Self() types.NamespacedName { return id.Key(id.Name) }

// Key names an object beside the control plane.
func (id Identity) Key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: id.Namespace, Name: name}
}

// Selector matches the control plane's pods.
func (id Identity) Selector() map[string]string { return map[string]string{PodLabel: id.Name} }

// Labels go on each of the control plane's objects.
func (id Identity) Labels() map[string]string {
	return map[string]string{OwnerLabel: id.Name, PodLabel: id.Name, clusterv1.ClusterNameLabel: id.Cluster}
}

// Meta is the metadata of an object that goes when the control plane does.
func (id Identity) Meta(name string) metav1.ObjectMeta {
	if id.IsRemote {
		return metav1.ObjectMeta{Namespace: id.Namespace, Name: name, Labels: id.Labels()}
	}
	return metav1.ObjectMeta{
		Namespace: id.Namespace, Name: name, Labels: id.Labels(),
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: v1alpha2.GroupVersion.String(), Kind: v1alpha2.Kind, Name: id.Name, UID: id.UID, Controller: new(true),
		}},
	}
}

// ClusterOwnedMeta is the metadata of an object that cannot be made again, such as a key or an address.
// The Cluster owns it too, so it survives if the control plane alone is deleted.
func (id Identity) ClusterOwnedMeta(name string) metav1.ObjectMeta {
	meta := id.Meta(name)
	if id.IsRemote {
		return meta
	}
	meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{
		APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: id.Cluster, UID: id.ClusterUID,
	})
	return meta
}

// ServiceEndpoint is the API server's address inside the cluster that hosts it.
func (id Identity) ServiceEndpoint() Endpoint {
	return Endpoint{Host: fmt.Sprintf("%s.%s.svc", id.Name, id.Namespace), Port: id.APIPort}
}

// CASecret holds the cluster's CA, under the name that Cluster API reads.
func (id Identity) CASecret() string { return secret.Name(id.Cluster, secret.ClusterCA) }

// KubeconfigSecret holds the kubeconfig that Cluster API reads.
func (id Identity) KubeconfigSecret() string { return secret.Name(id.Cluster, secret.Kubeconfig) }

// AdminSecret holds the administrators' kubeconfigs, under Kamaji's name.
func (id Identity) AdminSecret() string { return id.Name + "-admin-kubeconfig" }

// KeysSecret holds every key but the CA that is made only once.
func (id Identity) KeysSecret() string { return id.Name + "-hangar-keys" }

// KamajiSecret holds what a converted cluster's TenantControlPlane was, and owns the Secrets that Kamaji has left.
func (id Identity) KamajiSecret() string { return id.Name + "-hangar-kamaji" }

// TalosSecret holds the secrets bundle, under the name that Talos's bootstrap provider reads.
func (id Identity) TalosSecret() string { return id.Cluster + "-talos" }

// TalosConfigSecret holds an administrator's configuration for talosctl.
func (id Identity) TalosConfigSecret() string { return id.Cluster + "-talosconfig" }

// TrustdSecret holds what the trustd sidecar mounts.
func (id Identity) TrustdSecret() string { return id.Name + "-hangar-trustd" }

// MonitoringSecret holds a client certificate that may read the API server's metrics.
func (id Identity) MonitoringSecret() string { return id.Name + "-monitoring" }

// FilesSecret holds what the pods mount. All of it can be made again.
func (id Identity) FilesSecret() string { return id.Name + "-hangar-pki" }

// DataStoreSecret holds the control plane's own login at its DataStore.
func (id Identity) DataStoreSecret() string { return id.Name + "-hangar-datastore" }
