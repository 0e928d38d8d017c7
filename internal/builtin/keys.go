package builtin

import (
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Keys is the result of OpenKeys.
type Keys struct {
	Verdict plane.Verdict
	// Import is why the keys of the backup in spec.restore are not there yet. It is Unknown otherwise.
	Import plane.Verdict
	// Keys are empty unless the verdict is Done.
	keyring.Keys
}

// Pins identify the keys, for the record.
func (k Keys) Pins() *lifecycle.KeyPins {
	pins := &lifecycle.KeyPins{CA: k.CA.Pin(), Storage: k.StorageID}
	if k.Talos != nil {
		pins.Talos = k.Talos.Record()
	}
	return pins
}

// RolledOut is what the record needs to know of keys that every pod has, with that spec.
func (k Keys) RolledOut(spec *plane.Plane) *lifecycle.RolledOut {
	rolledOut := &lifecycle.RolledOut{Spec: spec, Unfinished: k.Unfinished}
	if k.HasRotatedTokenKey() {
		rolledOut.TokenKey = k.TokenKeyID()
	}
	return rolledOut
}

// OpenKeys reads the keys that are made once. A new control plane gets those of its backup, or new ones.
// They do not wait for the endpoint, so they are ready when it comes.
func (e *Engine) OpenKeys(ctx context.Context, scope Scope, record plane.Record) Keys {
	if scope.Choice.IsUnmet() {
		return Keys{Verdict: plane.Skip(v1alpha2.ReasonEarlierStage, "The keys say where the data is, so they wait for a DataStore.")}
	}
	if err := e.importKeys(ctx, scope, record); err != nil {
		return Keys{Verdict: plane.VerdictOf(err), Import: plane.VerdictOf(err)}
	}
	keys, err := e.Keyring.Open(ctx, scope.Spec, record, scope.Now)
	if err != nil {
		return Keys{Verdict: plane.VerdictOf(err)}
	}
	// From its first serving on, the record pins the network.
	if problems := lifecycle.CheckNetwork(scope.Spec.Network, keys.RetainedNetwork); len(problems) > 0 && !record.Served {
		return Keys{Verdict: plane.InvalidSpec(problems)}
	}
	return Keys{Verdict: plane.Succeed(v1alpha2.ReasonIssued, ""), Keys: keys}
}

func (e *Engine) importKeys(ctx context.Context, scope Scope, record plane.Record) error {
	in := storage.Inputs{Spec: scope.Spec, Record: record, IsRestoreWithdrawn: scope.IsRestoreWithdrawn}
	in.PodsEncryptionKeys = func(ctx context.Context) ([][]byte, error) {
		pods := scope.Targets.Pods
		file, err := readEntry(ctx, pods, workload.Entry{Source: workload.Source{Secret: pods.ID.FilesSecret()}, Key: workload.HangarsEncryptionEntry})
		return workload.EncryptionKeysIn(file), err
	}
	return e.Storage.ImportKeys(ctx, in)
}

// RetainKeys keeps or removes the copies of the keys, as spec.deletionPolicy asks. It needs no other step to have succeeded in order to make them.
// Only a control plane that has its claim replaces them, and only one that has also served removes them: any other may have borrowed the keys.
func (e *Engine) RetainKeys(ctx context.Context, id plane.Identity, record plane.Record, hasClaim bool) plane.Verdict {
	switch {
	case id.Retain && (hasClaim || record.Served):
		return plane.VerdictOf(e.Keyring.KeepCopies(ctx, id, record, hasClaim))
	case !id.Retain && hasClaim && record.Served:
		return plane.VerdictOf(e.Keyring.RemoveCopies(ctx, id, record))
	default:
		return plane.Verdict{}
	}
}
