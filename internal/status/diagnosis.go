package status

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A Health sums up a control plane in one word.
type Health string

// The healths.
const (
	// HealthDown means that it has served, and does not now. That includes the seconds in which its pods start after a sleep or a transfer.
	HealthDown Health = "Down"
	// HealthStalled means that a person must act.
	HealthStalled Health = "Stalled"
	// HealthDegraded means that something fails, and Hangar keeps trying.
	HealthDegraded Health = "Degraded"
	// HealthUnknown means that no manager has reported on it.
	HealthUnknown Health = "Unknown"
	// HealthProgressing means that Hangar is at work, and nothing has failed.
	HealthProgressing Health = "Progressing"
	// HealthPaused means that Hangar leaves it alone, so its other conditions may be out of date.
	HealthPaused Health = "Paused"
	// HealthSleeping means that it has no pods, since it hibernates or its spec asks for none.
	HealthSleeping Health = "Sleeping"
	HealthGood     Health = "Healthy"
)

var worstFirst = []Health{HealthDown, HealthStalled, HealthDegraded, HealthUnknown, HealthProgressing, HealthPaused, HealthSleeping, HealthGood}

// CompareHealth orders the worse one first.
func CompareHealth(a, b Health) int { return slices.Index(worstFirst, a) - slices.Index(worstFirst, b) }

// IsBad says whether someone should look at the control plane.
func (h Health) IsBad() bool { return CompareHealth(h, HealthProgressing) < 0 }

// A Diagnosis is a control plane's health, and the one condition that explains it.
type Diagnosis struct {
	Health Health
	Cause  metav1.Condition
}

// sideConditions can fail, or be under way, while the control plane is settled. The most urgent is first.
var sideConditions = []string{
	v1alpha2.RemediationHeldCondition, v1alpha2.TunnelReadyCondition, v1alpha2.ReachableFromPodsCondition, v1alpha2.BackedUpCondition,
	v1alpha2.RemediationGateOpenCondition, v1alpha2.RolloutPendingCondition, v1alpha2.HibernatingCondition,
}

// Diagnose finds the first cause in a control plane's status.
func Diagnose(status v1alpha2.KamajiControlPlaneStatus) Diagnosis {
	find := func(name string) metav1.Condition { return Find(status.Conditions, name) }
	paused, deleting := find(clusterv1.PausedCondition), find(clusterv1.DeletingCondition)
	stalled, reconciling := find(v1alpha2.StalledCondition), find(v1alpha2.ReconcilingCondition)
	available := find(clusterv1.AvailableCondition)
	isDown := status.Initialized && !Holds(available) && !isDeliberate(available)

	switch {
	case Holds(paused):
		return Diagnosis{HealthPaused, paused}
	case available.Type == "":
		return Diagnosis{Health: HealthUnknown}
	case isDown:
		return Diagnosis{HealthDown, available}
	case Holds(stalled):
		return Diagnosis{HealthStalled, stalled}
	case Holds(deleting) && !IsFailure(deleting):
		return Diagnosis{HealthProgressing, deleting}
	case IsFailure(reconciling):
		return Diagnosis{HealthDegraded, reconciling}
	}
	for _, name := range sideConditions {
		if side := find(name); IsFailure(side) {
			return Diagnosis{HealthDegraded, side}
		}
	}
	for _, work := range []metav1.Condition{reconciling, find(v1alpha2.RotatingCACondition), find(v1alpha2.RotatingKeysCondition)} {
		if Holds(work) {
			return Diagnosis{HealthProgressing, work}
		}
	}
	switch {
	case Holds(available):
		return Diagnosis{HealthGood, available}
	case available.Reason == string(v1alpha2.ReasonSleeping):
		if hibernating := find(v1alpha2.HibernatingCondition); Holds(hibernating) {
			available.Message = hibernating.Message
		}
		return Diagnosis{HealthSleeping, available}
	default:
		return Diagnosis{HealthProgressing, available}
	}
}

// Find returns the condition of that type, or an empty one.
func Find(conditions []metav1.Condition, name string) metav1.Condition {
	return *cmp.Or(meta.FindStatusCondition(conditions, name), &metav1.Condition{})
}

// Holds says whether a condition is true.
func Holds(condition metav1.Condition) bool { return condition.Status == metav1.ConditionTrue }
