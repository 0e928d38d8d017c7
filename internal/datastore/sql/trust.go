package sql

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has how the server is verified, and how it is made to show that it verifies its clients.

// tlsFor gives the TLS of a connection with that credential. It is nil for plain text.
func (s *Store) tlsFor(credential pki.Credential) (config *tls.Config, err error) {
	if s.access.IsPlainText {
		return nil, nil
	}
	config = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: s.access.IsTLSOptional} // with the public CAs
	if len(credential.CA) > 0 {
		config, err = credential.TLS()
		if err != nil {
			return nil, err
		}
	}
	config.ServerName = s.access.Endpoints[0].Host
	if s.access.VerifiesCAOnly {
		// Go can leave the host's name out only by leaving out all of its own check.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
	}
	return config, nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// withAdviceOnTLS adds to a failure what a store without a CA can do about it.
func (s *Store) withAdviceOnTLS(err error) error {
	verdict := plane.VerdictOf(err)
	mayBeTLS := verdict.Reason == v1alpha2.ReasonWrongCertificate || verdict.Reason == v1alpha2.ReasonRequestFailed
	if mayBeTLS && len(s.access.Credential.CA) == 0 && !s.access.IsPlainText {
		verdict.Message += " The server must serve TLS with a certificate from a public CA. Name another CA in spec.tlsConfig, or set spec.sql.plainText."
	}
	return verdict
}

// refusesWrongPassword tries to log in as that user with what any tenant has: no right password, and a certificate in another name.
func (s *Store) refusesWrongPassword(ctx context.Context, user, database string) error {
	files, err := s.access.Files("hangar isolation check", nil, time.Now())
	if err != nil {
		return err
	}
	db, err := s.connect(user, rand.Text(), database, datastore.Connection{Files: files}.Credential())
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // no statement was sent
	err = s.attempt(ctx, requestTimeout, db.PingContext)
	switch plane.VerdictOf(err).Reason {
	case "":
		return plane.Stall(v1alpha2.ReasonDataStoreUnsafe,
			"The database at %s lets %s in with a wrong password, so any tenant could reach all others' data. Have it check passwords.", s.access.Endpoints[0], user)
	case v1alpha2.ReasonTimedOut, v1alpha2.ReasonNoSuchHost:
		return err
	default: // a server that demands a certificate may just hang up
		return nil
	}
}
