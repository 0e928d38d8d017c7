// Package conversion brings a cluster that Kamaji runs over to the built-in engine. It is a transfer whose source is Kamaji's store.
//
// Its state is in the record, so that one write both ends the copy and changes the engine. Next, in machine.go, is the pure transition.
// Check finds what stands in the way, for the manager and for kubectl hangar convert alike. The Reconciler does each stage's I/O.
//
//	(checks) -> Preparing -> Copying -> Switching -> (built in)
//
// Before Switching, a failure or a withdrawal goes back to the start: Kamaji serves again, and the copy is erased.
// A cluster whose TenantControlPlane is lost goes from the checks straight to Switching, and is then restored from a backup.
// The status has finer phases than these stages: see phaseOf.
package conversion

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Request is what the control plane asks for.
type Request struct {
	// IsAsked is true if spec.engine is Builtin.
	IsAsked bool
	// Store is the target, and Place a digest of all that says where the data goes. Both are empty if the spec does not tell.
	Store, Place string
	// IsBySelector is true if a selector has picked the store.
	IsBySelector bool
	// Retry is the value of the retry annotation.
	Retry string
}

// placeOf is the digest in Request.Place.
func placeOf(spec *plane.Plane) string {
	wanted := spec.WantedPlacement("")
	return kube.Digest([]byte(wanted.Store), []byte(wanted.Schema), []byte(wanted.User), fmt.Append(nil, wanted.Overrides))
}

// attempt changes with whatever makes a conversion that has failed worth another try.
func attempt(place, retry string) string { return kube.Digest([]byte(place), []byte(retry)) }

// withdraws says whether a stage is under way that the control plane no longer asks for.
func (r Request) withdraws(state plane.ConversionRecord) bool {
	asksOtherPlace := r.Place != "" && r.Place != state.Place
	return state.Stage != "" && (!r.IsAsked || asksOtherPlace)
}

// hasFailed says whether this very request has been tried, and given up.
func (r Request) hasFailed(state plane.ConversionRecord) bool {
	return r.IsAsked && state.Failed.Asked == attempt(r.Place, r.Retry)
}

// Facts are what the work of one pass has found.
type Facts struct {
	// Verdict says what is waited for, or what has failed.
	Verdict plane.Verdict
	// HasSucceeded is true once the checks, or the stage's work, have ended well. HasFailed is true if a stage's work is given up.
	HasSucceeded, HasFailed bool
	// ObstructedAt is the time of this pass, if a failure that may pass has kept it from the stage's work.
	ObstructedAt time.Time
	// IsCopyErased is true if no store has anything of an earlier attempt.
	IsCopyErased bool
	// StoreFieldsAgree is true if the spec's fields about stores say what the TenantControlPlane has.
	StoreFieldsAgree bool
	// Inheritance is set once the built-in engine can take over.
	Inheritance *Inheritance

	Findings Findings
	// Keys and TotalKeys are the progress of the copy.
	Keys, TotalKeys int64
}

// patience is how long the API stays down for a failure that may pass.
const patience = 2 * time.Minute

// endsAttempt says whether the stage's work is given up.
func (f Facts) endsAttempt(state plane.ConversionRecord) bool {
	isObstructed := !state.ObstructedSince.IsZero() && !f.ObstructedAt.IsZero()
	return f.HasFailed || (isObstructed && f.ObstructedAt.Sub(state.ObstructedSince) > patience)
}

// An Inheritance is what the built-in engine has to go on with.
type Inheritance struct {
	At time.Time
	// Version is that of Kubernetes which has run on the data.
	Version    string
	Network    plane.Network
	Encryption plane.Encryption
	// Issuers, Issuer and Hosts are as in the record.
	Issuers []string
	Issuer  string
	Hosts   []string
}

// Next gives the record that follows, for a control plane that Kamaji runs.
func Next(record plane.Record, r Request, f Facts) plane.Record {
	state := &record.Conversion
	state.HoldsStoreFields = r.IsAsked || (state.HoldsStoreFields && !f.StoreFieldsAgree)
	switch {
	case r.withdraws(*state):
		state.Stage, state.Place = "", ""
	case f.Inheritance != nil:
		return switched(record, r, *f.Inheritance)
	case state.Stage == "":
		return nextAtRest(record, r, f)
	case f.endsAttempt(*state):
		state.Failed = plane.Failure{Asked: attempt(state.Place, r.Retry), Message: plane.Shorten(f.Verdict.Message, 1000)}
		state.Stage, state.Place = "", ""
	case f.HasSucceeded:
		state.Stage = plane.CopyingData
	}
	if state.Stage == plane.CopyingData && !f.ObstructedAt.IsZero() {
		state.ObstructedSince = cmp.Or(state.ObstructedSince, f.ObstructedAt.UTC().Truncate(time.Second))
	} else {
		state.ObstructedSince = time.Time{}
	}
	return record
}

func nextAtRest(record plane.Record, r Request, f Facts) plane.Record {
	if f.IsCopyErased {
		record.Stores = nil
	}
	if !r.IsAsked {
		record.Chosen = ""
		record.Conversion.Failed = plane.Failure{}
	}
	mayBegin := r.IsAsked && len(record.Stores) == 0 && !r.hasFailed(record.Conversion)
	if mayBegin && f.HasSucceeded {
		record = withTarget(record, r) // a deletion finds a claim only in a recorded store
		record.Conversion = plane.ConversionRecord{Stage: plane.PreparingTarget, Place: r.Place, HoldsStoreFields: true}
	}
	return record
}

func withTarget(record plane.Record, r Request) plane.Record {
	record.Stores = []string{r.Store}
	if r.IsBySelector {
		record.Chosen = r.Store
	}
	return record
}

// switched is the record of a built-in control plane. Until that is written, Kamaji can serve again. After it, nothing brings Kamaji back.
func switched(record plane.Record, r Request, from Inheritance) plane.Record {
	record = withTarget(record, r)
	record.Engine = v1alpha2.EngineBuiltin
	record.Tenant = ""
	record.Ran = from.Version
	record.Network = from.Network
	record.Encryption = from.Encryption
	record.Issuers = from.Issuers
	record.Conversion = plane.ConversionRecord{Stage: plane.SwitchingEngine, SwitchedAt: from.At.UTC().Truncate(time.Second), Hosts: from.Hosts, Issuer: from.Issuer}
	return record
}

// phaseOf names the state for status.storage.transfer.
func phaseOf(state plane.ConversionRecord, r Request, f Facts) v1alpha2.TransferPhase {
	switch {
	case state.Stage == plane.PreparingTarget:
		return v1alpha2.TransferPreparing
	case state.Stage == plane.CopyingData && f.TotalKeys == 0:
		return v1alpha2.TransferStopping
	case state.Stage == plane.CopyingData:
		return v1alpha2.TransferCopying
	case state.Stage == plane.SwitchingEngine:
		return v1alpha2.TransferSwitching
	case r.hasFailed(state):
		return v1alpha2.TransferFailed
	default:
		return v1alpha2.TransferPending
	}
}
