package storage

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file decides which keys a restored cluster gets.

const (
	// trustedCAsKey is the ConfigMap from which aggregated API servers take their CAs. Kubernetes only ever adds to it, and makes it anew if it is missing.
	trustedCAsKey = "configmaps/kube-system/extension-apiserver-authentication"
	// bootstrapTokensPrefix has the tokens that would let the original's workers into a clone, or the other way round.
	bootstrapTokensPrefix = "secrets/kube-system/bootstrap-token-"
)

// ImportKeys gives a control plane that lacks keys those of the backup in spec.restore. It must come before any key is made.
func (r *Reconciler) ImportKeys(ctx context.Context, in Inputs) error {
	spec := in.Spec
	if spec.Restore == nil || in.IsRestoreWithdrawn {
		return nil
	}
	// Keys that are lost long after a restore must not bring about another, since the placement's note of the first is lost with them.
	if slices.Contains(digestsOf(spec.Restore), in.Record.Restored) {
		return nil
	}
	lacksKeys, err := r.Keyring.Lacks(ctx, spec.Identity, in.Record)
	if !lacksKeys || err != nil {
		return err
	}
	verified, err := r.verify(ctx, in, cmp.Or(spec.Spec.DataStoreSchema, plane.GeneratedPrefix+in.Record.Storage))
	if err != nil {
		return err
	}
	identity, err := identityFor(spec, in.Record, verified)
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("Taking the missing keys from the backup", "identity", identity)
	if identity == v1alpha2.IdentityNew {
		return r.Keyring.ImportForReading(ctx, spec, in.Record, verified.Secrets, r.Now())
	}
	lastUsed, err := in.PodsEncryptionKeys(ctx)
	if err != nil {
		return err
	}
	return r.Keyring.Import(ctx, spec, in.Record, keyring.Salvage{Parts: verified.Secrets, IsOwn: isOf(verified, in.Record), LastUsed: lastUsed}, r.Now())
}

// isOf says whether the backup is of the record's cluster. A header of format 1 has no id, and a generated schema stands in.
func isOf(verified VerifiedBackup, record plane.Record) bool {
	hasSameID := verified.ClusterID == record.Storage || verified.Prefix == "/"+plane.GeneratedPrefix+record.Storage
	return record.Storage != "" && hasSameID
}

// identityFor says whether a control plane without keys is the backup's cluster, or a clone with keys of its own. At another address, only the user knows.
func identityFor(spec *plane.Plane, record plane.Record, verified VerifiedBackup) (v1alpha2.RestoreIdentity, error) {
	switch {
	case record.Served: // its workers trust no other keys
		return v1alpha2.IdentityKeep, nil
	case spec.Restore.Identity != "":
		return spec.Restore.Identity, nil
	case !record.Endpoint.IsSet():
		return "", plane.Wait(v1alpha2.ReasonRestoring, "The restore waits for the endpoint, which tells whether this is the backup's cluster.")
	case isAt(verified, record.Endpoint, spec.Spec.Network.AdvertiseAddress):
		return v1alpha2.IdentityKeep, nil
	}
	former := cmp.Or(verified.Endpoint.Host, verified.NodesHost, "an address that it does not tell")
	return "", plane.Stall(v1alpha2.ReasonIdentityNeeded, "The backup is of %s, which served at %s, and this control plane is at %s. "+
		"Set spec.restore.identity to New for a clone with keys of its own, or to Keep if it takes that cluster's place. "+
		"Either way it holds that cluster's Secrets, and once it has workers it runs that cluster's cloud controllers with them.", verified.ControlPlane, former, record.Endpoint)
}

// isAt says whether the backup's cluster had that endpoint. A header of format 1 has none, and the address that its nodes dial stands in.
func isAt(verified VerifiedBackup, endpoint plane.Endpoint, advertised string) bool {
	if former := verified.Endpoint; former.IsSet() {
		return isSameHost(former.Host, endpoint.Host) && former.Port == endpoint.Port
	}
	return verified.NodesHost != "" && isSameHost(verified.NodesHost, cmp.Or(advertised, endpoint.Host))
}

func isSameHost(a, b string) bool {
	first := net.ParseIP(a)
	return strings.EqualFold(a, b) || (first != nil && first.Equal(net.ParseIP(b)))
}

// hasNewKeys says whether the control plane is a clone with keys of its own. It fails if its keys are not the ones that were asked for.
func (s step) hasNewKeys(verified VerifiedBackup) (bool, error) {
	wantsNew := s.Spec.Restore.Identity == v1alpha2.IdentityNew
	hasSameKeys := s.keys.Opens(verified.Secrets)
	switch {
	case hasSameKeys && wantsNew && !s.Record.Served:
		return false, plane.Stall(v1alpha2.ReasonBackupRefused, "spec.restore.identity is New, and Secret %s holds the backup's keys already. Delete the Cluster, and create it again.", s.Spec.KeysSecret())
	case hasSameKeys:
		return false, nil
	case wantsNew && s.keys.SharesEncryption(verified.Secrets):
		return true, nil
	default:
		return false, plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of another cluster, whose keys this one's workers do not trust. Restore it into a new control plane.")
	}
}

// withPresentKeys turns a backup's records into ones that need and trust none of the keys that it was taken with.
func (s step) withPresentKeys(header archive.Header, visit func(datastore.Record) error) func(datastore.Record) error {
	isClone := s.placement().Transfer.HasNewKeys
	rewriter := atrest.NewRewriter(keyring.EncryptionKeysIn(header.Secrets), s.keys.Encryption[0])
	return func(record datastore.Record) error {
		isOriginalsToken := isClone && strings.HasPrefix(record.Key, bootstrapTokensPrefix)
		if record.Key == trustedCAsKey || isOriginalsToken || slices.Contains(kamajisWebhooks, record.Key) {
			return nil
		}
		if !header.OwnEncryption { // the user's file need not have the present key
			record.Value = rewriter.Protect(record.Key, record.Value)
		}
		return visit(record)
	}
}
