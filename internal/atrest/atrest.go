// Package atrest reads and writes the Secrets that an API server has stored under one of Hangar's encryption keys. It does no I/O.
package atrest

import (
	"bytes"
	"crypto/rand"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"

	"github.com/hangar-capi/hangar/internal/kube"
)

const (
	// SecretsPrefix starts the key of each stored Secret.
	SecretsPrefix = "secrets/"
	// EncryptedPrefix starts each encrypted value. The provider and the key's name follow.
	EncryptedPrefix = "k8s:enc:"
	// KeySize is that of an encryption key.
	KeySize   = 32
	nonceSize = 24
)

// KeyName is how a stored value names a key. So it must not depend on the key's place in a list.
func KeyName(key []byte) string { return kube.Digest(key)[:8] }

// KeyNames gives those of the keys, in their order.
func KeyNames(keys [][]byte) (names []string) {
	for _, key := range keys {
		names = append(names, KeyName(key))
	}
	return names
}

// Header starts each value that is under the key. The nonce and the sealed box follow.
func Header(key []byte) []byte {
	return []byte(EncryptedPrefix + "secretbox:v1:" + KeyName(key) + ":")
}

// A Rewriter moves values from some keys to another. It is safe for concurrent use.
type Rewriter struct {
	from []namedKey
	to   namedKey
}

type namedKey struct {
	header []byte
	secret [KeySize]byte
}

func named(key []byte) namedKey { return namedKey{header: Header(key), secret: [KeySize]byte(key)} }

// NewRewriter takes keys of KeySize bytes.
func NewRewriter(from [][]byte, to []byte) Rewriter {
	rewriter := Rewriter{to: named(to)}
	for _, key := range from {
		if !bytes.Equal(key, to) {
			rewriter.from = append(rewriter.from, named(key))
		}
	}
	return rewriter
}

// Rewrite gives the value under the new key. Any that none of the other keys opens is returned as it is.
func (r Rewriter) Rewrite(value []byte) (rewritten []byte, isChanged bool) {
	for _, key := range r.from {
		sealed, isUnderKey := bytes.CutPrefix(value, key.header)
		if !isUnderKey || len(sealed) < nonceSize {
			continue
		}
		plain, isOpened := secretbox.Open(nil, sealed[nonceSize:], (*[nonceSize]byte)(sealed), &key.secret)
		if isOpened {
			return r.seal(plain), true
		}
	}
	return value, false
}

// Protect is Rewrite for the value of that key, and also encrypts a Secret that is stored plain, as Kamaji's are.
func (r Rewriter) Protect(key string, value []byte) []byte {
	if strings.HasPrefix(key, SecretsPrefix) && !bytes.HasPrefix(value, []byte(EncryptedPrefix)) {
		return r.seal(value)
	}
	rewritten, _ := r.Rewrite(value)
	return rewritten
}

// IsBoundToKey says whether a value is encrypted in a way that makes it unreadable under another key in the store, and so under another prefix.
func IsBoundToKey(value []byte) bool {
	return bytes.HasPrefix(value, []byte(EncryptedPrefix+"aesgcm:")) || bytes.HasPrefix(value, []byte(EncryptedPrefix+"kms:"))
}

func (r Rewriter) seal(plain []byte) []byte {
	var nonce [nonceSize]byte
	rand.Read(nonce[:])
	start := append(bytes.Clone(r.to.header), nonce[:]...)
	return secretbox.Seal(start, plain, &nonce, &r.to.secret)
}
