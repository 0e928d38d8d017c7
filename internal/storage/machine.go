package storage

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The phases of a transfer are those of status.storage.transfer:
//
//	migration:  Pending   -> Preparing -> Following -> Stopping ->               Copying -> Settled
//	restore:    Verifying -> Preparing ->              Stopping -> Rechecking -> Copying -> Settled
//
// Following is for a migration between etcds. If its copy can no longer be brought up to date, Copying goes back to it, once.
// A migration that fails goes to Failed, and the source serves on. So does a restore that cannot save the present data.
// Any other restore that fails is tried again in its phase. Rechecking is for one that has data to save, or to erase.
// If one into the store in use is withdrawn while Copying, it goes to Interrupted.

// Settled is the phase in which no transfer is asked for. Leftovers may remain to be erased.
const Settled v1alpha2.TransferPhase = ""

const outdatedTwice = "Twice, the copy could not be brought up to date. The source was compacted, the target went back in time, or the manager was stopped."

// mostRestored bounds the URLs that are remembered, at about 30 bytes each.
const mostRestored = 1000

// PhaseOf names the state that a placement is in.
func PhaseOf(p plane.Placement, r Request, arePodsGone bool) v1alpha2.TransferPhase {
	if p.IsTransferring() {
		switch {
		case !p.Transfer.Stopping && p.Transfer.IsPrepared:
			return v1alpha2.TransferFollowing
		case !p.Transfer.Stopping:
			return v1alpha2.TransferPreparing
		case !arePodsGone:
			return v1alpha2.TransferStopping
		case !p.Transfer.SaveAt.IsZero(), isInPlace(p) && !p.Damaged:
			return v1alpha2.TransferRechecking
		default:
			return v1alpha2.TransferCopying
		}
	}
	hasFailed := p.Failed.Asked == r.attemptKey(p)
	switch {
	case r.pendingRestore(p) != "" && hasFailed:
		return v1alpha2.TransferFailed
	case r.pendingRestore(p) != "":
		return v1alpha2.TransferVerifying
	case p.Damaged:
		return v1alpha2.TransferInterrupted
	case p.Store == r.Store:
		return Settled
	case hasFailed:
		return v1alpha2.TransferFailed
	default:
		return v1alpha2.TransferPending
	}
}

// isInPlace says whether the transfer replaces the data in the store in use. Only a restore does.
func isInPlace(p plane.Placement) bool { return p.Transfer.To == p.Store }

// Facts are what the work of one phase has found.
type Facts struct {
	ArePodsGone bool
	// Verdict says what the phase waits for, or why it has failed.
	Verdict plane.Verdict

	// HasSucceeded and HasFailed are set once the work of a transfer's phase has ended, and will not be tried again.
	HasSucceeded, HasFailed bool
	// SafetyBackup is the Backup that Rechecking has taken, if there was anything to save.
	SafetyBackup string
	// Followed is the revision that Following has come to. IsCopyOutdated is true if Copying cannot go on from there.
	Followed       int64
	IsCopyOutdated bool
	// Keys and TotalKeys are the progress of Following or Copying.
	Keys, TotalKeys int64

	// IsUnused is true if the place in use has never been claimed, so that there is nothing to take along.
	IsUnused bool
	// WasRestored is true if the store knows that the pending backup has been restored, so the placement is older than the data.
	WasRestored bool
	// IsLastFile is true if the pending backup is the file that the data has come from, under another name.
	IsLastFile bool
	// Erased are leftovers that have just gone.
	Erased []plane.Leftover
	// Plan is the transfer to begin. Its ID is empty if there is none yet.
	Plan plane.Transfer
}

// Next gives the placement that follows. If that is the same one, the phase goes on waiting.
func Next(p plane.Placement, r Request, f Facts) plane.Placement {
	if r.withdraws(p) {
		return abandoned(p, plane.Failure{})
	}
	if p.IsTransferring() {
		return nextInTransfer(p, r, f)
	}
	return nextAtRest(p, r, f)
}

