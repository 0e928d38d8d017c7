package plane

import (
	"slices"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A RotationStage is one step of replacing a cluster's CA, or its other keys. Each is safe only once the one before it has reached everyone.
type RotationStage string

// The stages.
const (
	// TrustingBoth adds the new keys to everything that verifies or reads.
	TrustingBoth RotationStage = "TrustingBoth"
	// ReplacingWorkers signs clients with the new CA. kubeadm writes a worker's CAs once, so workers must be replaced.
	ReplacingWorkers RotationStage = "ReplacingWorkers"
	// Reissuing has the control plane itself sign, write and log in with the new keys.
	Reissuing RotationStage = "Reissuing"
	// Rewriting encrypts each stored Secret with the new key.
	Rewriting RotationStage = "Rewriting"
	// GracePeriod gives the holders of tokens time to get new ones.
	GracePeriod RotationStage = "GracePeriod"
	// DroppingOld stops trusting the old keys.
	DroppingOld RotationStage = "DroppingOld"
	// ReplacingWorkersAgain ends the trust of the kubelets that joined while there were two CAs.
	ReplacingWorkersAgain RotationStage = "ReplacingWorkersAgain"
)

// The stages of the two rotations, in order.
var (
	CAStages  = []RotationStage{TrustingBoth, ReplacingWorkers, Reissuing, DroppingOld, ReplacingWorkersAgain}
	KeyStages = []RotationStage{TrustingBoth, Reissuing, Rewriting, GracePeriod, DroppingOld}
)

// ReplacesWorkers says whether the stage waits for every worker to be newer than itself.
func (s RotationStage) ReplacesWorkers() bool {
	return s == ReplacingWorkers || s == ReplacingWorkersAgain
}

// A Rotation is the state of the latest replacement of the CA, or of the other keys.
type Rotation struct {
	// Value is that of the annotation which asked for it.
	Value string `json:"value,omitempty"`
	// Stage is empty once it is over.
	Stage RotationStage `json:"stage,omitempty"`
	// Next is the pin of the new CA, or the id of the new token key, from the end of the first stage.
	Next string `json:"next,omitempty"`
	// Since is when every pod had the stage. Workers must be newer than that, and a grace period counts from it. Its name in JSON is format 1's.
	Since time.Time `json:"signing,omitzero"`
}

// WasAsked says whether there is a rotation, or has been one.
func (r Rotation) WasAsked() bool { return r.Value != "" || r.Stage != "" }

// Asked takes up a new value of the annotation, unless a rotation is under way. What a manifest brings to a new control plane asks for nothing.
func (r Rotation) Asked(value string, served bool) Rotation {
	// A later stage without new keys has replaced nothing, and could never end. Stored records may hold one.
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
	// IsRolledOut is true once every pod has the present stage.
	IsRolledOut bool
	// Next is as in Rotation.
	Next string
	// OldWorkers are the Machines and Nodes that were made before Since.
	OldWorkers []string
	// Grace is how long the old token key is accepted.
	Grace time.Duration
	// Obstacle is the earliest thing that keeps the pods from the stage, or the earliest other work of it that is not done.
	Obstacle Verdict
}

// GraceEnd is when the grace period is over. It is zero in any other stage.
func (r Rotation) GraceEnd(grace time.Duration) time.Time {
	if r.Stage != GracePeriod {
		return time.Time{}
	}
	return r.Since.Add(grace)
}

// Advance gives the next state of a rotation with those stages, and says what is awaited. The verdict is Done when none is under way.
func (r Rotation) Advance(stages []RotationStage, facts RotationFacts, now time.Time) (Rotation, Verdict) {
	if r.Stage == "" {
		return r, Succeed(v1alpha2.ReasonNotRotating, "")
	}
	// Rewriting keeps the time for the grace period, since the old key has signed its last token by then.
	needsTime := r.Stage.ReplacesWorkers() || r.Stage == Rewriting
	if facts.IsRolledOut && needsTime && r.Since.IsZero() {
		r.Since = now.UTC().Round(0)
		return r, r.starting()
	}
	if awaited := r.awaited(facts, now); awaited.IsUnmet() {
		return r, awaited
	}

	following := slices.Index(stages, r.Stage) + 1
	if following == len(stages) {
		return Rotation{Value: r.Value}, Succeed(v1alpha2.ReasonNotRotating, "")
	}
	next := Rotation{Value: r.Value, Stage: stages[following], Next: r.Next}
	if r.Stage == TrustingBoth {
		next.Next = facts.Next
	}
	if next.Stage == GracePeriod {
		next.Since = r.Since
	}
	return next, next.starting()
}

const stageIsStarting = "This stage is starting."

func (r Rotation) starting() Verdict {
	return Wait(v1alpha2.Reason(r.Stage), stageIsStarting)
}

// awaited says what keeps the stage from ending. Its state is Unknown if nothing does.
func (r Rotation) awaited(facts RotationFacts, now time.Time) Verdict {
	reason, oldWorkers := v1alpha2.Reason(r.Stage), strings.Join(facts.OldWorkers, ", ")
	// An object's creation is dated in whole seconds, so a worker made in the second of Since counts as old.
	wouldNewWorkerBeOld := !now.Truncate(time.Second).After(r.Since)
	switch {
	case !facts.IsRolledOut:
		return Wait(reason, "%s", strings.TrimSpace("Waiting for every pod of the control plane to have this stage, and to answer. "+facts.Obstacle.Message))
	case r.Stage == TrustingBoth && facts.Next == "":
		return Wait(reason, "Waiting for the new keys to be made.")
	case r.Stage.ReplacesWorkers() && oldWorkers != "" && wouldNewWorkerBeOld:
		return Retry(reason, stageIsStarting)
	case r.Stage == ReplacingWorkers && oldWorkers != "":
		return Retry(reason, "Fetch your kubeconfigs again, and replace the workers, since they trust only the old CA. These are left: %s.", oldWorkers)
	case r.Stage == ReplacingWorkersAgain && oldWorkers != "":
		return Retry(reason, "Replace the workers once more, since their kubelets still let in whoever has a certificate of the old CA. These are left: %s.", oldWorkers)
	case facts.Obstacle.IsUnmet():
		return Retry(reason, "%s", facts.Obstacle.Message)
	case now.Before(r.GraceEnd(facts.Grace)):
		return Wait(reason, "Tokens of the old key are accepted until %s. To end that sooner, lower spec.keyRotation.graceSeconds.", r.GraceEnd(facts.Grace).Format(time.RFC3339))
	default:
		return Verdict{}
	}
}
