package storage

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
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
	if hasData {
		data, err := s.bulkOfSource(ctx, target)
		if err == nil {
			err = s.checkFit(ctx, target, data)
		}
		if err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
	}
	// A full store takes no fence, so the pods would be stopped for nothing.
	space := s.Stores.WithSpace(ctx, s.placement().Store, plane.Verdict{})
	if space.State == plane.Stalled {
		return Facts{Verdict: space}
	}
	standing, err := s.standingRestore(ctx)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	transfer := plane.Transfer{EarlierRestore: standing, IsLive: source.Etcd != nil && target.Etcd != nil}
	return s.plan(ctx, target, transfer, watermark{revision: max(revision, 1)})
}

// standingRestore is the digest of the last backup that was restored. It is empty if there is none, or if the data has since come from another, or gone back to before it.
func (s step) standingRestore(ctx context.Context) (string, error) {
	restored := s.placement().Restored
	if len(restored) == 0 {
		return "", nil
	}
	store, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return "", err
	}
	last := restored[len(restored)-1]
	restores, err := store.Restores(ctx, s.tenant())
	if !restores.EndWith(last) {
		return "", err
	}
	return last, nil
}

// proveSource claims the place in use, and returns its revision.
// A source whose last transfer was cut short is still fenced, one that is empty must not pass for the data, and one that was put back while it slept is raised first.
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
	if err := source.FollowRevision(ctx, tenant, s.Now()); err != nil {
		return 0, err
	}
	return source.Revision(ctx, tenant)
}

// planRestore is the work of Verifying: it reads the whole backup while the cluster serves.
func (s step) planRestore(ctx context.Context) Facts {
	present, err := s.presentData(ctx)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	if present.restoreStands {
		err = s.noteRestored(ctx)
	}
	if present.wasRestored {
		return Facts{WasRestored: err == nil, Verdict: plane.VerdictOf(err)}
	}
	verified, err := s.verify(ctx, s.Inputs, s.placement().Schema)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	transfer := plane.Transfer{
		Restore: s.request().Restore, Checksum: verified.Checksum,
		File: plane.RestoredFile{URL: verified.URL, Content: kube.Digest([]byte(verified.Checksum), []byte(fragmentOf(s.Spec.Restore)))},
	}
	// The same file under a new name, as after a move to another bucket, is no new request.
	staysInPlace := present.store != nil && present.store.Name == s.request().Store
	if staysInPlace && transfer.File.Content == s.placement().LastRestore.Content {
		standing, err := s.standingRestore(ctx)
		if err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
		if standing != "" {
			err := s.noteRestored(ctx)
			return Facts{IsLastFile: err == nil, Verdict: plane.VerdictOf(err)}
		}
	}
	if !verified.OwnEncryption {
		if err := s.ReadsHangarsKeys(ctx); err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
	}
	transfer.HasNewKeys, err = s.hasNewKeys(verified)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	target, err := s.targetStore(ctx)
	if err == nil {
		err = s.checkFit(ctx, target, verified.bulk)
	}
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	if present.store != nil && s.request().hasData(s.placement()) && !s.request().SkipsSafetyBackup {
		transfer.SaveAt = metav1.NewTime(s.Now().Truncate(time.Second))
	}
	var seen watermark
	if s.Record.Served || !transfer.HasNewKeys { // no watcher of the original can log in at a new clone
		seen = s.watermarkOf(ctx, verified, present.store, target)
	}
	return s.plan(ctx, target, transfer, seen)
}

// noteRestored tells the store the present digest of the backup that its data has come from.
func (s step) noteRestored(ctx context.Context) error {
	store, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return err
	}
	return store.NoteRestored(ctx, s.tenant(), s.request().Restore)
}

// presentData is what the store in use says before a restore.
type presentData struct {
	// store is nil unless it answers, and has the cluster's place intact.
	store *catalog.Store
	// wasRestored is true if that place has been given the pending backup. Keys that come from a backup of the management cluster may not know.
	wasRestored bool
	// restoreStands is true if, besides, no other backup has followed it.
	restoreStands bool
}

// presentData asks the store in use. One that is down may come back, and its data would then be erased unsaved.
// So the restore goes without its answer only if there is no data yet, or if the user has given that up.
func (s step) presentData(ctx context.Context) (present presentData, err error) {
	placement, request := s.placement(), s.request()
	if placement.Damaged {
		return present, nil
	}
	present, err = s.askStoreInUse(ctx)
	if err == nil {
		return present, nil
	}
	_, notReady := s.Stores.Ready(ctx, placement.Store)
	switch {
	case notReady == nil:
		return present, err
	case !request.hasData(placement):
		return presentData{}, nil
	case placement.Store == request.Store:
		return present, err
	case request.SkipsSafetyBackup || s.Stores.IsGivenUp(ctx, placement.Store):
		return presentData{}, nil
	default:
		return present, plane.Retry(v1alpha2.ReasonWaitingForDataStore, "The restore must first save the data in DataStore %s. If that store is lost, delete it, or set spec.restore.skipSafetyBackup. %s",
			placement.Store, plane.VerdictOf(notReady).Message)
	}
}

