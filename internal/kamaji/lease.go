package kamaji

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/internal/kube"
)

// ProviderLease is the leader lease of Kamaji's own Cluster API provider.
// Only the one in that provider's namespace counts, or anyone who may make a Lease could stop every control plane.
const ProviderLease = "kamaji.controlplane.cluster.x-k8s.io"

// ProviderLeads says whether that provider holds the lease, and its time has not run out.
func ProviderLeads(ctx context.Context, h kube.Host, key types.NamespacedName, now time.Time) (bool, error) {
	lease, err := kube.GetCached[coordinationv1.Lease](ctx, h, key)
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return false, err
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return now.Before(lease.Spec.RenewTime.Add(duration)), nil
}
