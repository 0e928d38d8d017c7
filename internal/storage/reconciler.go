package storage

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/task"
)

// A Reconciler does the I/O of each phase, and saves each transition.
type Reconciler struct {
	Keyring keyring.Keyring
	Stores  *catalog.Catalog
	// Tasks runs the work that outlasts a pass.
	Tasks *task.Runner[Outcome]
	Now   func() time.Time
}

// An Outcome is the result of a task. Most have none.
type Outcome struct {
	// Verified is that of Verifying.
	Verified VerifiedBackup
	// SafetyBackup is the name of the Backup that Rechecking has taken.
	SafetyBackup string
	// Followed and IsCopyOutdated are as in Facts.
	Followed       int64
	IsCopyOutdated bool
}

// Inputs are what one pass knows of a control plane.
type Inputs struct {
	Spec   *plane.Plane
	Record plane.Record
	// IsRestoreWithdrawn is as in Request.
	IsRestoreWithdrawn bool
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
	// ReadsHangarsKeys fails if the pods have an encryption file of the user's that could not read Secrets under Hangar's keys.
	ReadsHangarsKeys func(context.Context) error
	// PodsEncryptionKeys gives those in the pods' own Secret, which may outlive the keys' Secret. Only ImportKeys needs it.
	PodsEncryptionKeys func(context.Context) ([][]byte, error)
}

// requestFor is what is asked of the data that has those keys.
func (in Inputs) requestFor(keys keyring.Keys) Request {
	p := keys.Placement
	return Request{
		Store:              in.Spec.DataStore,
		IsStoreImplied:     in.Spec.Spec.DataStoreName == "" && !in.Spec.IsMovedByDrain,
		Schema:             in.Spec.Spec.DataStoreSchema,
		User:               in.Spec.Spec.DataStoreUsername,
		Overrides:          in.Spec.WantedPlacement("").Overrides,
		Restore:            digestIn(p, in.Spec.Restore),
		SkipsSafetyBackup:  in.Spec.Restore != nil && in.Spec.Restore.SkipSafetyBackup,
		IsRestoreWithdrawn: in.IsRestoreWithdrawn,
		Retry:              in.Spec.Retry,
		HasServed:          in.Record.Served || keys.WereRetained,
	}.withoutWithdrawn(p).staying(p)
}

func (in Inputs) arePodsGone() bool { return in.Pods != nil && in.Pods.AreGone() }

// A Result is how the data stands after one pass.
type Result struct {
	status.Storage
	// Placement is nil if it could not be read.
	Placement *plane.Placement
	// HasData is true if an empty place would be a loss. IsLeaving is true if another store is asked for.
	HasData, IsLeaving bool
	// Hold keeps the pods down and the place unclaimed, and says why. Its state is Unknown if nothing does.
	Hold plane.Verdict
	// Restored is the digest of the backup in spec.restore, once that has been restored.
	Restored string
}

// A step is the work on one placement. It is a value, so a task may keep it after the pass has ended.
type step struct {
	*Reconciler
	Inputs
	keys keyring.Keys
}

func (s step) placement() plane.Placement { return s.keys.Placement }
func (s step) request() Request           { return s.requestFor(s.keys) }
func (s step) tenant() datastore.Tenant   { return s.keys.Tenant(s.Spec.Identity) }

