package keyring

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// usersKeys reads the keys that the user has brought, in the Secrets that KubeadmControlPlane would read.
// They replace the generated ones, and are copied once, so that the keys' Secret stays all that a cluster needs beside its CA.
func (k Keyring) usersKeys(ctx context.Context, id plane.Identity) (pki.Files, error) {
	files := pki.Files{}
	tokenKey, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.Cluster+"-sa"))
	if err != nil {
		return nil, err
	}
	if tokenKey != nil {
		pair, err := pki.ParseTokenKey(tokenKey.Data[corev1.TLSPrivateKeyKey])
		if err != nil {
			return nil, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s must hold an RSA or ECDSA key in tls.key: %v.", tokenKey.Name, err)
		}
		files.SetPair(tokenKeyEntry, pair)
	}

	frontProxy, err := kube.GetLive[corev1.Secret](ctx, k.Host, id.Key(id.Cluster+"-proxy"))
	if frontProxy == nil {
		return files, err
	}
	ca, err := parseCA(frontProxy)
	if err != nil {
		return nil, err
	}
	files.SetPair(frontProxyEntry, ca.Pair())
	return files, nil
}
