package keyring

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// blockMove is the value of clusterctl's annotation on the keys of a control plane that was deleted without its Cluster.
const blockMove = "Apply the control plane again first."

// ReadRecordCopy returns the copy of the record on the keys' Secret, which is empty if there is none, and whether that Secret exists.
func (k Keyring) ReadRecordCopy(ctx context.Context, id plane.Identity) (record plane.Record, hasKeys bool, err error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.KeysSecret()))
	if secret == nil {
		return plane.Record{}, false, err
	}
	record, err = plane.ReadRecord(secret.Annotations)
	return record, true, err
}

// CachedRecordCopy is ReadRecordCopy from the cache. It is empty if there is none that can be read.
func (k Keyring) CachedRecordCopy(ctx context.Context, id plane.Identity) plane.Record {
	secret, _ := kube.GetCached[corev1.Secret](ctx, k.Host, id.Key(id.KeysSecret())) // the cache does not fail
	if secret == nil {
		return plane.Record{}
	}
	record, _ := plane.ReadRecord(secret.Annotations)
	return record
}

// SaveRecordCopy keeps a copy of the record on the keys' Secret, once the cluster has served. kubectl replace drops the control plane's.
// Without a copy, the same manifest would repeat what its annotations once asked for, and could name an older version than has run.
func (k Keyring) SaveRecordCopy(ctx context.Context, id plane.Identity, record plane.Record) error {
	key := id.Key(id.KeysSecret())
	secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), key)
	if secret == nil {
		return err
	}
	changed, err := withRecordCopy(secret, record)
	if changed == nil {
		return err
	}
	// The cache may not show the last copy yet.
	secret, err = kube.GetLive[corev1.Secret](ctx, k.Host, key)
	if secret == nil {
		return err
	}
	changed, err = withRecordCopy(secret, record)
	if changed == nil {
		return err
	}
	return kube.WriteError(k.Host.Client.Patch(ctx, changed, client.MergeFrom(secret)), secret)
}

// withRecordCopy returns the Secret as SaveRecordCopy wants it, or nil if it is to stay as it is.
func withRecordCopy(secret *corev1.Secret, record plane.Record) (*corev1.Secret, error) {
	isOtherClusters := record.Storage != "" && record.Storage != string(secret.Data[storageIDEntry])
	if isOtherClusters {
		return nil, nil
	}
	changed := secret.DeepCopy()
	if changed.Annotations[clusterctlv1.BlockMoveAnnotation] == blockMove {
		delete(changed.Annotations, clusterctlv1.BlockMoveAnnotation)
	}
	if record.Served {
		encoded, err := record.Encode()
		if err != nil {
			return nil, err
		}
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, v1alpha2.RecordAnnotation, encoded)
	} else {
		delete(changed.Annotations, v1alpha2.RecordAnnotation)
	}
	if maps.Equal(changed.Annotations, secret.Annotations) {
		return nil, nil
	}
	return changed, nil
}

// LeaveForCluster marks the keys of a control plane that is deleted while its Cluster lives on. They get the last record, and block a move:
// that would take the Cluster away, and data that is kept for a Cluster goes with it.
func (k Keyring) LeaveForCluster(ctx context.Context, id plane.Identity, record plane.Record) error {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.KeysSecret()))
	if secret == nil || record.Engine == "" {
		return err
	}
	encoded, err := record.Encode()
	if err != nil {
		return err
	}
	changed := secret.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, v1alpha2.RecordAnnotation, encoded)
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, clusterctlv1.BlockMoveAnnotation, blockMove)
	if maps.Equal(changed.Annotations, secret.Annotations) {
		return nil
	}
	return kube.WriteError(k.Host.Client.Patch(ctx, changed, client.MergeFrom(secret)), secret)
}
