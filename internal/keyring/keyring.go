// Package keyring keeps the Secrets that are made once: the CAs, the token key, the encryption keys and the storage identity.
package keyring

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Keyring reads a control plane's keys, and makes them if it has never served.
type Keyring struct {
	Host          kube.Host
	SecretWatcher *kube.SecretWatcher
	// ManagerNamespace holds a second copy of retained keys. It is empty for a manager outside a pod.
	ManagerNamespace string
}

// Open returns the control plane's keys, at the stages of rotation that the record has.
func (k Keyring) Open(ctx context.Context, p *plane.Plane, record plane.Record, now time.Time) (Keys, error) {
	bundle, err := k.OpenTalos(ctx, p, record, now)
	if err != nil {
		return Keys{}, err
	}
	caSecret, err := k.getOrCreate(ctx, p.Identity, p.CASecret(), clusterv1.ClusterSecretType, record.Served, func() (pki.Files, error) {
		if bundle != nil {
			return caFiles(bundle.Kubernetes), nil
		}
		ca, err := pki.NewAuthority(caName, now)
		return caFiles(ca.Pair()), err
	})
	if err != nil {
		return Keys{}, err
	}
	keySecret, err := k.getOrCreate(ctx, p.Identity, p.KeysSecret(), clusterv1.ClusterSecretType, record.Served, func() (pki.Files, error) {
		return k.generateKeys(ctx, p, record, now)
	})
	if err != nil {
		return Keys{}, err
	}
	keySecret, err = k.rotateKeys(ctx, p, record, keySecret, now)
	if err != nil {
		return Keys{}, err
	}
	keys, err := parseKeys(keySecret)
	if err != nil {
		return Keys{}, err
	}
	caSecret, err = k.rotateCA(ctx, p.Identity, record, caSecret, now)
	if err != nil {
		return Keys{}, err
	}
	keys.Authorities, err = parseAuthorities(caSecret, record)
	if err != nil {
		return Keys{}, err
	}
	keys.Talos = bundle
	return keys, checkRecord(p.Identity, record, keys)
}

// ReadAuthorities reads the CA of a control plane that has served, past the cache. It changes nothing.
func (k Keyring) ReadAuthorities(ctx context.Context, id plane.Identity, record plane.Record) (Authorities, error) {
	secret, err := k.mustGetLive(ctx, id, id.CASecret())
	if err != nil {
		return Authorities{}, err
	}
	authorities, err := parseAuthorities(secret, record)
	if err != nil {
		return Authorities{}, err
	}
	return authorities, checkCA(id, record, authorities.CA)
}

// ReadIdentity returns the cluster id, and the claim key that proves it. Both are empty while there are no keys that can be used.
func (k Keyring) ReadIdentity(ctx context.Context, id plane.Identity) (clusterID string, claimKey []byte, err error) {
	secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(id.KeysSecret()))
	if secret == nil {
		return "", nil, err
	}
	keys, _ := parseKeyFiles(secret.Data) // Open reports what is wrong with them
	return keys.StorageID, keys.ClaimKey, nil
}

func parseAuthorities(secret *corev1.Secret, record plane.Record) (Authorities, error) {
	ca, err := parseCA(secret)
	if err != nil {
		return Authorities{}, err
	}
	authorities := Authorities{CA: ca, ClientSigner: ca}
	if next, err := pki.ParseAuthority(pki.Files(secret.Data).Pair(nextPair)); err == nil {
		authorities.NextCA = next.Pin()
		if record.Rotation.Stage == plane.ReplacingWorkers {
			authorities.ClientSigner = next
		}
	}
	return authorities, nil
}

// update gives a Secret the content that follows from its present one. Before a write, it reads the Secret past the cache, and decides again.
func (k Keyring) update(ctx context.Context, id plane.Identity, secret *corev1.Secret, follow func(*corev1.Secret) (pki.Files, error)) (*corev1.Secret, error) {
	files, err := follow(secret)
	if err != nil || maps.EqualFunc(files, secret.Data, slices.Equal) {
		return secret, err
	}
	secret, err = k.mustGetLive(ctx, id, secret.Name)
	if err != nil {
		return nil, err
	}
	files, err = follow(secret)
	if err != nil || maps.EqualFunc(files, secret.Data, slices.Equal) {
		return secret, err
	}
	changed := secret.DeepCopy()
	changed.Data = files
	log.FromContext(ctx).Info("Changing the keys in a Secret", "secret", secret.Name)
	return changed, kube.WriteError(k.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(secret, client.MergeFromWithOptimisticLock{})), changed)
}

