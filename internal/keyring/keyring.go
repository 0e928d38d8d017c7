// Package keyring keeps the Secrets that are made once: the CAs, the token key, the encryption keys and the storage identity.
package keyring

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Keyring reads a control plane's keys, and makes them if it has never served.
type Keyring struct {
	Host     kube.Host
	Follower *kube.Follower
}

// Open returns the control plane's keys.
func (k Keyring) Open(ctx context.Context, id plane.Identity, now time.Time) (Keys, error) {
	caSecret, err := k.once(ctx, id, id.CASecret(), func() (pki.Files, error) {
		ca, err := pki.NewAuthority("kubernetes", now)
		return pki.Files{corev1.TLSCertKey: ca.Bundle(), corev1.TLSPrivateKeyKey: ca.Pair().Key}, err
	})
	if err != nil {
		return Keys{}, err
	}
	keySecret, err := k.once(ctx, id, id.KeysSecret(), func() (pki.Files, error) { return newKeyFiles(now) })
	if err != nil {
		return Keys{}, err
	}

	keys, err := parseKeyFiles(keySecret.Data)
	if err != nil {
		return Keys{}, plane.Stall(plane.ReasonKeysInvalid, "Secret %s cannot be used: %v. Restore it from a backup.", keySecret.Name, err)
	}
	if keys.CA, err = pki.ParseAuthority(pki.Files(caSecret.Data).Pair("tls")); err != nil {
		return Keys{}, plane.Stall(plane.ReasonKeysInvalid, "Secret %s must hold a CA in tls.crt and tls.key: %v.", caSecret.Name, err)
	}
	return keys, checkRecord(id, keys)
}

// checkRecord refuses keys that are not the ones which the control plane served with.
func checkRecord(id plane.Identity, keys Keys) error {
	if pin := id.Record.CA; pin != "" && pin != keys.CA.Pin() {
		return plane.Stall(plane.ReasonKeysChanged, "Secret %s holds another CA than the one that workers trust (%s). Put that one back.", id.CASecret(), pin)
	}
	if storage := id.Record.Storage; storage != "" && storage != keys.StorageID {
		return plane.Stall(plane.ReasonKeysChanged, "Secret %s holds the keys to other data than this cluster's (%s). Put the right one back.", id.KeysSecret(), storage)
	}
	return nil
}

// once returns a Secret, whoever made it. It is created and never applied, so that nothing can replace a key.
func (k Keyring) once(ctx context.Context, id plane.Identity, name string, generate func() (pki.Files, error)) (*corev1.Secret, error) {
	meta := id.LastingMeta(name)
	secret, err := k.Follower.Secret(ctx, k.Host, id.Key(id.Name), id.Key(name))
	switch {
	case err != nil:
		return nil, err
	case secret != nil && secret.Labels[plane.OwnerLabel] == id.Name:
		return secret, kube.Reown(ctx, k.Host, secret, meta.OwnerReferences)
	case secret != nil:
		return secret, nil
	case id.Record.Served:
		k.Follower.Follow(id.Key(id.Name), id.Key(name))
		return nil, plane.Stall(plane.ReasonKeysMissing,
			"Secret %s is missing. This cluster has served, so Hangar makes no new key. Restore the Secret from a backup.", name)
	}

	secret = &corev1.Secret{ObjectMeta: meta, Type: clusterv1.ClusterSecretType}
	if secret.Data, err = generate(); err != nil {
		return nil, err
	}
	return secret, kube.Explain(k.Host.Client.Create(ctx, secret), secret)
}
