// Package scale decides how many pods a control plane has. Nothing else does. It does no I/O.
package scale

import (
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Replicas is the number of pods, and why.
type Replicas struct {
	Count int32
	// Why says what keeps the pods down. Its state is Unknown if they are to run.
	Why plane.Verdict
	// IsAsleep is true if they are down because the user wants that. The control plane is then settled, and kept up to date.
	IsAsleep bool
	// IsForcedDown is true if they are down whatever the spec says. Their template then stays as it is, since the data may be in neither store.
	IsForcedDown bool
}

// Decide gives the number of pods. The hold is the storage's or the claim's, and its state is Unknown if there is none.
func Decide(spec *plane.Plane, isHibernating bool, hold plane.Verdict) Replicas {
	switch {
	case hold.State != plane.Unknown:
		return Replicas{Why: hold, IsForcedDown: true}
	case spec.Replicas == 0:
		return Replicas{Why: plane.Wait(v1alpha2.ReasonSleeping, "spec.replicas is 0. The data is kept."), IsAsleep: true}
	case isHibernating:
		return Replicas{Why: plane.Wait(v1alpha2.ReasonSleeping, "The cluster hibernates, and the condition Hibernating says why. The data is kept."), IsAsleep: true}
	default:
		return Replicas{Count: spec.Replicas}
	}
}

// IsAsleep says whether the user wants no pod to run. The storage asks it too, before Decide has its hold.
func IsAsleep(spec *plane.Plane, sleep plane.SleepRecord) bool {
	return Decide(spec, sleep.IsAsleep(), plane.Verdict{}).IsAsleep
}
