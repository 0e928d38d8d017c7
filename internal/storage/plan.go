package storage

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A cluster goes on after its backup, and its watchers with it. Where its store is lost, this is the guess at how far.
const (
	revisionsPerSecond = 100
	leastMargin        = 10_000
)

// A watermark is how far a cluster's watchers have come. The target's revision must pass it, or they would go stale in silence.
// The zero value stands for no watchers.
type watermark struct {
	// revision is certain, and margin is a guess at what came after it.
	revision, margin int64
}

// planMigration is the work of Pending: it checks the source and the target while the cluster serves.
func (s step) planMigration(ctx context.Context) Facts {
	hasData := s.request().hasData(s.placement())
	if hasData && len(s.placement().LastingOverrides()) > 0 {
		return Facts{Verdict: plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreName cannot be changed while spec.dataStoreOverrides keeps more than events elsewhere.")}
	}
	target, err := s.targetStore(ctx)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	revision, err := s.proveSource(ctx, hasData)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	// A full store takes no fence, so the pods would be stopped for nothing.
	space := s.Stores.WithSpace(ctx, s.placement().Store, plane.Verdict{})
	if space.State == plane.Stalled {
		return Facts{Verdict: space}
	}
	return s.plan(ctx, target, plane.Transfer{}, watermark{revision: max(revision, 1)})
}

// proveSource claims the place in use, and returns its revision.
// A source whose last transfer was cut short is still fenced, and one that is empty must not pass for the data.
func (s step) proveSource(ctx context.Context, hasData bool) (revision int64, err error) {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return 0, err
	}
	claim, prove := source.Claim, source.ProveLogin
	if hasData {
		claim, prove = source.Reclaim, source.ProveData
	}
	tenant := s.tenant()
	if err := claim(ctx, tenant.Place(datastore.ForData)); err != nil {
		return 0, err
	}
	connection, err := source.Connection(tenant, nil, time.Now())
	if err != nil {
		return 0, err
	}
	if err := prove(ctx, tenant, connection); err != nil {
		return 0, err
	}
	return source.Revision(ctx, tenant)
}

// planRestore is the work of Verifying: it reads the whole backup while the cluster serves.
func (s step) planRestore(ctx context.Context) Facts {
	digest := s.request().Restore
	var intact *catalog.Store
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err == nil && !s.placement().Damaged {
		intact = &source
		// Keys that come from a backup of the management cluster may be older than the restore.
		wasRestored, err := source.HasRestored(ctx, s.tenant(), digest)
		if wasRestored {
			return Facts{WasRestored: true}
		}
		if err != nil && source.Name == s.request().Store {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
	}
	verified, err := s.verify(ctx, s.Spec, s.placement().Schema)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	if !s.keys.Opens(verified.Secrets) {
		return Facts{Verdict: plane.Stall(v1alpha2.ReasonBackupRefused, "The backup is of another cluster, whose keys this one's workers do not trust. Restore it into a new control plane.")}
	}
	target, err := s.targetStore(ctx)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	if !s.Record.Served && !s.Exposure.API.IsSet() {
		return Facts{Verdict: plane.Wait(v1alpha2.ReasonRestoring, "The restore waits for the endpoint, which tells whether the backup's workers will come here.")}
	}
	return s.plan(ctx, target, plane.Transfer{Restore: digest, Checksum: verified.Checksum}, s.watermarkOf(ctx, verified, intact, target))
}

// watermarkOf finds how far the watchers of a backup's cluster have come. The store in use is nil unless it answers, and has its data.
func (s step) watermarkOf(ctx context.Context, verified VerifiedBackup, inUse *catalog.Store, target catalog.Store) watermark {
	if !s.Record.Served && isClone(verified.NodesHost, slices.Concat(s.Exposure.Hosts, s.Spec.Spec.Network.CertSANs)) {
		return watermark{}
	}
	age := int64(s.Now().Sub(verified.Taken) / time.Second)
	mark := watermark{revision: verified.Revision, margin: max(leastMargin, age*revisionsPerSecond)}
	// The etcd that the backup came from has passed all that its watchers saw, unless it has gone back.
	if target.UID == verified.DataStore && target.Etcd != nil {
		reached, err := target.Revision(ctx, s.tenant())
		if err == nil && reached >= mark.revision {
			mark.margin = 0
		}
	}
	if inUse == nil || !s.Record.Served {
		return mark
	}
	// A place that is still there tells how far the watchers have come.
	holds, _ := inUse.Holds(ctx, s.tenant())
	if !holds {
		return mark
	}
	if inUse.Name == target.Name {
		return watermark{revision: mark.revision}
	}
	reached, err := inUse.Revision(ctx, s.tenant())
	if err == nil {
		return watermark{revision: max(mark.revision, reached), margin: leastMargin}
	}
	return mark
}

// isClone says whether the nodes of the backup's cluster cannot come to a control plane that serves those hosts,
// since its certificate lacks the one that they dial. If that one is not known, they may.
func isClone(nodesHost string, served []string) bool {
	return nodesHost != "" && !slices.ContainsFunc(served, func(host string) bool {
		domain, isWildcard := strings.CutPrefix(strings.ToLower(host), "*")
		if isWildcard {
			return strings.HasSuffix(strings.ToLower(nodesHost), domain)
		}
		return strings.EqualFold(host, nodesHost) || isSameAddress(host, nodesHost)
	})
}

func isSameAddress(a, b string) bool {
	first := net.ParseIP(a)
	return first != nil && first.Equal(net.ParseIP(b))
}

// plan completes a transfer, once the source has just answered or the backup has been verified.
func (s step) plan(ctx context.Context, target catalog.Store, transfer plane.Transfer, mark watermark) Facts {
	space := s.Stores.WithSpace(ctx, target.Name, plane.Verdict{})
	if space.State == plane.Stalled {
		return Facts{Verdict: space}
	}
	// An older copy in the target is in the way, and is no longer the last good one.
	for _, left := range s.placement().Leftovers {
		if left.Store != target.Name {
			continue
		}
		if err := s.erase(ctx, left); err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
		return Facts{Erased: []plane.Leftover{left}}
	}
	ceiling, err := target.Ceiling(ctx)
	switch {
	case err != nil:
		return Facts{Verdict: plane.VerdictOf(err)}
	case mark.revision <= ceiling:
		transfer.Floor = min(mark.revision+mark.margin, ceiling)
	case s.Spec.AcceptLowerRevision != target.Name:
		return Facts{Verdict: plane.Stall(v1alpha2.ReasonRevisionTooLow,
			"The revision of DataStore %s is too far behind this cluster's to be raised, so watchers would go stale in silence. "+
				"To go on, set the annotation %s to %[1]s, and afterwards restart every kubelet and pod of the cluster.", target.Name, v1alpha2.AcceptLowerRevisionAnnotation)}
	}
	transfer.ID = rand.Text()
	transfer.To = target.Name
	return Facts{Plan: transfer}
}

// targetStore is the store that the spec asks for, if the control plane may use it together with its overrides.
func (s step) targetStore(ctx context.Context) (catalog.Store, error) {
	target, err := s.Stores.ReadyFor(ctx, s.Spec.Identity, s.request().Store, false)
	if err != nil {
		return catalog.Store{}, err
	}
	_, err = s.Stores.Overrides(ctx, s.Spec.Identity, target, s.placement())
	return target, err
}
