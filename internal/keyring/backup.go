package keyring

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// The names under which a backup carries the Secrets.
const (
	caPart    = "ca"
	keysPart  = "keys"
	talosPart = "talos"
)

// Export gives what a backup needs to rebuild the cluster, which is all but the storage identity and the login.
func (k Keyring) Export(ctx context.Context, id plane.Identity, record plane.Record, live LiveKeys) (map[string]pki.Files, error) {
	ca, err := k.mustGetLive(ctx, id, id.CASecret())
	if err != nil {
		return nil, err
	}
	keys := live.Keys
	keys.CA, err = parseCA(ca)
	if err != nil {
		return nil, err
	}
	parts := map[string]pki.Files{caPart: ca.Data, keysPart: maps.Clone(live.secret.Data)}
	for _, entry := range []string{storageIDEntry, claimKeyEntry, loginKeyEntry, placementEntry, retainedEntry} {
		delete(parts[keysPart], entry)
	}
	if record.Talos.CA != "" {
		bundle, err := k.mustGetLive(ctx, id, id.TalosSecret())
		if err != nil {
			return nil, err
		}
		parts[talosPart] = bundle.Data
	}
	return parts, checkRecord(id, record, keys)
}

// EncryptionKeysIn are those that a backup's Secrets can be under.
func EncryptionKeysIn(parts map[string]pki.Files) [][]byte {
	return slices.Concat(splitKeys(parts[keysPart][encryptionEntry]), splitKeys(parts[keysPart][retiredEncryptionEntry]))
}

func tokenKeysIn(parts map[string]pki.Files) []string {
	return slices.Concat(pki.TokenKeyIDs(parts[keysPart].Pair(tokenKeyEntry).Cert), strings.Fields(string(parts[keysPart][retiredTokensEntry])))
}

// Opens says whether the keys are those of the cluster that a backup was taken of, whatever has been rotated between the two.
func (keys Keys) Opens(parts map[string]pki.Files) bool {
	return keys.SharesEncryption(parts) && slices.ContainsFunc(tokenKeysIn(parts), keys.knows)
}

// SharesEncryption says whether the keys and a backup have an encryption key in common, as those of a clone have too.
func (keys Keys) SharesEncryption(parts map[string]pki.Files) bool {
	return slices.ContainsFunc(EncryptionKeysIn(parts), func(theirs []byte) bool {
		return slices.ContainsFunc(keys.AllEncryption(), func(ours []byte) bool { return bytes.Equal(ours, theirs) })
	})
}

// Lacks says whether one of the Secrets that a backup could bring is absent.
func (k Keyring) Lacks(ctx context.Context, id plane.Identity, record plane.Record) (bool, error) {
	names := []string{id.KeysSecret(), id.CASecret()}
	if record.Talos.CA != "" {
		names = append(names, id.TalosSecret())
	}
	for _, name := range names {
		secret, err := k.SecretWatcher.Get(ctx, k.Host, id.Self(), id.Key(name))
		if secret == nil {
			return true, err
		}
	}
	return false, nil
}

// ImportForReading makes a clone's new keys, unless they exist. The backup's encryption keys are retired among them. Open then makes a new CA.
func (k Keyring) ImportForReading(ctx context.Context, p *plane.Plane, record plane.Record, parts map[string]pki.Files, now time.Time) error {
	_, err := k.getOrCreate(ctx, p.Identity, p.KeysSecret(), clusterv1.ClusterSecretType, false, func() (pki.Files, error) {
		files, err := k.generateKeys(ctx, p, record, now)
		if err != nil {
			return nil, err
		}
		files[retiredEncryptionEntry] = slices.Concat(EncryptionKeysIn(parts)...)
		return files, nil
	})
	return err
}

// A Salvage is what lost keys are made from.
type Salvage struct {
	// Parts are the backup's Secrets.
	Parts map[string]pki.Files
	// IsOwn is true if the backup names the record's cluster, in which case it may have an earlier CA.
	IsOwn bool
	// LastUsed are the encryption keys that the pods still have. The present data is under them, and a restore saves that first.
	LastUsed [][]byte
}

