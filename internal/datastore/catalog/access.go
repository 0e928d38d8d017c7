package catalog

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// EndpointsOf reads the addresses of an external store.
func EndpointsOf(spec hangarv1.DataStoreSpec) (endpoints []plane.Endpoint, err error) {
	for i, text := range spec.Endpoints {
		endpoint, err := plane.ParseEndpoint(text)
		if err != nil {
			return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.endpoints[%d] %v.", i, err)
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

// accessTo gathers what a DataStore's spec refers to.
func (c *Catalog) accessTo(ctx context.Context, store *hangarv1.DataStore) (access datastore.Access, err error) {
	if members := managed.For(store); store.Spec.Managed != nil {
		keys, err := members.ReadKeys(ctx, c.host)
		if err != nil {
			return access, err
		}
		return datastore.Access{Endpoints: []plane.Endpoint{members.Address()}, Credential: pki.Credential{CA: keys.CA.Bundle()}, Issuer: &keys.CA}, nil
	}
	access.Endpoints, err = EndpointsOf(store.Spec)
	if err != nil {
		return access, err
	}
	read := func(path string, value hangarv1.Value) (content []byte) {
		if err == nil {
			content, err = c.read(ctx, store.Name, path, value)
		}
		return content
	}
	if login := store.Spec.BasicAuth; login != nil {
		// A Secret made from a file usually ends in a newline.
		access.User = strings.TrimRight(string(read("basicAuth.username", login.Username)), "\r\n")
		access.Password = strings.TrimRight(string(read("basicAuth.password", login.Password)), "\r\n")
	}
	if settings := store.Spec.SQL; settings != nil {
		access.IsPlainText = settings.PlainText
		access.VerifiesCAOnly = settings.VerifyCAOnly
	}
	config := store.Spec.TLSConfig
	if config == nil {
		return access, err
	}
	access.Credential.CA = read("tlsConfig.certificateAuthority.certificate", config.CertificateAuthority.Certificate)
	if own := config.ClientCertificate; own != nil {
		access.Credential.Client = pki.Pair{Cert: read("tlsConfig.clientCertificate.certificate", own.Certificate), Key: read("tlsConfig.clientCertificate.privateKey", own.PrivateKey)}
	}
	if config.CertificateAuthority.PrivateKey == nil {
		return access, err
	}
	key := read("tlsConfig.certificateAuthority.privateKey", *config.CertificateAuthority.PrivateKey)
	if err != nil {
		return access, err
	}
	issuer, err := pki.ParseAuthority(pki.Pair{Cert: access.Credential.CA, Key: key})
	access.Issuer = &issuer
	if err != nil {
		return access, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.tlsConfig.certificateAuthority must be a CA with its key: %v.", err)
	}
	return access, nil
}

func (c *Catalog) read(ctx context.Context, store, path string, value hangarv1.Value) ([]byte, error) {
	ref := value.SecretReference
	if ref == nil && len(value.Content) == 0 {
		return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.%s is empty.", path)
	} else if ref == nil {
		return value.Content, nil
	}
	key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	secret, err := c.SecretWatcher.GetAndWatch(ctx, c.host, types.NamespacedName{Name: store}, key)
	if err != nil {
		return nil, err
	}
	if secret == nil || len(secret.Data[ref.KeyPath]) == 0 {
		return nil, plane.Stall(v1alpha2.ReasonSecretMissing, "spec.%s names the key %s of Secret %s, which does not exist.", path, ref.KeyPath, key)
	}
	return secret.Data[ref.KeyPath], nil
}
