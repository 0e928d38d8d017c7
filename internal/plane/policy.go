package plane

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// DefaultInterval is the longest pause between two tries of a check, unless the spec sets another.
const DefaultInterval = 5 * time.Second

// Policy is spec.readiness with its defaults.
type Policy struct {
	// MaxAttempts of zero never gives up.
	MaxAttempts     int32
	Interval        time.Duration
	RequireEndpoint bool
	// FollowsEndpoint has Available turn false when an endpoint that has answered stops doing so.
	FollowsEndpoint bool
}

func policyOf(spec v1alpha2.Settings) Policy {
	return Policy{
		MaxAttempts: spec.Readiness.MaxAttempts,
		Interval:    cmp.Or(time.Duration(spec.Readiness.IntervalSeconds)*time.Second, DefaultInterval),
		// An adopted address leads nowhere until someone routes it.
		RequireEndpoint: ptr.Deref(spec.Readiness.RequireEndpoint, spec.Network.EndpointStrategy == v1alpha2.StrategyAdopt),
		FollowsEndpoint: ptr.Deref(spec.Readiness.RequireEndpoint, true),
	}
}
