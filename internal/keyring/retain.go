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

// Retain keeps copies of the keys beside the data if the policy asks for that, and otherwise removes them.
// They are made long before a deletion, since a namespace's Secrets can go before any finalizer has run.
func (k Keyring) Retain(ctx context.Context, id plane.Identity) error {
	keys, err := k.SecretWatcher.Get(ctx, k.Host, id.Key(id.Name), id.Key(id.KeysSecret()))
	if keys == nil {
		return err
	}
	originals := map[string]string{"keys": id.KeysSecret(), "ca": id.CASecret()}
	if id.Record.Talos.CA != "" {
		originals["talos"] = id.TalosSecret()
	}
	for suffix, name := range originals {
		kept := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			// The claim key is in the name, so that no one can touch another's copies by forging a storage id.
			Namespace: hangarv1.StorageNamespace, Name: "retained-" + kube.Digest(keys.Data[claimKeyEntry]) + "-" + suffix,
			Labels: map[string]string{plane.OwnerLabel: retainedOwner}, Annotations: map[string]string{RetainedFrom: id.Key(name).String()},
		}}
		if !id.Retain {
			err = kube.Prune(ctx, k.Host, kept)
		} else if original, readErr := k.SecretWatcher.Get(ctx, k.Host, id.Key(id.Name), id.Key(name)); original == nil {
			err = readErr
		} else {
			kept.Data = original.Data
			_, err = kube.Apply(ctx, k.Host, kept)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
