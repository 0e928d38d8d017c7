package keyring

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// RetainedFrom marks a copy of a key's Secret with the namespace and name of the original.
const RetainedFrom = "hangar.cluster.x-k8s.io/retained-from"

// retainedOwner cannot be a DataStore's name, and stays the same through a migration.
const retainedOwner = "retained.keys"

// SyncRetainedCopies keeps copies of the keys beside the data if the policy asks for that, and otherwise removes them.
// They are made long before a deletion, since a namespace's Secrets can go before any finalizer has run.
func (k Keyring) SyncRetainedCopies(ctx context.Context, id plane.Identity, record plane.Record) error {
	keys, err := k.SecretWatcher.Get(ctx, k.Host, id.Key(id.Name), id.Key(id.KeysSecret()))
	if keys == nil {
		return err
	}
	originals := map[string]string{"keys": id.KeysSecret(), "ca": id.CASecret()}
	if record.Talos.CA != "" {
		originals["talos"] = id.TalosSecret()
	}
	for suffix, name := range originals {
		kept := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			// The claim key is in the name, so that no one can touch another's copies by forging a storage id.
			Namespace: hangarv1.StorageNamespace, Name: "retained-" + kube.Digest(keys.Data[claimKeyEntry]) + "-" + suffix,
			Labels: map[string]string{plane.OwnerLabel: retainedOwner}, Annotations: map[string]string{RetainedFrom: id.Key(name).String()},
		}}
		if id.Retain {
			err = k.copySecret(ctx, id, name, kept)
		} else {
			err = kube.Prune(ctx, k.Host, kept)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copySecret applies the copy with the data of the control plane's Secret of that name, if it exists.
func (k Keyring) copySecret(ctx context.Context, id plane.Identity, name string, like *corev1.Secret) error {
	original, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(name))
	if original == nil {
		return err
	}
	_, err = kube.Apply(ctx, k.Host, &corev1.Secret{ObjectMeta: like.ObjectMeta, Data: original.Data})
	return err
}
