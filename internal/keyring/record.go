package keyring

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Bequeath leaves the record of a deleted control plane on its keys. Without it, the same manifest applied again
// would repeat what its annotations once asked for, and could name an older version than has run.
func (k Keyring) Bequeath(ctx context.Context, id plane.Identity) error {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.KeysSecret()))
	if secret == nil || id.Record.Engine == "" {
		return err
	}
	encoded, err := id.Record.Encode()
	if err != nil || secret.Annotations[v1alpha2.RecordAnnotation] == encoded {
		return err
	}
	before := secret.DeepCopy()
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha2.RecordAnnotation, encoded)
	// A move would take the Cluster away, and data that is kept for a Cluster goes with it.
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, clusterctlv1.BlockMoveAnnotation, "Apply the control plane again first.")
	return kube.WriteError(k.Host.Client.Patch(ctx, secret, client.MergeFrom(before)), secret)
}

// Inherit says whether the control plane has keys, and returns the record that was left on them, if one was.
func (k Keyring) Inherit(ctx context.Context, id plane.Identity) (record plane.Record, hasKeys bool, err error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.KeysSecret()))
	if secret == nil {
		k.SecretWatcher.Watch(id.Key(id.Name), id.Key(id.KeysSecret()))
		return record, false, err
	}
	record, err = plane.ReadRecord(secret.Annotations)
	return record, true, err
}

// dropBequest removes that record once the control plane has its own, since it would go stale.
func (k Keyring) dropBequest(ctx context.Context, secret *corev1.Secret) error {
	if !metav1.HasAnnotation(secret.ObjectMeta, v1alpha2.RecordAnnotation) {
		return nil
	}
	changed := secret.DeepCopy()
	delete(changed.Annotations, v1alpha2.RecordAnnotation)
	delete(changed.Annotations, clusterctlv1.BlockMoveAnnotation)
	return kube.WriteError(k.Host.Client.Patch(ctx, changed, client.MergeFrom(secret)), secret)
}
