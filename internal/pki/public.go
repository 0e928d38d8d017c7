package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// This file deals with keys of which only the public half is known.

// The sizes of RSA keys that are safe, and that Go's TLS servers take.
const leastRSABits, mostRSABits = 2048, 8192

// ParsePublicKey reads one key in PEM that a client can log in with.
func ParsePublicKey(text []byte) (crypto.PublicKey, error) {
	block, rest := pem.Decode(WithoutBOM(text))
	if block == nil || block.Type != keyutil.PublicKeyBlockType {
		return nil, errors.New("must start with -----BEGIN PUBLIC KEY-----, as the output of openssl pkey -pubout does")
	}
	if another, _ := pem.Decode(rest); another != nil {
		return nil, errors.New("must hold only one key")
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	switch key := key.(type) {
	case ed25519.PublicKey:
		return key, nil
	case *ecdsa.PublicKey:
		if key.Params().BitSize >= 256 {
			return key, nil
		}
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits >= leastRSABits && bits <= mostRSABits {
			return key, nil
		}
	}
	return nil, fmt.Errorf("must be ECDSA of at least 256 bits, Ed25519, or RSA of %d to %d bits", leastRSABits, mostRSABits)
}

// Certify makes the leaf's certificate for someone else's key.
func (l Leaf) Certify(key crypto.PublicKey, from, until time.Time) ([]byte, error) {
	template := l.template(from)
	template.NotAfter = until
	der, err := x509.CreateCertificate(rand.Reader, template, l.Issuer.Trusted[0], key, l.Issuer.key)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", l.User, err)
	}
	return encode(der), nil
}

// TokenKeyIDs gives, for each public key in a PEM bundle, the id by which Kubernetes' tokens and key sets name it.
func TokenKeyIDs(bundle []byte) (ids []string) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		sum := sha256.Sum256(block.Bytes)
		ids = append(ids, base64.RawURLEncoding.EncodeToString(sum[:]))
	}
	return ids
}
