package keyring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// RetainedFrom marks a copy of a key's Secret with the namespace and name of the original.
const RetainedFrom = "hangar.cluster.x-k8s.io/retained-from"

// RetainedOwner is the owner label of a copy. It cannot be a DataStore's name, and stays the same through a migration.
const RetainedOwner = "retained.keys"

// A retainedCopy is one of a control plane's Secrets, and the place of its copy.
type retainedCopy struct {
	original string
	meta     metav1.ObjectMeta
}

// retainedNamespaces each get a copy. The data outlives the stores' namespace, so its keys must be in a second one too.
func (k Keyring) retainedNamespaces() []string {
	if k.ManagerNamespace == "" {
		return []string{hangarv1.StorageNamespace}
	}
	return []string{hangarv1.StorageNamespace, k.ManagerNamespace}
}

// retainedCopies lists the copies that a control plane would have. There are none if its keys' Secret is missing.
func (k Keyring) retainedCopies(ctx context.Context, id plane.Identity, record plane.Record) (copies []retainedCopy, err error) {
	keys, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(id.KeysSecret()))
	if keys == nil {
		return nil, err
	}
	originals := map[string]string{"keys": id.KeysSecret(), "ca": id.CASecret()}
	if record.Talos.CA != "" {
		originals["talos"] = id.TalosSecret()
	}
	// The claim key is in the name, so that no one can touch another's copies by forging a storage id.
	prefix := "retained-" + kube.Digest(keys.Data[claimKeyEntry]) + "-"
	for _, namespace := range k.retainedNamespaces() {
		for suffix, name := range originals {
			copies = append(copies, retainedCopy{original: name, meta: metav1.ObjectMeta{
				Namespace: namespace, Name: prefix + suffix,
				Labels: map[string]string{plane.OwnerLabel: RetainedOwner}, Annotations: map[string]string{RetainedFrom: id.Key(name).String()},
			}})
		}
	}
	return copies, nil
}

// KeepCopies keeps copies of the keys outside their namespace. They are made long before a deletion, since a namespace's Secrets can go before any
// finalizer has run. Only a control plane that has its claim may replace a copy: any other may have borrowed the keys.
func (k Keyring) KeepCopies(ctx context.Context, id plane.Identity, record plane.Record, mayReplace bool) error {
	copies, err := k.retainedCopies(ctx, id, record)
	if err != nil {
		return err
	}
	for _, one := range copies {
		if err := k.keepCopy(ctx, id, record, one, mayReplace); err != nil {
			return err
		}
	}
	return nil
}

func (k Keyring) keepCopy(ctx context.Context, id plane.Identity, record plane.Record, one retainedCopy, mayReplace bool) error {
	if !mayReplace {
		existing, err := kube.GetCachedOrLive[corev1.Secret](ctx, k.Host, types.NamespacedName{Namespace: one.meta.Namespace, Name: one.meta.Name})
		if existing != nil || err != nil {
			return err
		}
	}
	original, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(one.original))
	if original == nil {
		return err
	}
	data := maps.Clone(original.Data)
	if one.original == id.KeysSecret() && record.Served {
		data[formatEntry] = []byte(format)
		data[retainedEntry], err = json.Marshal(record.Network)
		if err != nil {
			return fmt.Errorf("encoding the network: %w", err)
		}
	}
	_, err = kube.Apply(ctx, k.Host, &corev1.Secret{ObjectMeta: one.meta, Data: data})
	return err
}

// RemoveCopies deletes what KeepCopies has made.
func (k Keyring) RemoveCopies(ctx context.Context, id plane.Identity, record plane.Record) error {
	copies, err := k.retainedCopies(ctx, id, record)
	for _, one := range copies {
		err = errors.Join(err, kube.Prune(ctx, k.Host, &corev1.Secret{ObjectMeta: one.meta}))
	}
	return err
}

// HasCopy says whether the keys to the record's data have a copy. It needs none of the control plane's own Secrets.
func (k Keyring) HasCopy(ctx context.Context, record plane.Record) (bool, error) {
	opensData := func(one corev1.Secret) bool { return string(one.Data[storageIDEntry]) == record.Storage }
	for _, namespace := range k.retainedNamespaces() {
		var copies corev1.SecretList
		if err := k.Host.Live.List(ctx, &copies, client.InNamespace(namespace), client.MatchingLabels{plane.OwnerLabel: RetainedOwner}); err != nil {
			return false, fmt.Errorf("listing the retained keys in %s: %w", namespace, err)
		}
		if slices.ContainsFunc(copies.Items, opensData) {
			return true, nil
		}
	}
	return false, nil
}
