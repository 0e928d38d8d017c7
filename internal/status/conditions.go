package status

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// longestMessage bounds a condition's message, so that a tenant's text cannot fill the status.
const longestMessage = 4000

// A value is what a condition is to be.
type value struct {
	status  metav1.ConditionStatus
	reason  v1alpha2.Reason
	message string
	// isAbsent removes the condition.
	isAbsent bool
}

var (
	// unchanged is for a condition that the pass could not look at.
	unchanged = value{}
	// absent is for a condition that the spec gives no meaning.
	absent = value{isAbsent: true}
)

func isTrue(reason v1alpha2.Reason, message string) value {
	return value{status: metav1.ConditionTrue, reason: reason, message: message}
}

func isFalse(reason v1alpha2.Reason, message string) value {
	return value{status: metav1.ConditionFalse, reason: reason, message: message}
}

// trueIfDone is True if the verdict is Done, Unknown if the step was not tried, and otherwise False.
func trueIfDone(verdict plane.Verdict) value {
	switch verdict.State {
	case plane.Unknown:
		return value{status: metav1.ConditionUnknown, reason: verdict.Reason, message: verdict.Message}
	case plane.Done:
		return isTrue(verdict.Reason, verdict.Message)
	default:
		return isFalse(verdict.Reason, verdict.Message)
	}
}

// trueUntilDone is for a condition that names work under way. It stays as it is if the step was not tried.
func trueUntilDone(verdict plane.Verdict) value {
	switch verdict.State {
	case plane.Unknown:
		return unchanged
	case plane.Done:
		return isFalse(verdict.Reason, verdict.Message)
	default:
		return isTrue(verdict.Reason, verdict.Message)
	}
}

// stalledBy and reconcilingFor give the two conditions that kstatus reads, for any kind. At most one is true, and neither once all is done.
func stalledBy(verdicts []plane.Verdict) value {
	if stall, isFound := First(verdicts, plane.Stalled); isFound {
		return isTrue(stall.Reason, stall.Message)
	}
	return isFalse(v1alpha2.ReasonNotStalled, "")
}

func reconcilingFor(verdicts []plane.Verdict, awaited plane.Verdict) value {
	if stall, isFound := First(verdicts, plane.Stalled); isFound {
		return isFalse(stall.Reason, "")
	}
	if awaited.IsUnmet() {
		return isTrue(awaited.Reason, awaited.Message)
	}
	return isFalse(v1alpha2.ReasonSettled, "")
}

// A conditionList edits an object's conditions. One whose status stays keeps its time.
type conditionList struct {
	list       []metav1.Condition
	generation int64
}

func (c *conditionList) set(condition string, to value) {
	switch to {
	case unchanged:
	case absent:
		meta.RemoveStatusCondition(&c.list, condition)
	default:
		meta.SetStatusCondition(&c.list, metav1.Condition{
			Type:               condition,
			Status:             to.status,
			Reason:             string(to.reason),
			Message:            plane.Shorten(to.message, longestMessage),
			ObservedGeneration: c.generation,
		})
	}
}

// setProgress sets Stalled and Reconciling from the verdicts, of which the earliest cause comes first.
func (c *conditionList) setProgress(verdicts ...plane.Verdict) {
	awaited, _ := First(verdicts, plane.Waiting, plane.Retrying)
	c.set(v1alpha2.StalledCondition, stalledBy(verdicts))
	c.set(v1alpha2.ReconcilingCondition, reconcilingFor(verdicts, awaited))
}
