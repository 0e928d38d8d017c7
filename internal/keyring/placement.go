package keyring

import (
	"cmp"
	"context"
	"encoding/json"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Tenant is how the control plane presents itself to a store.
func (k Keyring) Tenant(id plane.Identity, keys Keys) datastore.Tenant {
	return datastore.Tenant{
		Schema: keys.Placement.Schema, User: keys.Placement.User, Key: keys.ClaimKey, Restored: keys.Placement.Restored,
		Owner: id.UID, Name: id.Key(id.Name).String(), IsAlive: k.isAlive,
	}
}

func (k Keyring) isAlive(ctx context.Context, name string, owner types.UID) (bool, error) {
	kcp, err := kube.GetLive[v1alpha2.KamajiControlPlane](ctx, k.Host, types.NamespacedName{Namespace: path.Dir(name), Name: path.Base(name)})
	return kcp != nil && kcp.UID == owner, err
}

// A Slate holds the placement as the API server has it. A stale one could bring back a source that has been left.
type Slate struct {
	// Keys lack the CA and the Talos bundle.
	Keys
	host   kube.Host
	secret *corev1.Secret
}

// Slate reads the keys past the cache.
func (k Keyring) Slate(ctx context.Context, id plane.Identity) (*Slate, error) {
	secret, err := k.fresh(ctx, id, id.KeysSecret())
	if err != nil {
		return nil, err
	}
	keys, err := parseKeys(secret)
	return &Slate{Keys: keys, host: k.Host, secret: secret}, err
}

func (k Keyring) fresh(ctx context.Context, id plane.Identity, name string) (*corev1.Secret, error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(name))
	if secret == nil {
		return nil, cmp.Or(err, error(plane.Retry(v1alpha2.ReasonKeysMissing, "Secret %s is missing.", name)))
	}
	return secret, nil
}

// Write replaces the placement, unless the Secret has changed since it was read.
func (s *Slate) Write(ctx context.Context, placement plane.Placement) (err error) {
	changed := s.secret.DeepCopy()
	if changed.Data[placementEntry], err = json.Marshal(placement); err != nil {
		return err
	}
	if err := s.host.Client.Patch(ctx, changed, client.MergeFromWithOptions(s.secret, client.MergeFromWithOptimisticLock{})); err != nil {
		return kube.WriteError(err, changed)
	}
	s.secret, s.Placement = changed, placement
	return nil
}