func nextInTransfer(p plane.Placement, r Request, f Facts) plane.Placement {
	phase := PhaseOf(p, r, f.ArePodsGone)
	isMigration := p.Transfer.Restore == ""
	switch {
	case f.HasFailed && (isMigration || f.Verdict.Reason == v1alpha2.ReasonSafetyBackupFailed):
		return abandoned(p, plane.Failure{Asked: r.attemptKey(p), Message: plane.Shorten(f.Verdict.Message, 1000)})
	case f.HasFailed && phase == v1alpha2.TransferRechecking:
		// The backup has gone, has changed or no longer fits, and the data is intact. So the cluster serves again while it is verified anew.
		return abandoned(p, plane.Failure{})
	case !f.HasSucceeded:
	case phase == v1alpha2.TransferPreparing && p.Transfer.IsLive:
		p.Transfer.IsPrepared = true
	case phase == v1alpha2.TransferPreparing:
		p.Transfer.Stopping = true
	case phase == v1alpha2.TransferFollowing:
		p.Transfer.Followed = f.Followed
		p.Transfer.Stopping = true
	case phase == v1alpha2.TransferCopying && f.IsCopyOutdated && p.Transfer.IsSecondCopy: // each try stops the API
		return abandoned(p, plane.Failure{Asked: r.attemptKey(p), Message: outdatedTwice})
	case phase == v1alpha2.TransferCopying && f.IsCopyOutdated:
		p.Transfer.IsSecondCopy = true
		p.Transfer.Followed = 0
		p.Transfer.Stopping = false
	case phase == v1alpha2.TransferRechecking:
		p.Damaged = isInPlace(p)
		p.SafetyBackup = f.SafetyBackup
		p.Transfer.SaveAt = metav1.Time{}
	case phase == v1alpha2.TransferCopying:
		return switched(p)
	}
	return p
}

// switched is the placement once the copy is whole. Until that is written, a failure brings the source back. After it, nothing does.
func switched(p plane.Placement) plane.Placement {
	if !isInPlace(p) {
		p.Leftovers = append(slices.Clone(p.Leftovers), plane.Leftover{Store: p.Store, Purpose: datastore.ForData})
	}
	if p.Transfer.Restore != "" {
		p = withRestored(p, p.Transfer.Restore)
		p.LastRestore = p.Transfer.File
	}
	p.Store = p.Transfer.To
	p.Transfer = plane.Transfer{}
	p.Damaged = false
	return p
}

// abandoned is the placement without its transfer. What that has filled becomes a leftover.
func abandoned(p plane.Placement, why plane.Failure) plane.Placement {
	if !isInPlace(p) {
		p.Leftovers = append(slices.Clone(p.Leftovers), plane.Leftover{Store: p.Transfer.To, Purpose: p.Transfer.ID})
	}
	p.Transfer = plane.Transfer{}
	p.Failed = why
	return p
}

func withRestored(p plane.Placement, digest string) plane.Placement {
	newest := p.Restored[max(0, len(p.Restored)-mostRestored):]
	p.Restored = append(slices.Clone(newest), digest)
	return p
}

func nextAtRest(p plane.Placement, r Request, f Facts) plane.Placement {
	if len(f.Erased) > 0 {
		p.Leftovers = slices.DeleteFunc(slices.Clone(p.Leftovers), func(left plane.Leftover) bool { return slices.Contains(f.Erased, left) })
	}
	switch {
	case f.IsUnused:
		p.Store = r.Store
		p.Schema = cmp.Or(r.Schema, p.Schema)
		p.User = cmp.Or(r.User, p.User)
	case !maps.Equal(p.Overrides, r.Overrides) && len(r.checkOverrides(p)) == 0:
		return withOverrides(p, r.Overrides)
	case f.WasRestored:
		// These two are of an earlier restore, and that one's undo would go back too far.
		p.LastRestore = plane.RestoredFile{}
		p.SafetyBackup = ""
		return withRestored(p, r.Restore)
	case f.IsLastFile:
		return withRestored(p, r.Restore)
	case f.Plan.ID != "":
		p.Transfer = f.Plan
		p.Failed = plane.Failure{}
		// One that follows an interrupted restore saves nothing, and what that one saved is still the way back.
		if f.Plan.Restore != "" && f.Plan.SaveAt.IsZero() && !p.Damaged {
			p.SafetyBackup = ""
		}
	case PhaseOf(p, r, f.ArePodsGone) == Settled:
		p.Failed = plane.Failure{}
	}
	return p
}

// withOverrides makes leftovers of the overrides' stores that are no longer named.
func withOverrides(p plane.Placement, overrides map[string]string) plane.Placement {
	leftovers := slices.Clone(p.Leftovers)
	for _, store := range slices.Sorted(maps.Values(p.Overrides)) {
		leftovers = append(leftovers, plane.Leftover{Store: store, Purpose: datastore.ForOverride})
	}
	named := slices.Collect(maps.Values(overrides))
	p.Leftovers = slices.DeleteFunc(slices.Compact(leftovers), func(left plane.Leftover) bool {
		return left.Purpose == datastore.ForOverride && slices.Contains(named, left.Store)
	})
	p.Overrides = overrides
	return p
}