// Import makes those of a backup's Secrets that are absent, without what a rotation has revoked since. It changes none that exists.
func (k Keyring) Import(ctx context.Context, p *plane.Plane, record plane.Record, salvage Salvage, now time.Time) error {
	parts := salvage.Parts
	files, err := withIdentity(parts[keysPart], p.WantedPlacement, record)
	if err != nil {
		return err
	}
	ca, caErr := pki.ParseAuthority(parts[caPart].Pair("tls"))
	if _, err := parseKeyFiles(files); err != nil || caErr != nil {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's keys are damaged.")
	}
	if err := k.checkImport(ctx, p, record, salvage, ca); err != nil {
		return err
	}
	if len(rotatedTokenKeys(record)) > 0 {
		files, err = withoutRevoked(ctx, files, record, now)
		if err != nil {
			return err
		}
		files[retiredEncryptionEntry] = slices.Concat(files[retiredEncryptionEntry], slices.Concat(salvage.LastUsed...))
	}
	authority := parts[caPart]
	if hasRotatedCA := record.Served && record.Rotation.WasAsked() && record.Rotation.Stage == ""; hasRotatedCA {
		authority = caFiles(ca.Signer()) // a backup from the middle of that trusts the old one too
	}
	// The keys come last, so that an import which is cut short is made again.
	for _, secret := range []struct {
		name  string
		kind  corev1.SecretType
		files pki.Files
	}{
		{p.TalosSecret(), corev1.SecretTypeOpaque, parts[talosPart]},
		{p.CASecret(), clusterv1.ClusterSecretType, authority},
		{p.KeysSecret(), clusterv1.ClusterSecretType, files},
	} {
		if secret.files == nil {
			continue
		}
		if _, err := k.getOrCreate(ctx, p.Identity, secret.name, secret.kind, false, func() (pki.Files, error) { return secret.files, nil }); err != nil {
			return err
		}
	}
	return nil
}

// withoutRevoked gives a backup's keys as the record's last rotation has left them. If they are from before that, all are replaced.
func withoutRevoked(ctx context.Context, files pki.Files, record plane.Record, now time.Time) (pki.Files, error) {
	finished, err := finish(files)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeyFiles(finished)
	if err != nil || keys.knowsAll(rotatedTokenKeys(record)) {
		return finished, err
	}
	begun, err := newKeyStep(ctx, plane.TrustingBoth, record, now).applyTo(finished)
	if err != nil {
		return nil, err
	}
	retireTokenKeys(begun, rotatedTokenKeys(record)) // they are lost
	return finish(begun)
}

func (k Keyring) checkImport(ctx context.Context, p *plane.Plane, record plane.Record, salvage Salvage, ca pki.Authority) error {
	parts := salvage.Parts
	refuse := func(name string) error {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of another cluster than Secret %s belongs to. Restore it into a new control plane, without that Secret.", name)
	}
	own, err := k.existingCA(ctx, p.Identity)
	if err != nil {
		return err
	}
	trusted := record.CA
	if own != nil {
		trusted = own.Pin()
	}
	hasOtherCA := trusted != "" && trusted != ca.Pin()
	if hasOtherCA && !salvage.IsOwn {
		return refuse(p.CASecret())
	}
	if hasOtherCA && own == nil {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "Secret %s is missing, and the backup has a CA that has since been replaced. Put that Secret back, or restore a later backup.", p.CASecret())
	}
	keySecret, err := kube.GetLive[corev1.Secret](ctx, k.Host, p.Key(p.KeysSecret()))
	if err != nil {
		return err
	}
	if keySecret != nil {
		if keys, err := parseKeys(keySecret); err != nil || !keys.Opens(parts) {
			return refuse(p.KeysSecret())
		}
	}
	secret, err := kube.GetLive[corev1.Secret](ctx, k.Host, p.Key(p.TalosSecret()))
	if secret != nil && parts[talosPart] != nil && !bytes.Equal(secret.Data[talos.BundleKey], parts[talosPart][talos.BundleKey]) {
		return refuse(p.TalosSecret())
	}
	return err
}
