package status

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The API server refuses longer messages in an event. A condition's may be longer, but a tenant's text must not fill it.
const (
	longestMessage = 4000
	longestNote    = 1000
)

// Conditions edits a list of conditions. One whose status stays keeps its time.
type Conditions struct {
	List       []metav1.Condition
	Generation int64
}

// Set makes a condition True if the verdict is Done, Unknown if it was not tried, and otherwise False.
func (c *Conditions) Set(condition string, verdict plane.Verdict) {
	if verdict.State == plane.Unknown {
		c.put(condition, metav1.ConditionUnknown, verdict.Reason, verdict.Message)
		return
	}
	c.Flag(condition, verdict.IsDone(), verdict.Reason, verdict.Message)
}

// Flag makes a condition True or False.
func (c *Conditions) Flag(condition string, isTrue bool, reason v1alpha2.Reason, message string) {
	status := metav1.ConditionFalse
	if isTrue {
		status = metav1.ConditionTrue
	}
	c.put(condition, status, reason, message)
}

func (c *Conditions) put(condition string, status metav1.ConditionStatus, reason v1alpha2.Reason, message string) {
	meta.SetStatusCondition(&c.List, metav1.Condition{
		Type: condition, Status: status, Reason: string(reason), Message: plane.Shorten(message, longestMessage), ObservedGeneration: c.Generation,
	})
}

// An Event tells of one condition's change.
type Event struct {
	Condition, Reason, Note string
	IsWarning               bool
}

// Changes gives an event for each stage that has a new status or reason, and for each turn of the conditions that sum them up.
func Changes(before, after []metav1.Condition) (events []Event) {
	stalled := meta.FindStatusCondition(after, v1alpha2.StalledCondition)
	for _, now := range after {
		was := meta.FindStatusCondition(before, now.Type)
		if was == nil {
			was = &metav1.Condition{Status: metav1.ConditionFalse}
		}
		var isNews bool
		switch now.Type {
		case v1alpha2.ReconcilingCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition:
			// These repeat a stage, or the Deployment's own events.
		case clusterv1.AvailableCondition, clusterv1.PausedCondition, clusterv1.DeletingCondition, clusterv1.RollingOutCondition, v1alpha2.RolloutPendingCondition:
			isNews = (now.Status == metav1.ConditionTrue) != (was.Status == metav1.ConditionTrue)
		case v1alpha2.ReachableFromPodsCondition:
			// That it works from the start is no news.
			isNews = now.Status != metav1.ConditionUnknown && now.Reason != was.Reason && (now.Status == metav1.ConditionFalse || was.Reason != "" && was.Status == metav1.ConditionFalse)
		case v1alpha2.StalledCondition:
			isNews = now.Status != was.Status || now.Status == metav1.ConditionTrue && now.Reason != was.Reason
		default:
			isNews = now.Status != metav1.ConditionUnknown && (now.Status != was.Status || now.Reason != was.Reason)
		}
		if !isNews {
			continue
		}
		lost := (now.Type == clusterv1.AvailableCondition || now.Type == v1alpha2.ReachableFromPodsCondition) && now.Status != metav1.ConditionTrue
		events = append(events, Event{
			Condition: now.Type, Reason: now.Reason,
			Note:      plane.Shorten(strings.TrimSpace(now.Type+" is "+string(now.Status)+". "+now.Message), longestNote),
			IsWarning: lost || stalled != nil && stalled.Status == metav1.ConditionTrue && stalled.Reason == now.Reason,
		})
	}
	return events
}
