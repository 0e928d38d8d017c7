package keyring

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// KamajisKeys are those of a cluster that Kamaji runs, which it may replace at any time.
type KamajisKeys struct {
	CA, FrontProxy pki.Authority
	TokenKey       pki.Pair
}

// Mirror keeps the keys' Secret of a cluster that Kamaji runs: Kamaji's keys, with an encryption key and a storage identity of Hangar's.
// Its backups carry that Secret's content, and the built-in engine later starts from it. So the cluster is the same one before and after a conversion.
func (k Keyring) Mirror(ctx context.Context, id plane.Identity, record plane.Record, theirs KamajisKeys) (Keys, error) {
	secret, err := k.getOrCreate(ctx, id, id.KeysSecret(), clusterv1.ClusterSecretType, false, func() (pki.Files, error) {
		own := pki.Files{formatEntry: []byte(format), encryptionEntry: randomKey()}
		return withIdentity(withKamajis(own, theirs), unusedPlacement, record)
	})
	if err != nil {
		return Keys{}, err
	}
	secret, err = k.update(ctx, id, secret, func(current *corev1.Secret) (pki.Files, error) {
		return withKamajis(current.Data, theirs), checkMirror(current, record, theirs)
	})
	if err != nil {
		return Keys{}, err
	}
	keys, err := parseKeys(secret)
	keys.Authorities = Authorities{CA: theirs.CA, ClientSigner: theirs.CA}
	return keys, err
}

// unusedPlacement stands until a conversion writes the one that it is asked for.
func unusedPlacement(storageID string) plane.Placement {
	return plane.Placement{Schema: plane.GeneratedPrefix + storageID, User: plane.GeneratedPrefix + storageID, Store: hangarv1.DefaultDataStore}
}

// withKamajis returns the files with Kamaji's present keys. It remembers a token key that has been replaced, by which older backups are recognized.
func withKamajis(current pki.Files, theirs KamajisKeys) pki.Files {
	files := maps.Clone(current)
	former := firstTokenKeyID(files.Pair(tokenKeyEntry).Cert)
	if former != "" && former != firstTokenKeyID(theirs.TokenKey.Cert) {
		retireTokenKeys(files, []string{former})
	}
	files.SetPair(frontProxyEntry, theirs.FrontProxy.Pair())
	files.SetPair(tokenKeyEntry, theirs.TokenKey)
	return files
}

// checkMirror refuses to write over the keys of another cluster of the same name.
func checkMirror(secret *corev1.Secret, record plane.Record, theirs KamajisKeys) error {
	keys, err := parseKeys(secret)
	if err != nil {
		return err
	}
	isRecorded := keys.StorageID == record.Storage
	isJustMade := record.Storage == "" && keys.knows(firstTokenKeyID(theirs.TokenKey.Cert))
	if isRecorded || isJustMade {
		return nil
	}
	return plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s holds the keys of another cluster than the one that Kamaji runs. Save it if you need it, and delete it.", secret.Name)
}
