// Package keyring keeps the Secrets that are made once: the CAs, the token key, the encryption keys and the storage identity.
package keyring

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Keyring reads a control plane's keys, and makes them if it has never served.
type Keyring struct {
	Host          kube.Host
	SecretWatcher *kube.SecretWatcher
}

// Open returns the control plane's keys.
func (k Keyring) Open(ctx context.Context, p *plane.Plane, now time.Time) (Keys, error) {
	id := p.Identity
	bundle, err := k.OpenTalos(ctx, p, now)
	if err != nil {
		return Keys{}, err
	}
	caSecret, err := k.once(ctx, id, id.CASecret(), clusterv1.ClusterSecretType, id.Record.Served, func() (pki.Files, error) {
		if bundle != nil {
			return caFiles(bundle.Kubernetes), nil
		}
		ca, err := pki.NewAuthority(caName, now)
		return caFiles(ca.Pair()), err
	})
	if err != nil {
		return Keys{}, err
	}
	keySecret, err := k.once(ctx, id, id.KeysSecret(), clusterv1.ClusterSecretType, id.Record.Served, func() (pki.Files, error) {
		files, err := keyMaking.run(ctx, func() (pki.Files, error) { return newKeyFiles(now) })
		if err != nil {
			return nil, err
		}
		if err := k.adopt(ctx, id, files); err != nil {
			return nil, err
		}
		return files, addIdentity(files, p)
	})
	if err == nil {
		err = k.dropBequest(ctx, keySecret)
	}
	if err != nil {
		return Keys{}, err
	}

	keys, err := parseKeys(keySecret)
	if err != nil {
		return Keys{}, err
	}
	if caSecret, err = k.rotate(ctx, id, caSecret, now); err != nil {
		return Keys{}, err
	}
	if keys.CA, err = parseCA(caSecret); err != nil {
		return Keys{}, err
	}
	keys.Signer = keys.CA.Signer()
	if next, err := pki.ParseAuthority(pki.Files(caSecret.Data).Pair(nextPair)); err == nil {
		if keys.Next = next.Pin(); id.Record.Rotation.Stage == plane.ReplacingWorkers {
			keys.Signer = next.Signer()
		}
	}
	keys.Talos = bundle
	return keys, checkRecord(id, keys)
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
func checkRecord(id plane.Identity, keys Keys) error {
	if pin := id.Record.CA; pin != "" && pin != keys.CA.Pin() && id.Record.Rotation.Next != keys.CA.Pin() {
		return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds another CA than the one that workers trust (%s). Put that one back.", id.CASecret(), pin)
	}
	if storage := id.Record.Storage; storage != "" && storage != keys.StorageID {
		return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds the keys to other data than this cluster's (%s). Put the right one back.", id.KeysSecret(), storage)
	}
	return nil
}

// once returns a Secret, whoever made it, and makes it unless workers may be using a lost one.
// It is created and never applied, so that nothing can replace a key.
func (k Keyring) once(ctx context.Context, id plane.Identity, name string, kind corev1.SecretType, inUse bool,
	generate func() (pki.Files, error)) (*corev1.Secret, error) {
	meta := id.ClusterOwnedMeta(name)
	secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Key(id.Name), id.Key(name))
	switch {
	case err != nil:
		return nil, err
	// Keys that were put back by hand are owned too, or a move would leave them behind.
	case secret != nil && (secret.Labels[plane.OwnerLabel] == id.Name || name == id.KeysSecret()):
		return secret, kube.EnsureOwners(ctx, k.Host, secret, meta.OwnerReferences)
	case secret != nil:
		return secret, nil
	case inUse:
		k.SecretWatcher.Watch(id.Key(id.Name), id.Key(name))
		return nil, plane.Stall(v1alpha2.ReasonKeysMissing,
			"Secret %s is missing. This cluster has served, so Hangar makes no new key. Restore the Secret from a backup.", name)
	}

	secret = &corev1.Secret{ObjectMeta: meta, Type: kind}
	if secret.Data, err = generate(); err != nil {
		return nil, err
	}
	return secret, kube.WriteError(k.Host.Client.Create(ctx, secret), secret)
}