// generateKeys makes the content of a new keys' Secret.
func (k Keyring) generateKeys(ctx context.Context, p *plane.Plane, record plane.Record, now time.Time) (pki.Files, error) {
	generated, err := keyMaking.run(ctx, func() (pki.Files, error) { return newKeyFiles(now) })
	if err != nil {
		return nil, err
	}
	brought, err := k.usersKeys(ctx, p.Identity)
	if err != nil {
		return nil, err
	}
	maps.Copy(generated, brought)
	return withIdentity(generated, p.WantedPlacement, record)
}

const caName = "kubernetes"

func caFiles(ca pki.Pair) pki.Files {
	return pki.Files{corev1.TLSCertKey: ca.Cert, corev1.TLSPrivateKeyKey: ca.Key}
}

func parseKeys(secret *corev1.Secret) (Keys, error) {
	keys, err := parseKeyFiles(secret.Data)
	if err != nil {
		return keys, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s cannot be used: %v. Restore it from a backup.", secret.Name, err)
	}
	return keys, nil
}

func parseCA(secret *corev1.Secret) (pki.Authority, error) {
	ca, err := pki.ParseAuthority(pki.Files(secret.Data).Pair("tls"))
	if err != nil {
		return ca, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s must hold a CA in tls.crt and tls.key: %v.", secret.Name, err)
	}
	return ca, nil
}

// checkRecord refuses keys that are not the ones which the control plane served with.
func checkRecord(id plane.Identity, record plane.Record, keys Keys) error {
	if err := checkCA(id, record, keys.CA); err != nil {
		return err
	}
	if storage := record.Storage; storage != "" && storage != keys.StorageID {
		return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds the keys to other data than this cluster's (%s). Put the right one back.", id.KeysSecret(), storage)
	}
	if !keys.knowsAll(rotatedTokenKeys(record)) {
		return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s is from before the keys were rotated, so it may not read the data, and would let in whoever has the old keys. "+
			"Put the later one back. If that is lost, delete this one, and set spec.restore.", id.KeysSecret())
	}
	return nil
}

func checkCA(id plane.Identity, record plane.Record, ca pki.Authority) error {
	if pin := record.CA; pin != "" && pin != ca.Pin() && record.Rotation.Next != ca.Pin() {
		return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds another CA than the one that workers trust (%s). Put that one back.", id.CASecret(), pin)
	}
	return nil
}

// getOrCreate returns a Secret, whoever made it, and makes it unless workers may be using a lost one.
// It is created and never applied, so that nothing can replace a key.
func (k Keyring) getOrCreate(ctx context.Context, id plane.Identity, name string, kind corev1.SecretType, inUse bool,
	generate func() (pki.Files, error)) (*corev1.Secret, error) {
	meta := id.ClusterOwnedMeta(name)
	secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(name))
	switch {
	case err != nil:
		return nil, err
	// Keys that were put back by hand are owned too, or a move would leave them behind.
	case secret != nil && (secret.Labels[plane.OwnerLabel] == id.Name || name == id.KeysSecret()):
		return secret, kube.EnsureOwners(ctx, k.Host, secret, meta.OwnerReferences)
	case secret != nil:
		return secret, nil
	case inUse:
		k.SecretWatcher.Watch(id.Self(), id.Key(name))
		return nil, plane.Stall(v1alpha2.ReasonKeysMissing,
			"Secret %s is missing. This cluster has served, so Hangar makes no new key. Restore the Secret from a backup.", name)
	}

	secret = &corev1.Secret{ObjectMeta: meta, Type: kind}
	secret.Data, err = generate()
	if err != nil {
		return nil, err
	}
	return secret, kube.WriteError(k.Host.Client.Create(ctx, secret), secret)
}
