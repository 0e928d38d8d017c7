package keyring

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// The entries of the keys Secret.
const (
	formatEntry     = "format"
	frontProxyEntry = "front-proxy-ca"
	tokenKeyEntry   = "service-account"
	encryptionEntry = "encryption-keys"
	storageIDEntry  = "storage-id"
	claimKeyEntry   = "claim-key"
	placementEntry  = "placement"
	// retainedEntry is only in a retained copy, and in what a user has made from one. It holds the data's network, as JSON.
	retainedEntry = "retained"

	// The rest are there only once the keys have been rotated.

	// stageEntry is the stage that a rotation has brought the Secret to, until that has dropped the old keys.
	stageEntry = "rotation-stage"
	// nextPrefix starts the entries with the new keys, until those take the old ones' place.
	nextPrefix = "next-"
	// retiredEncryptionEntry has the keys that the pods no longer get, and retiredTokensEntry the ids of such token keys, one to a line.
	retiredEncryptionEntry = "retired-encryption-keys"
	retiredTokensEntry     = "retired-service-accounts"
	loginKeyEntry          = "login-key"

	// format is the one that is written. Format 1 lacks retainedEntry, the entries after it and parts of the placement, and is read as it is.
	format = "2"

	secretKeySize   = atrest.KeySize
	storageIDLength = 12
)

var storageIDPattern = regexp.MustCompile(fmt.Sprintf(`^[a-z2-7]{%d}$`, storageIDLength))

// IsStorageID says whether a text has the form of a storage id. One from the record may have been edited.
func IsStorageID(text string) bool { return storageIDPattern.MatchString(text) }

// Authorities are what the CA's Secret holds.
type Authorities struct {
	CA pki.Authority
	// ClientSigner signs for kubelets and people. It is the CA, except in one stage of a rotation, when it is the one to come.
	ClientSigner pki.Authority
	// NextCA is the pin of a CA to come.
	NextCA string
}

// Keys are what a control plane cannot be rebuilt without.
type Keys struct {
	Authorities
	FrontProxy pki.Authority
	// TokenKey signs service account tokens. Its public half is followed by the other keys that are accepted.
	TokenKey pki.Pair
	// Encryption keys protect Secrets at rest. The first one writes, and all of them read.
	Encryption [][]byte
	// RetiredEncryption are the keys that have been replaced. The manager alone has them, for data that comes back from an earlier time.
	RetiredEncryption [][]byte
	// RetiredTokenKeys are the ids of those that are no longer accepted.
	RetiredTokenKeys []string
	// Unfinished is the rotation that the keys are in the middle of. It is empty if there is none.
	Unfinished plane.Rotation
	// LoginKey goes into the login at the store. It is empty until that has been rotated.
	LoginKey []byte
	// StorageID names the tenant's data, and ClaimKey proves that it is this tenant's.
	StorageID string
	ClaimKey  []byte
	// WereRetained is true if they were kept for data that has served, which an empty place must not pass for.
	WereRetained bool
	// RetainedNetwork is that of such data.
	RetainedNetwork plane.Network
	// Placement may come from a cache. ReadLive gives the one to act on.
	Placement plane.Placement
	// Talos is nil unless Talos workers are served.
	Talos *talos.Bundle
}

// newKeyFiles makes the content of the keys Secret: all the keys but the CA, without the storage identity.
func newKeyFiles(now time.Time) (pki.Files, error) {
	frontProxy, err := pki.NewAuthority("front-proxy-ca", now)
	if err != nil {
		return nil, err
	}
	tokenKey, err := pki.NewTokenKey()
	if err != nil {
		return nil, err
	}
	files := pki.Files{formatEntry: []byte(format), encryptionEntry: randomKey()}
	files.SetPair(frontProxyEntry, frontProxy.Pair())
	files.SetPair(tokenKeyEntry, tokenKey)
	return files, nil
}

