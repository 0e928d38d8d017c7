package keyring

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// adopt replaces new keys with those that the user has brought, in the Secrets that KubeadmControlPlane would read.
// They are copied once, so that the keys' Secret stays all that a cluster needs beside its CA.
func (k Keyring) adopt(ctx context.Context, id plane.Identity, files pki.Files) error {
	tokenKey, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.Cluster+"-sa"))
	if err != nil {
		return err
	}
	if tokenKey != nil {
		pair, err := pki.ParseTokenKey(tokenKey.Data[corev1.TLSPrivateKeyKey])
		if err != nil {
			return plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s must hold an RSA or ECDSA key in tls.key: %v.", tokenKey.Name, err)
		}
		files.SetPair(tokenKeyEntry, pair)
	}

	frontProxy, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.Cluster+"-proxy"))
	if frontProxy == nil {
		return err
	}
	ca, err := parseCA(frontProxy)
	if err != nil {
		return err
	}
	files.SetPair(frontProxyEntry, ca.Pair())
	return nil
}
