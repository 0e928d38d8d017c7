package keyring

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file replaces the token key, the encryption key, the front proxy's CA and the login. Each step is one write to the keys' Secret,
// which notes how far it has come. So a step that is repeated changes nothing.

// A keyStep is what a pass asks of the keys' Secret.
type keyStep struct {
	stage plane.RotationStage
	// hasNoGrace replaces the token key outright, in whichever stage.
	hasNoGrace bool
	// keepsEncryption is true if the user's own file encrypts. That may hold Hangar's key, and would not get a new one.
	keepsEncryption bool
	// generate makes new keys, as newKeyFiles does.
	generate func() (pki.Files, error)
}

// rotateKeys brings the keys' Secret to the recorded stage.
func (k Keyring) rotateKeys(ctx context.Context, p *plane.Plane, record plane.Record, secret *corev1.Secret, now time.Time) (*corev1.Secret, error) {
	if record.KeyRotation.Stage == "" {
		return secret, nil
	}
	step := keyStep{
		stage:           record.KeyRotation.Stage,
		hasNoGrace:      p.TokenGrace == 0,
		keepsEncryption: record.Encryption == plane.OwnEncryption,
		generate: sync.OnceValues(func() (pki.Files, error) {
			return keyMaking.run(ctx, func() (pki.Files, error) { return newKeyFiles(now) })
		}),
	}
	return k.update(ctx, p.Identity, secret, func(current *corev1.Secret) (pki.Files, error) {
		keys, err := parseKeys(current)
		if err != nil {
			return nil, err
		}
		if isOtherClusters := record.Storage != "" && record.Storage != keys.StorageID; isOtherClusters {
			return current.Data, nil // checkRecord refuses them
		}
		return step.applyTo(current.Data)
	})
}

func (s keyStep) applyTo(current pki.Files) (pki.Files, error) {
	files := maps.Clone(current)
	isAt := func(stage plane.RotationStage) bool { return string(files[stageEntry]) == string(stage) }
	if s.stage == plane.TrustingBoth && !isAt(plane.TrustingBoth) {
		if err := s.addNext(files); err != nil {
			return nil, err
		}
	}
	if isAt(plane.TrustingBoth) && (s.stage != plane.TrustingBoth || s.hasNoGrace) {
		if err := useNextTokenKey(files); err != nil {
			return nil, err
		}
	}
	if isAt(plane.TrustingBoth) && s.stage != plane.TrustingBoth {
		if err := useNextOthers(files); err != nil {
			return nil, err
		}
	}
	if !isAt("") && (s.stage == plane.DroppingOld || s.hasNoGrace) {
		if err := dropOldTokenKeys(files); err != nil {
			return nil, err
		}
	}
	if isAt(plane.Reissuing) && s.stage == plane.DroppingOld {
		return files, dropOldOthers(files)
	}
	return files, nil
}

// addNext makes the new keys, and has them accepted beside the old ones.
func (s keyStep) addNext(files pki.Files) error {
	next, err := s.generate()
	if err != nil {
		return err
	}
	frontProxy, err := pki.ParseAuthority(files.Pair(frontProxyEntry))
	if err != nil {
		return err
	}
	files.SetPair(nextPrefix+frontProxyEntry, next.Pair(frontProxyEntry))
	files[frontProxyEntry+".crt"] = slices.Concat(frontProxy.Bundle(), next.Pair(frontProxyEntry).Cert)
	files.SetPair(nextPrefix+tokenKeyEntry, next.Pair(tokenKeyEntry))
	files[tokenKeyEntry+".crt"] = slices.Concat(files.Pair(tokenKeyEntry).Cert, next.Pair(tokenKeyEntry).Cert)
	if !s.keepsEncryption {
		files[nextPrefix+encryptionEntry] = next[encryptionEntry]
		files[encryptionEntry] = slices.Concat(files[encryptionEntry], next[encryptionEntry])
	}
	files[stageEntry] = []byte(plane.TrustingBoth)
	files[formatEntry] = []byte(format)
	return nil
}

// useNextTokenKey has the new key sign.
func useNextTokenKey(files pki.Files) error {
	next, err := pki.ParseTokenKey(files.Pair(nextPrefix + tokenKeyEntry).Key)
	if err != nil {
		return lostNext(tokenKeyEntry + ".key")
	}
	others := bytes.Replace(files.Pair(tokenKeyEntry).Cert, next.Cert, nil, 1)
	files.SetPair(tokenKeyEntry, pki.Pair{Cert: slices.Concat(next.Cert, others), Key: next.Key})
	return nil
}

