// Package v1alpha1 holds the kinds that are Hangar's own.
//
// +kubebuilder:object:generate=true
// +groupName=hangar.cluster.x-k8s.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of the kinds in this package.
var GroupVersion = schema.GroupVersion{Group: "hangar.cluster.x-k8s.io", Version: "v1alpha1"}

// AddToScheme registers the kinds in this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &DataStore{}, &DataStoreList{}, &Backup{}, &BackupList{}, &AccessRequest{}, &AccessRequestList{},
		&HostnameClaim{}, &HostnameClaimList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
