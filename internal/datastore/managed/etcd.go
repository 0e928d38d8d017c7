// Package managed runs a three-member etcd for a DataStore, in the storage namespace.
package managed

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// Members is the size of a managed etcd.
	Members = 3
	// Quorum is how many of them must be up.
	Quorum = Members/2 + 1

	// ClientPort serves tenants and Hangar.
	ClientPort  = 2379
	peerPort    = 2380
	metricsPort = 2381
	// httpPort takes plain HTTP requests off the clients' port, where they would have gRPC served by a slower server.
	httpPort = 2382

	appLabel      = "app.kubernetes.io/name"
	memberApp     = "etcd"
	containerName = "etcd"
)

// An Etcd names the objects of one DataStore's etcd.
type Etcd struct {
	Store string
	UID   types.UID

	// served is true if the DataStore says that it has, and rotate is the value of its annotation rotate-certificates.
	served bool
	rotate string
	// asked are the values of its annotations that ask for a rebuild.
	asked Requests
}

// For returns the etcd of a DataStore.
func For(store *hangarv1.DataStore) Etcd {
	_, served := store.Annotations[hangarv1.ServedAnnotation]
	return Etcd{
		Store: store.Name, UID: store.UID, served: served, rotate: store.Annotations[v1alpha2.RotateCertificatesAnnotation],
		asked: Requests{
			Restore:  strings.TrimSpace(store.Annotations[hangarv1.RestoreSnapshotAnnotation]),
			Restored: store.Annotations[hangarv1.RestoredSnapshotAnnotation],
			Raise:    store.Annotations[hangarv1.RaiseRevisionAnnotation],
		},
	}
}

// Name is the name of the StatefulSet, and of the Service that clients dial.
func (e Etcd) Name() string { return e.Store + "-etcd" }

// Address is what clients dial.
func (e Etcd) Address() plane.Endpoint {
	return plane.Endpoint{Host: serviceHost(e.Name()), Port: ClientPort}
}

// KeysSecret holds the store's CAs. It is made once, and has no owner.
func (e Etcd) KeysSecret() string { return e.Name() + "-keys" }

// FilesSecret holds what the members mount.
func (e Etcd) FilesSecret() string { return e.Name() + "-pki" }

// Key names an object in the storage namespace.
func (e Etcd) Key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: hangarv1.StorageNamespace, Name: name}
}

func (e Etcd) peerService() string { return e.Name() + "-peers" }

func (e Etcd) member(index int) string { return fmt.Sprintf("%s-%d", e.Name(), index) }

func (e Etcd) memberHost(member string) string { return member + "." + serviceHost(e.peerService()) }

func (e Etcd) memberURL(member string, port int) string {
	return fmt.Sprintf("https://%s:%d", e.memberHost(member), port)
}

func (e Etcd) volume(index int) string { return dataVolume + "-" + e.member(index) }

// allVolumes are the names of the members' claims, and of the one for the snapshots.
func (e Etcd) allVolumes() (names []string) {
	for i := range Members {
		names = append(names, e.volume(i))
	}
	return append(names, e.snapshotVolume())
}

func (e Etcd) labels() map[string]string {
	return map[string]string{plane.OwnerLabel: e.Store, appLabel: memberApp}
}

// unowned is the metadata of an object that must outlive the DataStore, because the data cannot be opened without it.
func (e Etcd) unowned(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: hangarv1.StorageNamespace, Name: name, Labels: e.labels()}
}

func (e Etcd) owned(name string) metav1.ObjectMeta {
	meta := e.unowned(name)
	meta.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: hangarv1.GroupVersion.String(), Kind: "DataStore", Name: e.Store, UID: e.UID, Controller: new(true),
	}}
	return meta
}

func serviceHost(name string) string { return name + "." + hangarv1.StorageNamespace + ".svc" }
