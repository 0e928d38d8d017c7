package kamaji

import (
	"context"
	"errors"

	"k8s.io/client-go/util/cert"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Keys reads those that the tenant cannot be rebuilt without, and watches their Secrets.
func (e *Engine) Keys(ctx context.Context, id plane.Identity, t *Tenant) (keys keyring.KamajisKeys, err error) {
	h, named := home{Host: e.Host, key: t.key(t.Name())}, t.seen.Status.Certificates
	ca, caErr := e.secret(ctx, h, id, named.CA.SecretName)
	frontProxy, frontProxyErr := e.secret(ctx, h, id, named.FrontProxyCA.SecretName)
	tokenKey, tokenKeyErr := e.secret(ctx, h, id, named.TokenKey.SecretName)
	if ca == nil || frontProxy == nil || tokenKey == nil {
		return keys, plane.VerdictOr(errors.Join(caErr, frontProxyErr, tokenKeyErr), h.awaits("its keys"))
	}
	keys.CA, err = pki.ParseAuthority(pki.Files(ca.Data).Pair("ca"))
	if err != nil {
		return keys, unusable(ca.Name, err)
	}
	keys.FrontProxy, err = pki.ParseAuthority(pki.Files(frontProxy.Data).Pair("front-proxy-ca"))
	if err != nil {
		return keys, unusable(frontProxy.Name, err)
	}
	keys.TokenKey, err = pki.ParseTokenKey(tokenKey.Data["sa.key"])
	if err != nil {
		return keys, unusable(tokenKey.Name, err)
	}
	return keys, nil
}

func unusable(secret string, cause error) plane.Verdict {
	return plane.Stall(v1alpha2.ReasonKeysInvalid, "Kamaji's Secret %s cannot be used: %v.", secret, cause)
}

// ServingHosts are the names and addresses in the certificate of the tenant's API servers.
func (e *Engine) ServingHosts(ctx context.Context, t *Tenant) ([]string, error) {
	name := t.seen.Status.Certificates.APIServer.SecretName
	files, err := t.readSecret(ctx, e.Host, name)
	if err != nil {
		return nil, err
	}
	chain, err := cert.ParseCertsPEM(files["apiserver.crt"])
	if err != nil {
		return nil, unusable(name, err)
	}
	hosts := chain[0].DNSNames
	for _, ip := range chain[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts, nil
}

// Leftovers names the Secrets and the ConfigMaps that Kamaji keeps for a tenant of that name, and the built-in engine does not.
// The CA's Secret is among them even where Cluster API reads it, since only its entries tls.crt and tls.key are kept up.
func Leftovers(name string) (secrets, configMaps []string) {
	for _, suffix := range []string{
		"ca", "front-proxy-ca-certificate", "sa-certificate", "api-server-certificate", "api-server-kubelet-client-certificate", "front-proxy-client-certificate",
		"controller-manager-kubeconfig", "scheduler-kubeconfig", "datastore-config", "datastore-certificate", "konnectivity-certificate", "konnectivity-kubeconfig",
	} {
		secrets = append(secrets, name+"-"+suffix)
	}
	return secrets, []string{name + "-kubeadmconfig", name + "-konnectivity-egress-selector-configuration"}
}
