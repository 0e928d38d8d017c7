package archive

import (
	"errors"
	"strings"

	"filippo.io/age"
)

const (
	shortestPassphrase = 32
	// workFactor keeps scrypt to 16 MiB. The passphrase's length makes up for it.
	workFactor = 14
)

// A Key encrypts backups, and opens them.
type Key struct {
	recipient  age.Recipient
	identities []age.Identity
}

// ParseKey reads age identities, of which the first encrypts, or a passphrase. Its errors quote nothing.
func ParseKey(text string) (Key, error) {
	if !strings.Contains(text, "AGE-SECRET-KEY-") {
		return passphraseKey(strings.TrimSpace(text))
	}
	// Windows' editors may start a file with a byte order mark. A passphrase keeps its own, since backups may have been taken with it.
	identities, err := age.ParseIdentities(strings.NewReader(strings.TrimPrefix(text, "\ufeff")))
	if err != nil {
		return Key{}, errors.New("it is not a list of age identities")
	}
	switch first := identities[0].(type) {
	case *age.X25519Identity:
		return Key{first.Recipient(), identities}, nil
	case *age.HybridIdentity:
		return Key{first.Recipient(), identities}, nil
	}
	return Key{}, errors.New("its first identity is of an unknown kind")
}

func passphraseKey(passphrase string) (Key, error) {
	if len(passphrase) < shortestPassphrase || strings.HasPrefix(passphrase, "age1") {
		return Key{}, errors.New("it must be a secret key from age-keygen, or a passphrase of at least 32 characters")
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return Key{}, err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return Key{}, err
	}
	recipient.SetWorkFactor(workFactor)
	identity.SetMaxWorkFactor(workFactor)
	return Key{recipient, []age.Identity{identity}}, nil
}
