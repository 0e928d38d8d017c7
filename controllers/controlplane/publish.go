package controlplane

import (
	"context"
	"slices"

	"k8s.io/client-go/util/retry"

	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/plane"
)

// publication is the result of publish.
type publication struct {
	// Allocated is the verdict on the address, and Verdict that on handing it on.
	Allocated, Verdict plane.Verdict
	Exposure           plane.Exposure
	// IsOnCluster is true if the Cluster sends workers to this control plane.
	IsOnCluster bool
}

// publish settles the endpoint, and writes it to the control plane, the Cluster and the InfraCluster, in that order.
// The InfraCluster's releases workers, and waits until the keys that they need are prepared.
func (s *pass) publish(ctx context.Context, spec *plane.Plane, offer plane.Offer, exposed plane.Verdict, isPrepared bool) publication {
	own := infra.Own{Spec: spec.Stated, Offer: offer, Source: spec.Source(), Strategy: spec.Spec.Network.EndpointStrategy, Unprepared: !isPrepared}
	var decision infra.Decision
	var isOnCluster bool
	// Cluster API and the provider are busiest with these objects at just this moment, so a conflict starts it over at once.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		own.Record = s.record
		decision = s.Publisher.Decide(ctx, s.cluster, own)
		if decision.WriteSpec {
			err = s.saveRecordAndEndpoint(ctx, decision.Record)
		} else {
			err = s.saveRecord(ctx, decision.Record)
		}
		if err != nil {
			isOnCluster = false
			return err
		}
		if decision.WriteSpec {
			own.Spec = s.record.Endpoint
		}
		isOnCluster, err = s.Publisher.Write(ctx, decision)
		return err
	})
	own.Record = s.record
	return publication{
		Allocated:   infra.Allocation(own, exposed),
		Verdict:     plane.VerdictOr(err, decision.Verdict),
		Exposure:    plane.NewExposure(s.record.Endpoint, slices.Concat(decision.Hosts, s.record.Conversion.Hosts), offer, spec.Spec.Network.AdvertiseAddress),
		IsOnCluster: isOnCluster,
	}
}
