// Package talos reads and makes what Talos workers need: their secrets bundle, and the files of trustd and talosctl. It does no I/O.
package talos

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// BundleKey is the bundle's entry in its Secret.
const BundleKey = "bundle"

// Talos labels an Ed25519 key in a way of its own. The content is PKCS #8 all the same.
const talosLabel, standardLabel = " ED25519 PRIVATE KEY-", " PRIVATE KEY-"

// A Bundle is the part of Talos's secrets bundle that concerns workers.
type Bundle struct {
	// Kubernetes is the cluster's CA. A bundle made elsewhere may lack its key.
	Kubernetes pki.Pair
	// OS is the CA of the Talos API.
	OS pki.Authority
	// JoinToken is the kubelets' bootstrap token, and TrustdToken is what workers show to trustd.
	JoinToken, TrustdToken string
}

// document has Talos's field names.
type document struct {
	Cluster struct {
		ID     string `json:"id"`
		Secret string `json:"secret"`
	} `json:"cluster"`
	Secrets struct {
		BootstrapToken string `json:"bootstraptoken"`
	} `json:"secrets"`
	TrustdInfo struct {
		Token string `json:"token"`
	} `json:"trustdinfo"`
	Certs struct {
		Kubernetes pair `json:"k8s"`
		OS         pair `json:"os"`
	} `json:"certs"`
}

type pair struct {
	Cert []byte `json:"crt"`
	Key  []byte `json:"key"`
}

// NewBundle makes the text of a bundle around the cluster's CA.
func NewBundle(kubernetes pki.Pair, now time.Time) ([]byte, error) {
	var d document
	random := make([]byte, 64)
	rand.Read(random)
	d.Cluster.ID, d.Cluster.Secret = base64.URLEncoding.EncodeToString(random[:32]), base64.StdEncoding.EncodeToString(random[32:])

	var joinErr, trustdErr error
	d.Secrets.BootstrapToken, joinErr = bootstraputil.GenerateBootstrapToken()
	d.TrustdInfo.Token, trustdErr = bootstraputil.GenerateBootstrapToken()
	os, err := pki.NewEd25519Authority("talos", now)
	err = errors.Join(err, joinErr, trustdErr)
	if err != nil {
		return nil, fmt.Errorf("making a Talos bundle: %w", err)
	}
	d.Certs.Kubernetes, d.Certs.OS = pair(kubernetes), pair{os.Cert, bytes.ReplaceAll(os.Key, []byte(standardLabel), []byte(talosLabel))}
	return yaml.Marshal(d)
}

// ParseBundle reads a bundle, whoever made it. Its errors name fields, and never quote one.
func ParseBundle(text []byte) (*Bundle, error) {
	var d document
	if yaml.Unmarshal(text, &d) != nil {
		return nil, errors.New("its entry " + BundleKey + " is not a bundle in YAML")
	}
	relabel := func(p pair) pki.Pair {
		return pki.Pair{Cert: p.Cert, Key: bytes.ReplaceAll(p.Key, []byte(talosLabel), []byte(standardLabel))}
	}
	os, err := pki.ParseAuthority(relabel(d.Certs.OS))
	if err != nil {
		return nil, fmt.Errorf("certs.os: %w", err)
	}
	if _, err := cert.ParseCertsPEM(d.Certs.Kubernetes.Cert); err != nil {
		return nil, fmt.Errorf("certs.k8s.crt: %w", err)
	}
	if !bootstraputil.IsValidBootstrapToken(d.Secrets.BootstrapToken) {
		return nil, errors.New("secrets.bootstraptoken is not a bootstrap token")
	}
	if d.TrustdInfo.Token == "" {
		return nil, errors.New("trustdinfo.token is empty")
	}
	return &Bundle{Kubernetes: relabel(d.Certs.Kubernetes), OS: os, JoinToken: d.Secrets.BootstrapToken, TrustdToken: d.TrustdInfo.Token}, nil
}

// Trusts says whether workers configured from the bundle accept what the authority signs.
func (b *Bundle) Trusts(ca pki.Authority) bool {
	trusted, err := cert.ParseCertsPEM(b.Kubernetes.Cert)
	return err == nil && slices.ContainsFunc(trusted, ca.Trusted[0].Equal)
}

// Record identifies the bundle, and holds no secret.
func (b *Bundle) Record() plane.TalosRecord {
	id, _, _ := strings.Cut(b.JoinToken, ".")
	return plane.TalosRecord{CA: b.OS.Pin(), TokenID: id}
}
