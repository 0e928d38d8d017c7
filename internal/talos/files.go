package talos

import (
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// ConfigKey is the entry of talosctl's configuration in its Secret.
const ConfigKey = "talosconfig"

// trustd's files. It gets nothing else, and in particular not the cluster's CA.
const (
	CAPair      = "ca"
	ServingPair = "server"
	TokenFile   = "token"
)

const mostAddresses = 128

// TrustdFiles renders what trustd reads. The addresses in the current certificate stay, up to a point,
// since a name may resolve to a different part of them each time, or for a moment to none.
func (b *Bundle) TrustdFiles(hosts []string, current pki.Files, now time.Time) (pki.Files, error) {
	if chain, err := cert.ParseCertsPEM(current.Pair(ServingPair).Cert); err == nil && len(chain[0].IPAddresses) < mostAddresses {
		hosts = slices.Concat(hosts, plane.Strings(chain[0].IPAddresses))
	}
	files, err := pki.Renew(current, map[string]pki.Leaf{ServingPair: {Issuer: b.OS, User: "trustd", Hosts: hosts}}, now)
	if err != nil {
		return nil, err
	}
	files.SetPair(CAPair, b.OS.Pair())
	files[TokenFile] = []byte(b.TrustdToken)
	return files, nil
}

type clientConfig struct {
	Context  string                   `json:"context"`
	Contexts map[string]clientContext `json:"contexts"`
}

type clientContext struct {
	// Endpoints stay empty, since workers do not forward calls: talosctl is given one with -e.
	Endpoints []string `json:"endpoints"`
	CA        []byte   `json:"ca"`
	Cert      []byte   `json:"crt"`
	Key       []byte   `json:"key"`
}

// ClientConfig renders an administrator's configuration for talosctl, and keeps the current one's certificate while it fits.
func (b *Bundle) ClientConfig(cluster string, current []byte, now time.Time) ([]byte, error) {
	const name = "admin"
	var config clientConfig
	files := pki.Files{}
	if yaml.Unmarshal(current, &config) == nil {
		files.SetPair(name, pki.Pair{Cert: config.Contexts[cluster].Cert, Key: config.Contexts[cluster].Key})
	}
	files, err := pki.Renew(files, map[string]pki.Leaf{name: {Issuer: b.OS, User: name, Groups: []string{"os:admin"}}}, now)
	if err != nil {
		return nil, err
	}
	admin := files.Pair(name)
	return yaml.Marshal(clientConfig{Context: cluster, Contexts: map[string]clientContext{
		cluster: {Endpoints: []string{}, CA: b.OS.Bundle(), Cert: admin.Cert, Key: admin.Key},
	}})
}
