package pki

import (
	"crypto/tls"
	"errors"
	"fmt"

	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"
)

// A Credential is a client certificate together with the CAs that the client trusts.
type Credential struct {
	CA []byte
	// Client is empty for an anonymous client.
	Client Pair
}

// TLS configures a client that verifies its server.
func (c Credential) TLS() (*tls.Config, error) {
	roots, err := cert.NewPoolFromBytes(c.CA)
	if err != nil {
		return nil, fmt.Errorf("reading the CA bundle: %w", err)
	}
	config := &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	if len(c.Client.Cert) > 0 {
		client, err := tls.X509KeyPair(c.Client.Cert, c.Client.Key)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{client}
	}
	return config, nil
}

// Kubeconfig writes a self-contained kubeconfig. Its bytes go into the digest that replaces pods, so no library's layout may decide them.
func (c Credential) Kubeconfig(cluster, user, server string) ([]byte, error) {
	context := user + "@" + cluster
	return yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1",
		Kind:       "Config",
		Clusters:   []clientcmdv1.NamedCluster{{Name: cluster, Cluster: clientcmdv1.Cluster{Server: server, CertificateAuthorityData: c.CA}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: user, AuthInfo: clientcmdv1.AuthInfo{
			ClientCertificateData: c.Client.Cert, ClientKeyData: c.Client.Key,
		}}},
		Contexts:       []clientcmdv1.NamedContext{{Name: context, Context: clientcmdv1.Context{Cluster: cluster, AuthInfo: user}}},
		CurrentContext: context,
	})
}

// CredentialIn takes the embedded certificates from a kubeconfig, and nothing else: whoever can edit
// the file must not be able to make the manager run a plugin, read a path or dial an address.
func CredentialIn(kubeconfig []byte) (Credential, error) {
	var config clientcmdv1.Config
	// The parser's error is dropped because it may quote the file, which holds a key.
	if yaml.Unmarshal(kubeconfig, &config) != nil || len(config.Clusters) != 1 || len(config.AuthInfos) != 1 {
		return Credential{}, errors.New("not a kubeconfig with one cluster and one user")
	}
	user := config.AuthInfos[0].AuthInfo
	return Credential{
		CA:     config.Clusters[0].Cluster.CertificateAuthorityData,
		Client: Pair{Cert: user.ClientCertificateData, Key: user.ClientKeyData},
	}, nil
}