// useNextOthers has the new CA sign and the new key encrypt, and gives the pods another login.
func useNextOthers(files pki.Files) error {
	old, err := pki.ParseAuthority(files.Pair(frontProxyEntry))
	if err != nil {
		return err
	}
	next, err := pki.ParseAuthority(files.Pair(nextPrefix + frontProxyEntry))
	if err != nil {
		return lostNext(frontProxyEntry + ".crt and .key")
	}
	own := next.Trusted[0]
	next.Trusted = append([]*x509.Certificate{own}, slices.DeleteFunc(old.Trusted, own.Equal)...)
	files.SetPair(frontProxyEntry, next.Pair())

	if key := files[nextPrefix+encryptionEntry]; len(key) == secretKeySize {
		others := slices.DeleteFunc(splitKeys(files[encryptionEntry]), func(other []byte) bool { return bytes.Equal(other, key) })
		files[encryptionEntry] = slices.Concat(key, slices.Concat(others...))
	}
	files[loginKeyEntry] = randomKey()
	maps.DeleteFunc(files, func(entry string, _ []byte) bool { return strings.HasPrefix(entry, nextPrefix) })
	files[stageEntry] = []byte(plane.Reissuing)
	return nil
}

func lostNext(entries string) error {
	return plane.Stall(v1alpha2.ReasonKeysInvalid, "The keys' Secret has lost %s%s, which the rotation has made. Put that back.", nextPrefix, entries)
}

// dropOldTokenKeys leaves only the key that signs.
func dropOldTokenKeys(files pki.Files) error {
	signer, err := pki.ParseTokenKey(files.Pair(tokenKeyEntry).Key)
	if err != nil {
		return fmt.Errorf("reading the token key: %w", err)
	}
	retireTokenKeys(files, pki.TokenKeyIDs(files.Pair(tokenKeyEntry).Cert)[1:])
	files.SetPair(tokenKeyEntry, signer)
	return nil
}

func retireTokenKeys(files pki.Files, ids []string) {
	for _, id := range ids {
		files[retiredTokensEntry] = slices.Concat(files[retiredTokensEntry], []byte(id+"\n"))
	}
}

// dropOldOthers leaves only the CA that signs, and the key that encrypts.
func dropOldOthers(files pki.Files) error {
	frontProxy, err := pki.ParseAuthority(files.Pair(frontProxyEntry))
	if err != nil {
		return err
	}
	files.SetPair(frontProxyEntry, frontProxy.Signer())
	if all := files[encryptionEntry]; len(all) > secretKeySize {
		files[encryptionEntry] = all[:secretKeySize]
		files[retiredEncryptionEntry] = slices.Concat(files[retiredEncryptionEntry], all[secretKeySize:])
	}
	delete(files, stageEntry)
	return nil
}

// unfinishedIn gives the rotation that the files are in the middle of.
func unfinishedIn(files pki.Files) plane.Rotation {
	switch stage := plane.RotationStage(files[stageEntry]); stage {
	case plane.TrustingBoth:
		return plane.Rotation{Stage: stage, Next: firstTokenKeyID(files.Pair(nextPrefix + tokenKeyEntry).Cert)}
	case plane.Reissuing:
		return plane.Rotation{Stage: stage, Next: firstTokenKeyID(files.Pair(tokenKeyEntry).Cert)}
	default:
		return plane.Rotation{}
	}
}

// HasRotatedTokenKey says whether the key that signs has replaced another.
func (keys Keys) HasRotatedTokenKey() bool {
	return len(keys.RetiredTokenKeys) > 0 || keys.Unfinished.Stage == plane.Reissuing
}

// rotatedTokenKeys are the ids of those that the record knows a rotation to have made.
func rotatedTokenKeys(record plane.Record) []string {
	return slices.DeleteFunc([]string{record.TokenKey, record.KeyRotation.Next}, func(id string) bool { return id == "" })
}

// knowsAll says whether each of those token keys is, or once was, the cluster's.
func (keys Keys) knowsAll(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool { return !keys.knows(id) })
}

func (keys Keys) knows(id string) bool {
	return slices.Contains(pki.TokenKeyIDs(keys.TokenKey.Cert), id) || slices.Contains(keys.RetiredTokenKeys, id)
}
