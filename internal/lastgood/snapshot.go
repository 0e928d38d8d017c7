// Package lastgood keeps a control plane's last valid spec in a ControllerRevision, so that a typo stops no transfer, renewal or backup.
package lastgood

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const format = 1

// keptAnnotations are those that a plane.Plane is resolved from.
var keptAnnotations = []string{
	v1alpha2.KubeconfigKeyAnnotation,
	v1alpha2.RotateCertificatesAnnotation,
	v1alpha2.RotateCAAnnotation,
	v1alpha2.RotateKeysAnnotation,
	v1alpha2.RetryAnnotation,
	v1alpha2.SleepAnnotation,
	v1alpha2.WakeAnnotation,
	v1alpha2.AcceptLowerRevisionAnnotation,
	v1alpha2.TakeOverDataAnnotation,
}

// A Snapshot is all that the user has asked of a control plane. Users can edit it, so it is checked like any spec before it is used.
type Snapshot struct {
	Format int `json:"format"`
	// Spec lacks the endpoint, which the record has, and the deletion policy, of which only the present one may count.
	Spec           v1alpha2.KamajiControlPlaneSpec `json:"spec"`
	Annotations    map[string]string               `json:"annotations,omitempty"`
	ClusterNetwork clusterv1.ClusterNetwork        `json:"clusterNetwork"`
}

// SnapshotOf takes the snapshot of a control plane and its Cluster.
func SnapshotOf(kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) Snapshot {
	snapshot := Snapshot{Format: format, Spec: kcp.Spec, Annotations: map[string]string{}, ClusterNetwork: cluster.Spec.ClusterNetwork}
	snapshot.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint{}
	snapshot.Spec.DeletionPolicy = ""
	for _, name := range keptAnnotations {
		if value := kcp.Annotations[name]; value != "" {
			snapshot.Annotations[name] = value
		}
	}
	return snapshot
}

// ApplyTo returns copies of the control plane and its Cluster as they were when the snapshot was taken, with that endpoint.
func (s Snapshot) ApplyTo(kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster, endpoint plane.Endpoint) (*v1alpha2.KamajiControlPlane, *clusterv1.Cluster) {
	former := kcp.DeepCopy()
	former.Annotations = s.Annotations
	former.Spec = s.Spec
	former.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint(endpoint)
	former.Spec.DeletionPolicy = kcp.Spec.DeletionPolicy
	formerCluster := cluster.DeepCopy()
	formerCluster.Spec.ClusterNetwork = s.ClusterNetwork
	return former, formerCluster
}

// render gives the snapshot's ControllerRevision. Its name follows from the content, which Kubernetes lets no one change.
func (s Snapshot) render(id plane.Identity) (*appsv1.ControllerRevision, error) {
	content, err := json.Marshal(s)
	if err != nil {
		return nil, fmt.Errorf("encoding the spec: %w", err)
	}
	revision := &appsv1.ControllerRevision{ObjectMeta: id.Meta(id.Name + "-" + kube.Digest([]byte(id.UID), content))}
	revision.Data.Raw = content
	return revision, nil
}

// parse returns nil for a revision that is damaged, or has another format. It then counts as none.
func parse(revision appsv1.ControllerRevision) *Snapshot {
	var snapshot Snapshot
	if json.Unmarshal(revision.Data.Raw, &snapshot) != nil || snapshot.Format != format {
		return nil
	}
	return &snapshot
}
