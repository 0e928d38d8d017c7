// Package pki makes authorities, leaf certificates and kubeconfigs, and decides when a leaf is due. It does no I/O.
package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	year          = 365 * 24 * time.Hour
	authorityLife = 10 * year
	leafLife      = year
	// clockSkew backdates each certificate, for machines whose clock is behind.
	clockSkew = 5 * time.Minute
)

// A Pair is a certificate, or a public key, with its private key. Both are PEM.
type Pair struct{ Cert, Key []byte }

// An Authority is one signer and the certificates that are trusted beside it.
type Authority struct {
	// Trusted starts with the signer's own certificate.
	Trusted []*x509.Certificate
	key     crypto.Signer
	keyPEM  []byte
}

// NewAuthority makes a self-signed authority.
func NewAuthority(name string, now time.Time) (Authority, error) {
	pair, err := sign(authorityTemplate(pkix.Name{CommonName: name}, now), nil)
	if err != nil {
		return Authority{}, err
	}
	return ParseAuthority(pair)
}

// NewEd25519Authority makes a self-signed authority of an organization, as Talos does.
func NewEd25519Authority(organization string, now time.Time) (Pair, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Pair{}, fmt.Errorf("generating a key: %w", err)
	}
	template := authorityTemplate(pkix.Name{Organization: []string{organization}}, now)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return Pair{Cert: encode(der), Key: pem.EncodeToMemory(&pem.Block{Type: keyutil.PrivateKeyBlockType, Bytes: key})}, errors.Join(err, keyErr)
}

func authorityTemplate(subject pkix.Name, now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:               subject,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
}

// SignServer answers a request with a certificate that can only serve. It drops the organizations, which may grant roles.
func (a Authority) SignServer(request *x509.CertificateRequest, now time.Time, life time.Duration) ([]byte, error) {
	subject := request.Subject
	subject.Organization = nil
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: subject, DNSNames: request.DNSNames, IPAddresses: request.IPAddresses,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}, a.Trusted[0], request.PublicKey, a.key)
	if err != nil {
		return nil, fmt.Errorf("signing a request: %w", err)
	}
	return encode(der), nil
}

// ParseAuthority reads an authority whose first certificate belongs to the key.
func ParseAuthority(pair Pair) (Authority, error) {
	pair = Pair{Cert: WithoutBOM(pair.Cert), Key: WithoutBOM(pair.Key)}
	trusted, key, err := parse(pair)
	if err != nil {
		return Authority{}, err
	}
	if !trusted[0].IsCA {
		return Authority{}, errors.New("the certificate is not a CA's")
	}
	return Authority{Trusted: trusted, key: key, keyPEM: pair.Key}, nil
}

// Pair is the form that ParseAuthority reads.
func (a Authority) Pair() Pair { return Pair{Cert: a.Bundle(), Key: a.keyPEM} }

// Signer is the signing certificate alone, with its key.
func (a Authority) Signer() Pair { return Pair{Cert: encode(a.Trusted[0].Raw), Key: a.keyPEM} }

// Bundle is every trusted certificate.
func (a Authority) Bundle() []byte {
	bundle, _ := cert.EncodeCertificates(a.Trusted...) // it writes to memory
	return bundle
}

// Pin identifies the signer's key, in the form that kubeadm pins it.
func (a Authority) Pin() string {
	sum := sha256.Sum256(a.Trusted[0].RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// NewTokenKey makes a key that signs service account tokens. It is RSA, since some clouds federate only RS256.
func NewTokenKey() (Pair, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return Pair{}, fmt.Errorf("generating a key: %w", err)
	}
	return tokenPair(key)
}

// ParseTokenKey reads an RSA or ECDSA key that is to sign service account tokens.
func ParseTokenKey(keyPEM []byte) (Pair, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(WithoutBOM(keyPEM))
	key, canSign := parsed.(crypto.Signer)
	if err != nil || !canSign {
		return Pair{}, errors.New("it is not a private key in PEM")
	}
	return tokenPair(key)
}

// WithoutBOM drops the mark that some editors put at the start of a file.
func WithoutBOM(file []byte) []byte { return bytes.TrimPrefix(file, []byte("\ufeff")) }

func tokenPair(key crypto.Signer) (Pair, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return Pair{}, fmt.Errorf("encoding a public key: %w", err)
	}
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{Cert: pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: public}), Key: private}, err
}

// sign makes a key and its certificate. Without an issuer, the certificate signs itself.
func sign(template *x509.Certificate, issuer *Authority) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, fmt.Errorf("generating a key: %w", err)
	}
	parent, signer := template, crypto.Signer(key)
	if issuer != nil {
		parent, signer = issuer.Trusted[0], issuer.key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return Pair{}, fmt.Errorf("signing a certificate for %s: %w", template.Subject.CommonName, err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{Cert: encode(der), Key: keyPEM}, err
}

func parse(pair Pair) ([]*x509.Certificate, crypto.Signer, error) {
	certificates, err := cert.ParseCertsPEM(pair.Cert)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the certificate: %w", err)
	}
	parsed, err := keyutil.ParsePrivateKeyPEM(pair.Key)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the key: %w", err)
	}
	key, canSign := parsed.(crypto.Signer)
	public, canCompare := certificates[0].PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !canSign || !canCompare || !public.Equal(key.Public()) {
		return nil, nil, errors.New("the key does not belong to the first certificate")
	}
	return certificates, key, nil
}

func encode(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

// IsDue says whether two thirds of the authority's life are over.
func (a Authority) IsDue(now time.Time) bool { return isDue(a.Trusted[0], now) }

// Renewed is the same key and name with a new life, so each of the two accepts all that the other has signed.
func (a Authority) Renewed(now time.Time) (Authority, error) {
	template := authorityTemplate(a.Trusted[0].Subject, now)
	template.SubjectKeyId = a.Trusted[0].SubjectKeyId
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return Authority{}, fmt.Errorf("renewing the CA %s: %w", template.Subject.CommonName, err)
	}
	return ParseAuthority(Pair{Cert: encode(der), Key: a.keyPEM})
}
