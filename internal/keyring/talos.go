package keyring

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// OpenTalos returns the Talos bundle, or nil if the add-on is off. Talos's bootstrap provider makes a bundle with a CA
// of its own if it finds none, so the creation of this one Secret settles the race, and the cluster's CA comes after.
func (k Keyring) OpenTalos(ctx context.Context, p *plane.Plane, record plane.Record, now time.Time) (*talos.Bundle, error) {
	if p.Spec.Addons.Talos == nil {
		return nil, nil
	}
	ca, err := k.existingCA(ctx, p.Identity)
	if err != nil {
		return nil, err
	}
	holdsTheOnlyCA := record.Served && ca == nil
	inUse := record.Talos.CA != "" || holdsTheOnlyCA
	secret, err := k.getOrCreate(ctx, p.Identity, p.TalosSecret(), corev1.SecretTypeOpaque, inUse, func() (pki.Files, error) {
		if ca == nil {
			fresh, err := pki.NewAuthority(caName, now)
			ca = &fresh
			if err != nil {
				return nil, err
			}
		}
		text, err := talos.NewBundle(ca.Signer(), now)
		return pki.Files{talos.BundleKey: text}, err
	})
	if err != nil {
		return nil, err
	}

	bundle, err := talos.ParseBundle(secret.Data[talos.BundleKey])
	switch {
	case err != nil:
		return nil, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s does not hold a Talos bundle that can be used: %v.", secret.Name, err)
	case ca == nil && !isAuthority(bundle.Kubernetes):
		return nil, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s has no CA with its key in certs.k8s, and there is no Secret %s.", secret.Name, p.CASecret())
	case ca != nil && !bundle.Trusts(*ca):
		return nil, plane.Stall(v1alpha2.ReasonKeysChanged, "Secrets %s and %s hold different Kubernetes CAs, and Hangar changes neither. "+
			"If no Talos worker has joined, delete %[1]s and the Machines.", secret.Name, p.CASecret())
	case record.Talos.CA != "" && record.Talos.CA != bundle.OS.Pin():
		return nil, plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds another OS CA than the one that workers trust. Put that one back.", secret.Name)
	}
	return bundle, nil
}

func isAuthority(pair pki.Pair) bool {
	_, err := pki.ParseAuthority(pair)
	return err == nil
}

func (k Keyring) existingCA(ctx context.Context, id plane.Identity) (*pki.Authority, error) {
	secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Key(id.Name), id.Key(id.CASecret()))
	if secret == nil {
		return nil, err
	}
	ca, err := parseCA(secret)
	return &ca, err
}
