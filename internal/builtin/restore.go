package builtin

import (
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/storage"
)

// ConfirmRestore gives the verdict on spec.restore. The placement's word that it is done holds only if the store agrees, since either may have gone back in time.
func (e *Engine) ConfirmRestore(ctx context.Context, scope Scope, keys Keys, data storage.Result, claim Claim) plane.Verdict {
	if !data.Restore.IsDone() {
		return data.Restore
	}
	if claim.Verdict.Reason == v1alpha2.ReasonDataMissing {
		return plane.Stall(v1alpha2.ReasonDataMissing, "The backup in spec.restore was restored, and DataStore %s no longer holds that data. %s", data.Placement.Store, storage.HowToRestoreAgain)
	}
	store, err := e.Stores.Ready(ctx, data.Placement.Store)
	if !claim.IsGranted || err != nil { // DataStoreReady has the cause
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The backup in spec.restore was restored. Whether the data is still from it is known once DataStoreReady is true.")
	}
	placed := keys.Keys
	placed.Placement = *data.Placement
	restores, err := store.Restores(ctx, placed.Tenant(scope.Spec.Identity))
	if err != nil {
		return plane.VerdictOf(err)
	}
	if !restores.EndWith(data.Restored) {
		return plane.Stall(v1alpha2.ReasonRestoredBefore, "The backup in spec.restore was restored, and the data has since been replaced, or has gone back to an earlier time. "+storage.HowToRestoreAgain)
	}
	return data.Restore
}
