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
	// Down means that it has served, and does not now, for no reason that anyone asked for.
	Down Health = "Down"
	// Stalled means that a person must act.
	Stalled Health = "Stalled"
	// Degraded means that something fails, and Hangar keeps trying.
	Degraded Health = "Degraded"
	// Unobserved means that no manager has reported on it.
	Unobserved Health = "Unknown"
	// Progressing means that Hangar is at work, and nothing has failed.
	Progressing Health = "Progressing"
	// IsPaused means that Hangar leaves it alone, so its other conditions may be out of date.
	IsPaused Health = "Paused"
	// Asleep means that it has no pods, since its spec asks for none.
	Asleep  Health = "Sleeping"
	Healthy Health = "Healthy"
)

var worstFirst = []Health{Down, Stalled, Degraded, Unobserved, Progressing, IsPaused, Asleep, Healthy}

// CompareHealth orders the worse one first.
func CompareHealth(a, b Health) int { return slices.Index(worstFirst, a) - slices.Index(worstFirst, b) }

// IsBad says whether someone should look at the control plane.
func (h Health) IsBad() bool { return CompareHealth(h, Progressing) < 0 }

// A Diagnosis is a control plane's health, and the one condition that explains it.
type Diagnosis struct {
	Health Health
	Cause  metav1.Condition
}

// sideConditions can fail, or be under way, while the control plane is settled. The most urgent is first.
var sideConditions = []string{
	v1alpha2.RemediationHeldCondition, v1alpha2.TunnelReadyCondition, v1alpha2.ReachableFromPodsCondition, v1alpha2.BackedUpCondition,
	v1alpha2.RemediationGateOpenCondition, v1alpha2.RolloutPendingCondition,
}

// Diagnose finds the first cause in a control plane's status.
func Diagnose(status v1alpha2.KamajiControlPlaneStatus) Diagnosis {
	find := func(name string) metav1.Condition {
		return *cmp.Or(meta.FindStatusCondition(status.Conditions, name), &metav1.Condition{})
	}
	paused, deleting := find(clusterv1.PausedCondition), find(clusterv1.DeletingCondition)
	stalled, reconciling := find(v1alpha2.StalledCondition), find(v1alpha2.ReconcilingCondition)
	available := find(clusterv1.AvailableCondition)
	isDown := status.Initialized && !holds(available) && !isDeliberate(available)

	switch {
	case holds(paused):
		return Diagnosis{IsPaused, paused}
	case available.Type == "":
		return Diagnosis{Health: Unobserved}
	case isDown:
		return Diagnosis{Down, available}
	case holds(stalled):
		return Diagnosis{Stalled, stalled}
	case holds(deleting) && !IsFailure(deleting):
		return Diagnosis{Progressing, deleting}
	case IsFailure(reconciling):
		return Diagnosis{Degraded, reconciling}
	}
	for _, name := range sideConditions {
		if side := find(name); IsFailure(side) {
			return Diagnosis{Degraded, side}
		}
	}
	for _, work := range []metav1.Condition{reconciling, find(v1alpha2.RotatingCACondition), find(v1alpha2.RotatingKeysCondition)} {
		if holds(work) {
			return Diagnosis{Progressing, work}
		}
	}
	switch {
	case holds(available):
		return Diagnosis{Healthy, available}
	case available.Reason == string(v1alpha2.ReasonSleeping):
		return Diagnosis{Asleep, available}
	default:
		return Diagnosis{Progressing, available}
	}
}

func holds(condition metav1.Condition) bool { return condition.Status == metav1.ConditionTrue }
