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
// which notes in stageEntry how far it has come. So a step that is repeated changes nothing.
//
//	stageEntry     Signs and encrypts   Is also accepted   Beside that
//	none           the old keys
//	TrustingBoth   the old keys         the new keys       the next- entries have the new private keys
//	Reissuing      the new keys         the old keys       a new login key
//	none           the new keys                            the old encryption key, and the old token key's id, are retired

// A keyStep is what a pass asks of the keys' Secret.
type keyStep struct {
	// wanted is the record's stage.
	wanted plane.RotationStage
	// hasNoGrace replaces the token key outright, in whichever stage.
	hasNoGrace bool
	// keepsEncryption is true if the user's own file encrypts. That may hold Hangar's key, and would not get a new one.
	keepsEncryption bool
	// generate makes new keys, as newKeyFiles does.
	generate func() (pki.Files, error)
}

func newKeyStep(ctx context.Context, wanted plane.RotationStage, record plane.Record, now time.Time) keyStep {
	return keyStep{
		wanted:          wanted,
		keepsEncryption: record.Encryption == plane.OwnEncryption,
		generate: sync.OnceValues(func() (pki.Files, error) {
			return keyMaking.run(ctx, func() (pki.Files, error) { return newKeyFiles(now) })
		}),
	}
}

// rotateKeys brings the keys' Secret to the recorded stage.
func (k Keyring) rotateKeys(ctx context.Context, p *plane.Plane, record plane.Record, secret *corev1.Secret, now time.Time) (*corev1.Secret, error) {
	step := newKeyStep(ctx, record.KeyRotation.Stage, record, now)
	step.hasNoGrace = p.TokenGrace == 0
	return k.update(ctx, p.Identity, secret, func(current *corev1.Secret) (pki.Files, error) {
		isAtRest := step.wanted == ""
		if isAtRest && len(current.Data[stageEntry]) == 0 {
			return current.Data, nil
		}
		keys, err := parseKeys(current)
		switch {
		case err != nil:
			return nil, err
		case record.Storage != "" && record.Storage != keys.StorageID:
			return current.Data, nil // they are another cluster's, and checkRecord refuses them
		case isAtRest && keys.Unfinished.Next == record.TokenKey:
			return finish(current.Data) // a copy from the middle of the last rotation has been put back
		case isAtRest:
			return current.Data, nil // the record takes this one up once the pods run
		default:
			return step.applyTo(current.Data)
		}
	})
}

// finish ends the rotation that the files are in the middle of, if any.
func finish(files pki.Files) (pki.Files, error) {
	return keyStep{wanted: plane.DroppingOld}.applyTo(files)
}

// applyTo takes each step that lies between what the files have reached and what is wanted.
func (s keyStep) applyTo(current pki.Files) (pki.Files, error) {
	files, reached := maps.Clone(current), plane.RotationStage(current[stageEntry])
	var steps []func(pki.Files) error
	if s.wanted == plane.TrustingBoth && reached != plane.TrustingBoth {
		steps = append(steps, s.addNext)
		reached = plane.TrustingBoth
	}
	if reached == "" {
		return files, nil
	}
	switch {
	case reached == plane.TrustingBoth && s.wanted != plane.TrustingBoth:
		steps = append(steps, useNextTokenKey, useNextOthers)
	case reached == plane.TrustingBoth && s.hasNoGrace:
		steps = append(steps, useNextTokenKey)
	}
	switch {
	case s.wanted == plane.DroppingOld:
		steps = append(steps, dropOldTokenKeys, dropOldOthers)
	case s.hasNoGrace:
		steps = append(steps, dropOldTokenKeys)
	}
	for _, step := range steps {
		if err := step(files); err != nil {
			return nil, err
		}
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