func (s step) askStoreInUse(ctx context.Context) (present presentData, err error) {
	store, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return present, err
	}
	restores, err := store.Restores(ctx, s.tenant())
	if err != nil {
		return present, err
	}
	for _, digest := range digestsOf(s.Spec.Restore) {
		if slices.Contains(restores, digest) {
			return presentData{wasRestored: true, restoreStands: restores.EndWith(digest)}, nil
		}
	}
	holds, err := store.Holds(ctx, s.tenant())
	if holds {
		present.store = &store
	}
	return present, err
}

// watermarkOf finds how far the watchers of a backup's cluster have come. The store in use is nil unless it answers, and has its data.
func (s step) watermarkOf(ctx context.Context, verified VerifiedBackup, inUse *catalog.Store, target catalog.Store) watermark {
	// A cluster goes on after its backup, and its watchers with it.
	seen := watermark{revision: verified.Revision, margin: datastore.Margin(s.Now().Sub(verified.Taken))}
	// The etcd that the backup came from has passed all that its watchers saw, unless it has gone back.
	if target.UID == verified.DataStore && target.Etcd != nil {
		reached, err := target.Revision(ctx, s.tenant())
		if err == nil && reached >= seen.revision {
			seen.margin = 0
		}
	}
	if inUse == nil || !s.Record.Served {
		return seen
	}
	// A place that is still there tells how far the watchers have come, unless it has been put back.
	if inUse.Name == target.Name {
		return watermark{revision: seen.revision}
	}
	if err := inUse.FollowRevision(ctx, s.tenant(), s.Now()); err != nil {
		return seen
	}
	reached, err := inUse.Revision(ctx, s.tenant())
	if err == nil {
		return watermark{revision: max(seen.revision, reached), margin: datastore.LeastMargin}
	}
	return seen
}

// plan completes a transfer, once the source has just answered or the backup has been verified.
func (s step) plan(ctx context.Context, target catalog.Store, transfer plane.Transfer, seen watermark) Facts {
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
	floor, err := reachableFloor(ctx, s.Spec, target, seen.revision+seen.margin)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	transfer.Floor = floor
	transfer.ID = rand.Text()
	transfer.To = target.Name
	return Facts{Plan: transfer}
}

// reachableFloor is that revision, if the target can be raised to it. Otherwise it is zero if the user has accepted a lower one, and else a stall.
func reachableFloor(ctx context.Context, spec *plane.Plane, target catalog.Store, revision int64) (int64, error) {
	ceiling, err := target.Ceiling(ctx)
	switch {
	case err != nil:
		return 0, err
	case revision <= ceiling:
		return revision, nil
	case spec.AcceptLowerRevision == target.Name:
		return 0, nil
	default:
		return 0, revisionTooLow(target)
	}
}

func revisionTooLow(target catalog.Store) plane.Verdict {
	remedy := "Have its owner restore it from a snapshot of itself, with etcdutl's --bump-revision and --mark-compacted."
	if target.Spec.Managed != nil {
		remedy = "Have its owner give it a new value for the annotation " + hangarv1.RaiseRevisionAnnotation + ", which restarts its tenants."
	}
	return plane.Stall(v1alpha2.ReasonRevisionTooLow, "The revision of DataStore %s is too far behind this cluster's to be raised by writes, so watchers would go stale in silence. %s "+
		"Or set this control plane's annotation %s to %[1]s, and afterwards restart every kubelet and pod of the cluster.", target.Name, remedy, v1alpha2.AcceptLowerRevisionAnnotation)
}

// targetStore is the store that the spec asks for, if the control plane may use it together with its overrides.
func (s step) targetStore(ctx context.Context) (catalog.Store, error) {
	return s.openTarget(ctx, s.Spec.Identity, s.request().Store, s.placement())
}

func (r *Reconciler) openTarget(ctx context.Context, id plane.Identity, name string, placement plane.Placement) (catalog.Store, error) {
	target, err := r.Stores.ReadyFor(ctx, id, name, false)
	if err != nil {
		return catalog.Store{}, err
	}
	_, err = r.Stores.Overrides(ctx, id, target, placement)
	return target, err
}