// withIdentity returns the keys with a new storage identity. A control plane that has served keeps its storage id, so that its place is found.
func withIdentity(keys pki.Files, placeFor func(storageID string) plane.Placement, record plane.Record) (pki.Files, error) {
	id := cmp.Or(record.Storage, strings.ToLower(rand.Text()[:storageIDLength]))
	placement, err := json.Marshal(placeFor(id))
	if err != nil {
		return nil, fmt.Errorf("encoding the placement: %w", err)
	}
	files := pki.Files{}
	maps.Copy(files, keys)
	files[storageIDEntry] = []byte(id)
	files[claimKeyEntry] = randomKey()
	files[placementEntry] = placement
	return files, nil
}

// parseKeyFiles reads what newKeyFiles and withIdentity make. Its errors name entries, and never quote one.
func parseKeyFiles(files pki.Files) (Keys, error) {
	if !slices.Contains([]string{"1", format}, string(files[formatEntry])) {
		return Keys{}, fmt.Errorf("its entry %s is not 1 or %s, the formats that this Hangar reads", formatEntry, format)
	}
	keys := Keys{
		TokenKey:          files.Pair(tokenKeyEntry),
		Encryption:        splitKeys(files[encryptionEntry]),
		RetiredEncryption: splitKeys(files[retiredEncryptionEntry]),
		RetiredTokenKeys:  strings.Fields(string(files[retiredTokensEntry])),
		Unfinished:        unfinishedIn(files),
		LoginKey:          files[loginKeyEntry],
		StorageID:         string(files[storageIDEntry]),
		ClaimKey:          files[claimKeyEntry],
		WereRetained:      len(files[retainedEntry]) > 0,
	}
	if keys.WereRetained && json.Unmarshal(files[retainedEntry], &keys.RetainedNetwork) != nil {
		return Keys{}, fmt.Errorf("its entry %s is damaged", retainedEntry)
	}
	var err error
	keys.FrontProxy, err = pki.ParseAuthority(files.Pair(frontProxyEntry))
	if err != nil {
		return Keys{}, fmt.Errorf("its entries %s.crt and .key are damaged: %w", frontProxyEntry, err)
	}
	var damaged string
	switch {
	case len(pki.TokenKeyIDs(keys.TokenKey.Cert)) == 0 || !bytes.Contains(keys.TokenKey.Cert, []byte("PUBLIC KEY")):
		damaged = tokenKeyEntry + ".crt"
	case !bytes.Contains(keys.TokenKey.Key, []byte("PRIVATE KEY")):
		damaged = tokenKeyEntry + ".key"
	case len(keys.Encryption) == 0 || len(files[encryptionEntry])%secretKeySize != 0:
		damaged = encryptionEntry
	case len(files[retiredEncryptionEntry])%secretKeySize != 0:
		damaged = retiredEncryptionEntry
	case !storageIDPattern.MatchString(keys.StorageID):
		damaged = storageIDEntry
	case len(keys.ClaimKey) != secretKeySize:
		damaged = claimKeyEntry
	case json.Unmarshal(files[placementEntry], &keys.Placement) != nil || !keys.Placement.IsWhole():
		damaged = placementEntry
	default:
		return keys, nil
	}
	return Keys{}, errors.New("its entry " + damaged + " is missing or damaged")
}

// splitKeys cuts an entry into its encryption keys. It leaves out a last one that is not whole.
func splitKeys(entry []byte) [][]byte {
	whole := entry[:len(entry)-len(entry)%secretKeySize]
	return slices.Collect(slices.Chunk(bytes.Clone(whole), secretKeySize))
}

// TokenKeyID is the id of the key that signs tokens.
func (keys Keys) TokenKeyID() string { return firstTokenKeyID(keys.TokenKey.Cert) }

func firstTokenKeyID(bundle []byte) string { return cmp.Or(pki.TokenKeyIDs(bundle)...) }

// AllEncryption are the keys that a stored value can be under.
func (keys Keys) AllEncryption() [][]byte {
	return slices.Concat(keys.Encryption, keys.RetiredEncryption)
}

func randomKey() []byte {
	key := make([]byte, secretKeySize)
	rand.Read(key)
	return key
}
