package kamaji

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ProviderLease is the leader lease of Kamaji's own Cluster API provider, in whichever namespace that runs.
const ProviderLease = "kamaji.controlplane.cluster.x-k8s.io"

// ProviderLeads returns that provider's lease if it is live, and how much longer it would be without a renewal.
func ProviderLeads(ctx context.Context, reader client.Reader, now time.Time) (*coordinationv1.Lease, time.Duration, error) {
	var leases coordinationv1.LeaseList
	if err := reader.List(ctx, &leases); err != nil {
		return nil, 0, fmt.Errorf("looking for Kamaji's provider: %w", err)
	}
	for _, lease := range leases.Items {
		if lease.Name != ProviderLease || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
			continue
		}
		if left := lease.Spec.RenewTime.Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second).Sub(now); left > 0 {
			return &lease, left, nil
		}
	}
	return nil, 0, nil
}
