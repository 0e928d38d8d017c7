// Package nodeproxy carries connections that have no server name through a router that needs one.
//
// A pod calls the kubernetes Service by its IP address. On each worker, the Node wraps such a connection in a second TLS session,
// whose name the router can read. Beside each API server, the Sidecar unwraps it. The pod's own session passes both untouched.
//
// The package imports nothing of Kubernetes, which keeps their program small.
package nodeproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
)

// SidecarName is the name in the sidecar's certificate. It is not the routed one, so a new hostname needs no new certificate.
const SidecarName = "hangar-node-proxy"

// outerTLS is what both ends of the outer session have in common.
// The inner session protects the content, so the outer one takes the key exchange that costs least.
func outerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		CurvePreferences:            []tls.CurveID{tls.X25519},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}
}

// Wrap opens an outer session under that name, on a connection to the router.
// It fails, and closes the connection, unless a sidecar of the cluster with that CA answers.
func Wrap(ctx context.Context, toRouter net.Conn, name string, ca []byte) (*tls.Conn, error) {
	roots, err := poolOf(ca)
	if err != nil {
		return nil, errors.Join(err, toRouter.Close())
	}
	config := outerTLS()
	config.ServerName = name
	// Go would look for the routed name in the certificate. VerifyConnection looks for SidecarName in its place.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error { return verifySidecar(state.PeerCertificates, roots) }

	session := tls.Client(toRouter, config)
	if err := session.HandshakeContext(ctx); err != nil {
		_ = toRouter.Close() // the handshake's error says more
		return nil, err
	}
	return session, nil
}

func verifySidecar(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{DNSName: SidecarName, Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func poolOf(ca []byte) (*x509.CertPool, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, errors.New("the CA bundle holds no certificate")
	}
	return roots, nil
}
