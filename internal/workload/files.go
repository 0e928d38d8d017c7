package workload

import (
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The entries of the Secret that the pods mount. Where Kamaji has the same file, it has the same name.
const (
	caFile           = "ca.crt"
	caKeyFile        = "ca.key"
	signerFile       = "signer.crt" // the signer of kubelets' requests takes a file with one certificate
	frontProxyCAFile = "front-proxy-ca.crt"
	tokenPublicFile  = "sa.pub"
	tokenKeyFile     = "sa.key"
	encryptionFile   = "encryption.yaml"
	egressFile       = "egress-selector-configuration.yaml"

	servingPair       = "apiserver"
	kubeletClientPair = "apiserver-kubelet-client"
	frontProxyPair    = "front-proxy-client"
	metricsPair       = "metrics"

	controllerManagerConf = "controller-manager.conf"
	schedulerConf         = "scheduler.conf"
	konnectivityConf      = "konnectivity-server.conf"
)

// podUsers are the programs that call the API server beside them, by their kubeconfigs.
var podUsers = map[string]string{
	controllerManagerConf: "system:kube-controller-manager",
	schedulerConf:         "system:kube-scheduler",
	konnectivityConf:      plane.KonnectivityAudience,
}

// Files renders the Secret that the pods mount, and keeps each certificate in the current one that still fits.
func Files(p *plane.Plane, reach plane.Reach, keys keyring.Keys, current pki.Files, now time.Time) (*corev1.Secret, error) {
	leaves := map[string]pki.Leaf{
		servingPair:       {Issuer: keys.CA, User: "kube-apiserver", Hosts: servingHosts(p, reach)},
		kubeletClientPair: {Issuer: keys.CA, User: plane.KubeletClient},
		frontProxyPair:    {Issuer: keys.FrontProxy, User: frontProxyPair},
		metricsPair:       {Issuer: keys.CA, User: metricsPair, Hosts: []string{"kube-controller-manager", "kube-scheduler"}},
	}
	for name, user := range podUsers {
		leaves[name] = pki.Leaf{Issuer: keys.CA, User: user}
	}
	files, err := pki.Renew(current, leaves, now)
	if err != nil {
		return nil, err
	}
	local := plane.Endpoint{Host: "127.0.0.1", Port: plane.APIServerPort}
	for name, user := range podUsers {
		if files[name], err = (pki.Credential{CA: keys.CA.Bundle(), Client: files.Pair(name)}).Kubeconfig(p.Cluster, user, local.URL()); err != nil {
			return nil, err
		}
	}
	files[caFile], files[signerFile], files[caKeyFile] = keys.CA.Bundle(), keys.Signer.Cert, keys.Signer.Key
	files[frontProxyCAFile] = keys.FrontProxy.Bundle()
	files[tokenPublicFile], files[tokenKeyFile] = keys.TokenKey.Cert, keys.TokenKey.Key
	if files[encryptionFile], err = encryptionConfig(keys.Encryption); err != nil {
		return nil, err
	}
	if files[egressFile], err = egressConfig(); err != nil {
		return nil, err
	}
	return &corev1.Secret{ObjectMeta: p.Meta(p.FilesSecret()), Data: files}, nil
}

func servingHosts(p *plane.Plane, reach plane.Reach) []string {
	service := p.ServiceEndpoint().Host
	return slices.Concat(
		[]string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + p.Network.Domain},
		[]string{"localhost", "127.0.0.1", "::1", p.Name, service, service + ".cluster.local"},
		plane.Strings(p.Network.APIAddresses()), reach.Hosts, p.Spec.Network.CertSANs)
}

// restartDigest covers what the programs read only as they start. The serving certificate is not in it: the API server
// reloads that, so an address that a load balancer adds later restarts nothing. What the user asks of it takes effect at once.
func restartDigest(p *plane.Plane, in Inputs) string {
	parts := [][]byte{fmt.Appendf(nil, "%q", append(slices.Compact([]string{in.Reach.Endpoint.Host, in.Reach.Inside().Host, in.Reach.Tunnel().Host}), p.Spec.Network.CertSANs...))}
	for _, name := range []string{caFile, signerFile, frontProxyCAFile, tokenPublicFile, encryptionFile, kubeletClientPair + ".crt", controllerManagerConf, schedulerConf, konnectivityConf} {
		parts = append(parts, in.Files[name])
	}
	credential := in.Storage.Credential()
	if parts = append(parts, credential.CA, credential.Client.Cert); in.Storage.NeedsKine() {
		parts = append(parts, in.Storage.Files[datastore.KineFile])
	}
	return kube.Digest(parts...)
}

// encryptionConfig uses secretbox, which does not bind a value to its key in etcd, so the data can be moved.
func encryptionConfig(keys [][]byte) ([]byte, error) {
	box := &apiserverv1.SecretboxConfiguration{}
	for _, key := range keys {
		// Each stored value names its key, so the name must not depend on the key's place in the list.
		box.Keys = append(box.Keys, apiserverv1.Key{Name: kube.Digest(key)[:8], Secret: base64.StdEncoding.EncodeToString(key)})
	}
	return yaml.Marshal(apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserverv1.ProviderConfiguration{{Secretbox: box}, {Identity: &apiserverv1.IdentityConfiguration{}}},
		}},
	})
}

func egressConfig() ([]byte, error) {
	return yaml.Marshal(apiserverv1beta1.EgressSelectorConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.k8s.io/v1beta1", Kind: "EgressSelectorConfiguration"},
		EgressSelections: []apiserverv1beta1.EgressSelection{{
			Name: "cluster",
			Connection: apiserverv1beta1.Connection{
				ProxyProtocol: apiserverv1beta1.ProtocolGRPC,
				Transport:     &apiserverv1beta1.Transport{UDS: &apiserverv1beta1.UDSTransport{UDSName: tunnelSocket}},
			},
		}},
	})
}