// Reconcile makes every transition that can be made now. The keys may come from a cache.
func (r *Reconciler) Reconcile(ctx context.Context, in Inputs, cached keyring.Keys) Result {
	key := in.Spec.Self()
	if request := in.requestFor(cached); request.isMet(cached.Placement) && !r.Tasks.Has(key) {
		return resultOf(cached.Placement, request, Facts{})
	}
	keys, err := r.Keyring.ReadLive(ctx, in.Spec.Identity)
	if err != nil {
		return Result{Storage: status.Storage{Verdict: plane.VerdictOf(err)}}
	}
	for {
		current := keys.Placement
		request := in.requestFor(keys.Keys)
		facts := step{Reconciler: r, Inputs: in, keys: keys.Keys}.work(ctx)
		facts.ArePodsGone = in.arePodsGone()
		next := Next(current, request, facts)
		if equality.Semantic.DeepEqual(next, current) {
			return resultOf(current, request, facts)
		}
		// The task of a transfer that is given up must have ended before the pods come back.
		isAbandoned := current.IsTransferring() && !next.IsTransferring() && !facts.HasSucceeded
		if isAbandoned {
			r.Tasks.Stop(key)
		}
		keys, err = r.Keyring.SavePlacement(ctx, keys, next)
		if err != nil {
			facts.Verdict = plane.VerdictOf(err)
			return resultOf(current, request, facts)
		}
		log.FromContext(ctx).Info("The placement of the data has changed", "dataStore", next.Store, "wantedDataStore", request.Store,
			"formerPhase", PhaseOf(current, request, facts.ArePodsGone), "phase", PhaseOf(next, request, facts.ArePodsGone), "leftovers", len(next.Leftovers))
	}
}

// work does the I/O of the phase that the placement is in.
func (s step) work(ctx context.Context) Facts {
	request, placement := s.request(), s.placement()
	if request.withdraws(placement) {
		return Facts{}
	}
	switch phase := PhaseOf(placement, request, s.arePodsGone()); phase {
	case v1alpha2.TransferPreparing:
		return s.prepare(ctx)
	case v1alpha2.TransferFollowing:
		return s.follow()
	case v1alpha2.TransferStopping:
		return s.awaitPods()
	case v1alpha2.TransferRechecking:
		return s.recheck(ctx)
	case v1alpha2.TransferCopying:
		if placement.Transfer.IsLive {
			return s.finishLiveCopy()
		}
		return s.copy(ctx)
	default:
		return s.workAtRest(ctx, phase)
	}
}

func resultOf(p plane.Placement, r Request, f Facts) Result {
	result := Result{Placement: &p, HasData: r.hasData(p), IsLeaving: p.Store != r.Store}
	result.Verdict = f.Verdict
	result.DataStoreName = p.Store
	if r.needsPodsDown(p) {
		result.Hold = cmp.Or(f.Verdict, plane.Retry(v1alpha2.ReasonRestoring, "The data is not ready to be served."))
	}
	if slices.Contains(p.Restored, r.Restore) {
		result.Restored = r.Restore
		result.Restore = restoredVerdict(p, r)
	}
	result.SafetyBackup = p.SafetyBackup
	phase := PhaseOf(p, r, f.ArePodsGone)
	if phase == Settled {
		return result
	}
	result.Transfer = &v1alpha2.TransferStatus{Kind: v1alpha2.TransferMigration, Phase: phase, DataStoreName: r.Store, Keys: f.Keys, TotalKeys: f.TotalKeys}
	if r.pendingRestore(p) != "" || p.Damaged {
		result.Transfer.Kind = v1alpha2.TransferRestore
	}
	return result
}

// HowToRestoreAgain ends the message about a backup that has been restored, and whose data is no longer there.
const HowToRestoreAgain = "To restore it again, end its name or its URL with #2, or another new number. Otherwise remove spec.restore."

// restoredVerdict is the verdict on a spec.restore that has been acted on.
func restoredVerdict(p plane.Placement, r Request) plane.Verdict {
	if r.IsRestoreWithdrawn {
		return plane.Verdict{}
	}
	if r.isSuperseded(p) {
		return plane.Stall(v1alpha2.ReasonRestoredBefore, "The backup in spec.restore was restored earlier, and another has replaced the data since. "+
			HowToRestoreAgain)
	}
	verdict := plane.Succeed(v1alpha2.ReasonRestored, "The backup %s has been restored, and will not be again.", cmp.Or(p.LastRestore.URL, "in spec.restore"))
	if p.SafetyBackup != "" {
		verdict.Message += " To undo that, set spec.restore.backupName to " + p.SafetyBackup + "."
	}
	return verdict
}
