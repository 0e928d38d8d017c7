package builtin

import (
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
	"github.com/hangar-capi/hangar/internal/status"
)

// CheckQuota asks the stores how the tenant stands. The figures are those of its main store, and the verdict is on the one that refuses most.
func (e *Engine) CheckQuota(ctx context.Context, scope Scope, claim Claim) (result status.Quota) {
	if !claim.IsGranted {
		return result
	}
	for i, store := range claim.stores {
		standing, err := store.Standing(ctx, claim.tenant, store.TenantQuota(), scope.Now)
		if err != nil {
			cause := plane.VerdictOf(err)
			return status.Quota{Verdict: plane.Skip(cause.Reason, "%s", cause.Message)}
		}
		if i == 0 {
			result.Used, result.Allowed = standing.Used, standing.Quota
			result.IsPolled = store.SQL != nil && store.TenantQuota() > 0
		}
		if !result.Verdict.IsUnmet() || standing.Limit.RefusesWrites() {
			result.Verdict = quotaVerdict(store, standing)
			result.RefusesWrites = standing.Limit.RefusesWrites()
		}
	}
	return result
}

func quotaVerdict(store catalog.Store, standing quota.Standing) plane.Verdict {
	allowed := quota.Mebibytes(standing.Quota)
	remedy := "Delete objects, or have the store's owner give it more room."
	if standing.Quota == store.TenantQuota() {
		remedy = "Delete objects, or have the store's owner raise its spec.tenantQuota."
	}
	switch standing.Limit {
	case quota.None:
		return plane.Succeed(v1alpha2.ReasonWithinQuota, "")
	case quota.NoNewObjects:
		return plane.Stall(v1alpha2.ReasonOverQuota, "The cluster uses more than its %s of DataStore %s, counting what it has rewritten or deleted in the last minutes, so it takes no new objects. %s",
			allowed, store.Name, remedy)
	case quota.ReadOnly:
		return plane.Stall(v1alpha2.ReasonWritesRefused, "The cluster has gone on growing past its %s of DataStore %s, which now takes writes only to its Leases, Nodes and Namespaces. "+
			"Stop what writes. The store reopens by itself once that has been compacted, and later each time the objects have grown. %s", allowed, store.Name, remedy)
	default:
		return plane.Stall(v1alpha2.ReasonWritesRefused, "The cluster's Leases, Nodes or Namespaces have gone on growing past its %s of DataStore %s, which now takes none of its writes. "+
			"Stop what writes. The store reopens by itself once that has been compacted, and later each time the objects have grown. %s", allowed, store.Name, remedy)
	}
}
