package backup

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A cluster goes on after its backup, and its watchers with it. Where its store is lost, this is the guess at how far.
const (
	revisionsPerSecond = 100
	leastMargin        = 10_000
)

// RestoreDigest identifies the backup in spec.restore, and is empty if there is none.
func RestoreDigest(p *plane.Plane) string {
	if p.Restore == nil {
		return ""
	}
	// The options say how the file is reached, and not which it is.
	file, _, _ := strings.Cut(p.Restore.Source.URL, "?")
	_, again, _ := strings.Cut(p.Restore.Source.URL[len(file):], "#")
	return kube.Digest([]byte(file), []byte(again))
}

// PendingRestore is RestoreDigest, unless that has been acted on.
func PendingRestore(p *plane.Plane, now plane.Placement) string {
	if digest := RestoreDigest(p); !slices.Contains(now.Restored, digest) {
		return digest
	}
	return ""
}

// Seed gives a control plane that lacks keys those of its backup. It must come before any key is made.
func (m *Mover) Seed(ctx context.Context, p *plane.Plane) error {
	if p.Restore == nil {
		return nil
	}
	if lacks, err := m.Keyring.Lacks(ctx, p.Identity); !lacks || err != nil {
		return err
	}
	// Keys that are lost long after a restore must not bring about another, since the record of the first is lost with them.
	if p.Record.Restored == RestoreDigest(p) {
		return nil
	}
	backup, err := m.verified(ctx, p, cmp.Or(p.Spec.DataStoreSchema, plane.GeneratedPrefix+p.Record.Storage))
	if err != nil {
		return err
	}
	return m.Keyring.Import(ctx, p, backup.Secrets)
}

func (m *Mover) locate(ctx context.Context, p *plane.Plane) (Place, error) {
	return Locate(ctx, m.Keyring.Host, m.Keyring.SecretWatcher, p.Key(p.Name), p.Restore.Source)
}

// verified returns the backup once all of it has been read, if the control plane could serve it from that schema.
func (m *Mover) verified(ctx context.Context, p *plane.Plane, schema string) (archive.Summary, error) {
	from, err := m.locate(ctx, p)
	if err != nil {
		return archive.Summary{}, err
	}
	result, hasEnded, err := m.Jobs.Run(p.Key(p.Name), from.Digest+p.Retry, true, func(ctx context.Context, _ *Job) (result Result, err error) {
		result.Summary, err = from.verify(ctx)
		return result, err
	}).Outcome()
	if !hasEnded || err != nil {
		return archive.Summary{}, cmp.Or(err, error(plane.Wait(v1alpha2.ReasonVerifyingBackup, "The backup is being read to its end, before anything is touched.")))
	}
	return result.Summary, mayServe(p, schema, result.Header)
}

func mayServe(p *plane.Plane, schema string, backup archive.Header) error {
	switch err := p.Version.MayFollow(backup.Version); {
	case err != nil:
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of Kubernetes %s, so spec.version %v.", backup.Version, err)
	case backup.OwnEncryption && !hasOwnEncryption(p.Spec):
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own --encryption-provider-config. Give spec.apiServer.extraArgs the same one.")
	case backup.OwnEncryption && backup.Prefix != "/"+schema:
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup's cluster had its own encryption, which may bind each value to its key. Set spec.dataStoreSchema to %.63s.",
			strings.TrimPrefix(backup.Prefix, "/"))
	}
	return nil
}

func (m move) beginRestore(ctx context.Context, digest string) error {
	source, err := m.source(ctx)
	isIntact := err == nil && !m.Placement.Damaged
	// Keys that come from a backup of the management cluster may be older than the restore.
	if isIntact {
		if has, err := source.store.HasRestored(ctx, source.tenant, digest); has {
			return m.edit(ctx, func(next *plane.Placement) { next.Restored = append(next.Restored, digest) })
		} else if err != nil && source.store.Name == m.p.DataStore {
			return err
		}
	}
	backup, err := m.verified(ctx, m.p, m.Placement.Schema)
	if err != nil {
		return err
	}
	if !m.Opens(backup.Secrets) {
		return plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of another cluster, whose keys this one's workers do not trust. Restore it into a new control plane.")
	}
	target, err := m.target(ctx)
	if err != nil {
		return err
	}
	revision, margin := backup.Revision, max(leastMargin, int64(m.Now().Sub(backup.Taken)/time.Second)*revisionsPerSecond)
	if target.UID == backup.DataStore && target.Spec.Driver == hangarv1.DriverEtcd {
		if reached, err := target.Revision(ctx, m.tenant()); err == nil && reached >= revision {
			margin = 0
		}
	}
	// A place that is still there tells how far the watchers have come.
	if isIntact && m.p.Record.Served && source.isHeld(ctx) {
		if source.store.Name == target.Name {
			margin = 0
		} else if reached, err := source.store.Revision(ctx, source.tenant); err == nil {
			revision, margin = max(revision, reached), leastMargin
		}
	}
	return m.begin(ctx, target, plane.Transfer{Restore: digest, Checksum: backup.Checksum}, revision, margin)
}
