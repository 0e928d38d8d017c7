package plane

import (
	"strings"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A RotationStage is one step of replacing a cluster's CA. Each is safe only once the one before it has reached everyone.
type RotationStage string

// The stages, in order.
const (
	// TrustingBoth adds the new CA to everything that verifies.
	TrustingBoth RotationStage = "TrustingBoth"
	// ReplacingWorkers signs kubelets with the new CA. kubeadm writes a worker's CA once, so workers must be replaced.
	ReplacingWorkers RotationStage = "ReplacingWorkers"
	// Reissuing moves the control plane's own certificates to the new CA.
	Reissuing RotationStage = "Reissuing"
	// DroppingOld stops trusting the old CA.
	DroppingOld RotationStage = "DroppingOld"
)

// A Rotation is the state of the latest replacement of the CA.
type Rotation struct {
	// Value is that of the annotation which asked for it.
	Value string `json:"value,omitempty"`
	// Stage is empty once it is over.
	Stage RotationStage `json:"stage,omitempty"`
	// Next is the pin of the new CA, from the end of the first stage.
	Next string `json:"next,omitempty"`
	// Signing is when every pod had begun to sign with the new CA.
	Signing time.Time `json:"signing,omitzero"`
}

// Asked takes up a new value of the annotation, unless a rotation is under way. A CA that has not served is new already.
func (r Rotation) Asked(value string, served bool) Rotation {
	// A later stage without a new CA has replaced nothing, and could never end. Stored records may hold one.
	if r.Stage != TrustingBoth && r.Next == "" {
		r = Rotation{Value: r.Value}
	}
	switch {
	case value == "" || value == r.Value || r.Stage != "":
		return r
	case !served:
		return Rotation{Value: value}
	default:
		return Rotation{Value: value, Stage: TrustingBoth}
	}
}

// RotationFacts are what a rotation waits for.
type RotationFacts struct {
	// IsRolledOut is true once every pod, and the tenant's own objects, have the present stage.
	IsRolledOut bool
	// Next is the pin of the new CA.
	Next string
	// OldMachines were made before Signing.
	OldMachines []string
	// Tunnel is why the API server cannot reach a kubelet, if it cannot.
	Tunnel error
}

// Advance gives the next state, and says what is awaited. The verdict is Done when no rotation is under way.
func (r Rotation) Advance(facts RotationFacts, now time.Time) (Rotation, Verdict) {
	reason := v1alpha2.Reason(r.Stage)
	switch {
	case r.Stage == "":
		return r, Succeed(v1alpha2.ReasonNotRotating, "")
	case !facts.IsRolledOut:
		return r, Wait(reason, "Waiting for every pod of the control plane to have this stage.")
	case r.Stage == TrustingBoth && facts.Next == "":
		return r, Wait(reason, "Waiting for the new CA to be made.")
	case r.Stage == TrustingBoth:
		r.Stage, r.Next = ReplacingWorkers, facts.Next
	case r.Stage == ReplacingWorkers && r.Signing.IsZero():
		r.Signing = now.UTC().Round(0)
	case r.Stage == ReplacingWorkers && len(facts.OldMachines) > 0:
		return r, Retry(reason, "Replace the workers, since they trust only the old CA. These Machines are left: %s.", strings.Join(facts.OldMachines, ", "))
	case facts.Tunnel != nil:
		return r, Retry(reason, "Waiting for the API server to reach a kubelet again. %v", facts.Tunnel)
	case r.Stage == ReplacingWorkers:
		r.Stage = Reissuing
	case r.Stage == Reissuing:
		r.Stage = DroppingOld
	default:
		return Rotation{Value: r.Value}.Advance(facts, now)
	}
	return r, Wait(v1alpha2.Reason(r.Stage), "This stage is starting.")
}
