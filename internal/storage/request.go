// Package storage brings a control plane's data to where its spec wants it, and to what spec.restore names.
//
// It is a state machine over the plane.Placement that is kept with the keys. PhaseOf names the state, the Reconciler
// does that phase's I/O, and Next gives the placement that follows. Both functions are pure, and in machine.go.
package storage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Request is what the spec asks of the data. The Placement has what is in use.
type Request struct {
	Store string
	// IsStoreImplied is true if the spec names no store. That never starts a migration.
	IsStoreImplied bool
	// Schema and User are empty if the spec names none.
	Schema, User string
	// Overrides name another store, by the resource that it keeps.
	Overrides map[string]string
	// Restore is the digest of the backup's URL, and is empty if there is none.
	Restore string
	// IsRestoreWithdrawn is true if only the last good spec names that backup, and the present one does not.
	IsRestoreWithdrawn bool
	// SkipsSafetyBackup is that field of spec.restore.
	SkipsSafetyBackup bool
	// Retry is the value of the retry annotation.
	Retry string
	// HasServed is true once workers may exist, or if the keys were retained from a cluster that had served.
	HasServed bool
}

// RestoreDigest identifies the backup in spec.restore, and is empty if there is none. Of the URL's options, only the endpoint says which file it is.
func RestoreDigest(restore *v1alpha2.Restore) string {
	if restore == nil {
		return ""
	}
	if restore.BackupName != "" {
		return kube.Digest([]byte(restore.BackupName))
	}
	url, _ := bucket.Parse(restore.Source.URL) // a bad one is refused with the spec
	file, _, _ := strings.Cut(restore.Source.URL, "?")
	return kube.Digest([]byte(file), []byte(url.Endpoint()), []byte(fragmentOf(restore)))
}

// digestsOf are the one that RestoreDigest gives, and the one that stands for the same backup in format 1 of a placement, a claim or a record.
func digestsOf(restore *v1alpha2.Restore) []string {
	if restore == nil {
		return nil
	}
	file, _, _ := strings.Cut(restore.Source.URL, "?")
	_, again, _ := strings.Cut(restore.Source.URL[len(file):], "#")
	return []string{RestoreDigest(restore), kube.Digest([]byte(file), []byte(again))}
}

// digestIn is the one under which the placement knows the backup in spec.restore, or will.
func digestIn(p plane.Placement, restore *v1alpha2.Restore) string {
	for _, digest := range digestsOf(restore) {
		if digest == p.Transfer.Restore || slices.Contains(p.Restored, digest) {
			return digest
		}
	}
	return RestoreDigest(restore)
}

// fragmentOf is what follows the # in the Backup's name, or in the source's URL. A new one restores the same file again.
func fragmentOf(restore *v1alpha2.Restore) string {
	_, fragment, _ := strings.Cut(cmp.Or(restore.BackupName, restore.Source.URL), "#")
	return fragment
}

// hasData says whether an empty place would be a loss.
func (r Request) hasData(p plane.Placement) bool {
	return r.HasServed || len(p.Restored) > 0
}

// pendingRestore is the digest of the backup that is yet to be restored, if one is.
// A withdrawn one goes on only if it has begun to replace the data.
func (r Request) pendingRestore(p plane.Placement) string {
	isCalledOff := r.IsRestoreWithdrawn && !p.Damaged
	if isCalledOff || slices.Contains(p.Restored, r.Restore) {
		return ""
	}
	return r.Restore
}

// isSuperseded says whether the backup has been restored, and another since.
func (r Request) isSuperseded(p plane.Placement) bool {
	return slices.Contains(p.Restored, r.Restore) && (p.Damaged || p.Restored[len(p.Restored)-1] != r.Restore)
}

// withoutWithdrawn takes back the change of store that came with a withdrawn restore. Alone, it would start a migration that no one asked for.
func (r Request) withoutWithdrawn(p plane.Placement) Request {
	isCalledOff := r.Restore != "" && r.pendingRestore(p) == "" && !slices.Contains(p.Restored, r.Restore)
	if isCalledOff {
		r.Store = p.Store
	}
	return r
}

// staying keeps data where it is if the spec names no store, so that a line which is dropped from a manifest moves nothing.
func (r Request) staying(p plane.Placement) Request {
	if r.IsStoreImplied && r.hasData(p) {
		r.Store = p.Store
	}
	return r
}

// checkNames refuses another schema or user. A name may be left out of the spec once it is in the placement.
func (r Request) checkNames(p plane.Placement) (problems field.ErrorList) {
	check := func(name, asked, inUse string) {
		if asked != "" && asked != inUse {
			problems = append(problems, field.Invalid(field.NewPath("spec", name), asked, "cannot be changed from "+inUse+", because the cluster's data would stay behind"))
		}
	}
	check("dataStoreSchema", r.Schema, p.Schema)
	check("dataStoreUsername", r.User, p.User)
	return problems
}

// checkOverrides refuses a change of the overrides that would leave data behind.
func (r Request) checkOverrides(p plane.Placement) field.ErrorList {
	asked := plane.Placement{Overrides: r.Overrides}
	if r.hasData(p) && !maps.Equal(asked.LastingOverrides(), p.LastingOverrides()) {
		return field.ErrorList{field.Forbidden(field.NewPath("spec", "dataStoreOverrides"), "can be changed only for events, because other objects would stay behind")}
	}
	return nil
}

// namesAnotherPlace says whether the store, the schema or the user is not the one in use.
func (r Request) namesAnotherPlace(p plane.Placement) bool {
	return p.Store != r.Store || len(r.checkNames(p)) > 0
}

// withdraws says whether a transfer is under way that the spec no longer asks for.
func (r Request) withdraws(p plane.Placement) bool {
	if !p.IsTransferring() {
		return false
	}
	waivesSafetyBackup := r.SkipsSafetyBackup && !p.Transfer.SaveAt.IsZero()
	return p.Transfer.To != r.Store || p.Transfer.Restore != r.pendingRestore(p) || len(r.checkNames(p)) > 0 || waivesSafetyBackup
}

// attemptKey changes with whatever makes a failed transfer worth another try.
func (r Request) attemptKey(p plane.Placement) string {
	if restore := r.pendingRestore(p); restore != "" {
		return kube.Digest([]byte(r.Store), []byte(r.Retry), []byte(restore), fmt.Append(nil, r.SkipsSafetyBackup))
	}
	return kube.Digest([]byte(r.Store), []byte(r.Retry))
}

// isMet says whether there is nothing left to do.
func (r Request) isMet(p plane.Placement) bool {
	isTidy := len(p.Leftovers) == 0 && p.Failed == plane.Failure{}
	return PhaseOf(p, r, false) == Settled && isTidy && !r.namesAnotherPlace(p) && maps.Equal(p.Overrides, r.Overrides)
}

// needsPodsDown says whether the pods must not run on the data as it is.
func (r Request) needsPodsDown(p plane.Placement) bool {
	awaitsFirstRestore := r.pendingRestore(p) != "" && !r.hasData(p)
	return p.Transfer.Stopping || p.Damaged || awaitsFirstRestore
}
