package builtin

import (
	"context"
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/storage"
)

// ConfirmRestore corrects what the data says of spec.restore. The placement's word that it is done holds only if the store agrees, since either may have gone back in time.
func (e *Engine) ConfirmRestore(ctx context.Context, scope Scope, keys Keys, data storage.Result, claim Claim) storage.Result {
	if !data.Restore.IsDone() {
		return data
	}
	restores, err := e.askForRestores(ctx, scope, keys, *data.Placement, claim)
	if err != nil {
		data.Restore = plane.VerdictOf(err)
		return data
	}
	if restores.EndWith(data.Restored) {
		return data
	}
	data.Restore = plane.Stall(v1alpha2.ReasonRestoredBefore, "The backup in spec.restore was restored, and the data has since been replaced, or has gone back to an earlier time. "+storage.HowToRestoreAgain)
	// If a later restore has followed, the placement's undo is not that of the last one.
	if slices.Contains(restores, data.Restored) {
		data.SafetyBackup = ""
	}
	return data
}

// askForRestores lists the backups that the store has given this tenant. Its error is the verdict on spec.restore.
func (e *Engine) askForRestores(ctx context.Context, scope Scope, keys Keys, placement plane.Placement, claim Claim) (datastore.Restores, error) {
	if claim.Verdict.Reason == v1alpha2.ReasonDataMissing {
		return nil, plane.Stall(v1alpha2.ReasonDataMissing, "The backup in spec.restore was restored, and DataStore %s no longer holds that data. %s", placement.Store, storage.HowToRestoreAgain)
	}
	store, err := e.Stores.Ready(ctx, placement.Store)
	if !claim.IsGranted || err != nil { // DataStoreReady has the cause
		return nil, plane.Skip(v1alpha2.ReasonEarlierStage, "The backup in spec.restore was restored. Whether the data is still from it is known once DataStoreReady is true.")
	}
	placed := keys.Keys
	placed.Placement = placement
	return store.Restores(ctx, placed.Tenant(scope.Spec.Identity))
}
