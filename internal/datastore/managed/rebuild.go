package managed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A rebuild makes all three volumes anew from one snapshot, at a revision from the clock. etcd has no other way to skip revisions.
// It starts a new store, raises one that has gone back in time, and restores one that is lost:
//
//	a new store:             Filling -> Starting
//	one that is down:        Stopping -> Filling -> Starting
//	one that answers:  Saving -> Stopping -> Filling -> Starting

// A Phase is one state of a rebuild.
type Phase string

// The phases.
const (
	// Saving locks the tenants out, and takes a snapshot of the present data.
	Saving Phase = "Saving"
	// Stopping waits for the members to go.
	Stopping Phase = "Stopping"
	// Filling runs a pod on each volume.
	Filling Phase = "Filling"
	// Starting waits for a quorum, and then has the tenants restart.
	Starting Phase = "Starting"
)

// A Rebuild is one that is under way. The zero value is none.
type Rebuild struct {
	ID    string `json:"id"`
	Phase Phase  `json:"phase"`
	// From is the snapshot that the volumes get. It is empty for a new store.
	From string `json:"from,omitempty"`
	// Saved is the snapshot of the data that is replaced. It is empty if the store could not be asked for one.
	Saved    string `json:"saved,omitempty"`
	Revision int64  `json:"revision"`
}

// KeepsMembersDown says whether no member may run.
func (r Rebuild) KeepsMembersDown() bool { return r.Phase == Stopping || r.Phase == Filling }

// Requests are values of the annotations restore-snapshot and raise-revision.
type Requests struct {
	Restore, Raise string
	// Restored is that of restored-snapshot, which Hangar writes.
	Restored string
}

// Rebuilds are kept with the store's keys.
type Rebuilds struct {
	Current Rebuild `json:"current,omitzero"`
	// Met has a digest of each of the last requests that were acted on. A value that comes back, as by a revert in Git, must not act again.
	Met string `json:"met,omitempty"`
}

// mostMet bounds Met, in bytes.
const mostMet = 8 << 10

// isNew says whether an annotation has a value that has not been acted on.
func (r Rebuilds) isNew(value string) bool {
	return value != "" && !strings.Contains(r.Met, kube.Digest([]byte(value)))
}

// IsRestoring says whether the rebuild that is under way is for that value of restore-snapshot.
func (r Rebuilds) IsRestoring(value string) bool {
	return value != "" && !r.isNew(value) && r.Current.From == snapshotIn(value)
}

// snapshotIn is the name in a value of restore-snapshot, without the number that may follow it.
func snapshotIn(value string) string {
	name, _, _ := strings.Cut(value, "#")
	return name
}

// begun gives the rebuilds with that one under way, for those values of the annotations.
func (r Rebuilds) begun(rebuild Rebuild, values ...string) Rebuilds {
	for _, value := range values {
		if r.isNew(value) {
			r.Met += " " + kube.Digest([]byte(value))
		}
	}
	return Rebuilds{Current: rebuild, Met: r.Met[max(0, len(r.Met)-mostMet):]}
}

func (r Rebuilds) entry() (pki.Files, error) {
	text, err := json.Marshal(r)
	return pki.Files{rebuildsEntry: text}, err
}

func newStore(now time.Time) Rebuild {
	return Rebuild{ID: rand.Text(), Phase: Filling, Revision: datastore.RevisionAt(now)}
}

// RebuildFacts are what decides whether a rebuild begins.
type RebuildFacts struct {
	// ID is for the rebuild that begins.
	ID    string
	Asked Requests
	// IsSpecUsable is as in Applied. Without that, the tenants would be locked out for a rebuild that cannot go on.
	IsSpecUsable bool
	// Answers is true if the store has a quorum. HasGoneBack is then known too.
	Answers, HasGoneBack bool
	// Snapshots are those that the keeper has just named. KeeperAnswers is false if it could not be asked.
	Snapshots     []string
	KeeperAnswers bool
	Now           time.Time
}

// Begin gives the rebuilds with the one that is due, if one is. The verdict says why a request is not acted on.
// A restore takes the place of any rebuild that is under way, so that one which is stuck can be corrected.
func (r Rebuilds) Begin(f RebuildFacts) (Rebuilds, plane.Verdict) {
	wantsRestore := f.IsSpecUsable && r.isNew(f.Asked.Restore) && f.Asked.Restore != f.Asked.Restored
	wantsRaise := f.IsSpecUsable && r.isNew(f.Asked.Raise)
	wanted := snapshotIn(f.Asked.Restore)
	next := Rebuild{ID: f.ID, Phase: Saving, Saved: snapshot.NameBeforeRebuild(f.Now), Revision: datastore.RevisionAt(f.Now)}

	if wantsRestore && slices.Contains(f.Snapshots, wanted) {
		next.From = wanted
		if !f.Answers {
			next.Phase, next.Saved = Stopping, ""
		}
		return r.begun(next, f.Asked.Restore, f.Asked.Raise), plane.Verdict{}
	}
	// One that is asked for can wait for the keeper. One that has gone back must not serve meanwhile.
	mustRaise := f.HasGoneBack || (wantsRaise && f.KeeperAnswers)
	if mustRaise && f.Answers && r.Current.Phase == "" {
		next.Saved = snapshot.NameForRaise(f.Now)
		next.From = next.Saved
		return r.begun(next, f.Asked.Raise), plane.Verdict{}
	}
	isSuperseded := f.Asked.Restore != "" && !r.isNew(f.Asked.Restore) && f.Asked.Restored != "" && f.Asked.Restored != f.Asked.Restore
	switch {
	case isSuperseded && r.Current.Phase == "":
		return r, plane.Stall(v1alpha2.ReasonRestoredBefore, "The annotation %s has had this value before, and another snapshot was restored since, so nothing is restored. "+
			"To restore it again, end it with #2, or another new number. Otherwise remove the annotation.", hangarv1.RestoreSnapshotAnnotation)
	case (wantsRestore || wantsRaise) && !f.KeeperAnswers:
		return r, plane.Retry(v1alpha2.ReasonSnapshotMissing, "The rebuild that was asked for needs the pod that keeps the snapshots. The condition Snapshotted says why that does not answer.")
	case wantsRestore:
		return r, plane.Stall(v1alpha2.ReasonSnapshotMissing, "The annotation %s names none of status.snapshots, so nothing is restored.", hangarv1.RestoreSnapshotAnnotation)
	default:
		return r, plane.Verdict{}
	}
}

// Advanced gives the rebuilds once the work of the present phase is done.
func (r Rebuilds) Advanced() Rebuilds {
	following := map[Phase]Phase{Saving: Stopping, Stopping: Filling, Filling: Starting}
	r.Current.Phase = following[r.Current.Phase]
	if r.Current.Phase == "" {
		r.Current = Rebuild{}
	}
	return r
}

// SaveRebuilds writes them to the keys' Secret, if they have changed.
func (e Etcd) SaveRebuilds(ctx context.Context, h kube.Host, keys Keys, next Rebuilds) error {
	if next == keys.Rebuilds {
		return nil
	}
	entry, err := next.entry()
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("The store's rebuild has come to another phase", "phase", next.Current.Phase, "snapshot", next.Current.From, "saved", next.Current.Saved)
	_, err = e.changeKeys(ctx, h, keys, entry)
	return err
}

// Asked are the requests in the DataStore's annotations.
func (e Etcd) Asked() Requests { return e.asked }
