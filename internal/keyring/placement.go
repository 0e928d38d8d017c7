package keyring

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Tenant is how the control plane that has these keys presents itself to a store.
func (keys Keys) Tenant(id plane.Identity) datastore.Tenant {
	return datastore.Tenant{
		Schema:         keys.Placement.Schema,
		User:           keys.Placement.User,
		Key:            keys.ClaimKey,
		LoginKey:       keys.LoginKey,
		EncryptionKeys: atrest.KeyNames(keys.AllEncryption()),
		Owner:          id.UID,
		Name:           id.Self().String(),
		TakeOverFrom:   id.TakeOverFrom,
	}
}

// LiveKeys are the keys' Secret as the API server has it. Only their placement may be acted on:
// a stale one could bring back a source that has been left.
type LiveKeys struct {
	// Keys lack the Authorities and the Talos bundle.
	Keys
	secret *corev1.Secret
}

// ReadLive reads the keys past the cache.
func (k Keyring) ReadLive(ctx context.Context, id plane.Identity) (LiveKeys, error) {
	secret, err := k.mustGetLive(ctx, id, id.KeysSecret())
	if err != nil {
		return LiveKeys{}, err
	}
	keys, err := parseKeys(secret)
	return LiveKeys{Keys: keys, secret: secret}, err
}

// mustGetLive reads a Secret past the cache, and fails if it is missing.
func (k Keyring) mustGetLive(ctx context.Context, id plane.Identity, name string) (*corev1.Secret, error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(name))
	if secret == nil && err == nil {
		return nil, plane.Retry(v1alpha2.ReasonKeysMissing, "Secret %s is missing.", name)
	}
	return secret, err
}

// SavePlacement replaces the placement, unless the Secret has changed since it was read. It returns the keys as they then stand.
func (k Keyring) SavePlacement(ctx context.Context, keys LiveKeys, placement plane.Placement) (LiveKeys, error) {
	encoded, err := json.Marshal(placement)
	if err != nil {
		return keys, fmt.Errorf("encoding the placement: %w", err)
	}
	changed := keys.secret.DeepCopy()
	changed.Data[placementEntry] = encoded
	changed.Data[formatEntry] = []byte(format)
	if err := k.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(keys.secret, client.MergeFromWithOptimisticLock{})); err != nil {
		return keys, kube.WriteError(err, changed)
	}
	keys.secret = changed
	keys.Placement = placement
	return keys, nil
}
