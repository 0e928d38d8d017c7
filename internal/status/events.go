package status

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// longestNote is what the API server takes as an event's message.
const longestNote = 1000

// An Event tells of one condition's change.
type Event struct {
	Condition, Reason, Note string
	IsWarning               bool
}

// Changes gives an event for each stage that has a new status or reason, and for each turn of the conditions that sum them up.
func Changes(before, after []metav1.Condition) (events []Event) {
	stalled := meta.FindStatusCondition(after, v1alpha2.StalledCondition)
	for _, now := range after {
		was := ptr.Deref(meta.FindStatusCondition(before, now.Type), metav1.Condition{Status: metav1.ConditionFalse})
		if !isNews(was, now) && !isUntoldFailure(was, now, after) {
			continue
		}
		isVital := now.Type == clusterv1.AvailableCondition || now.Type == hangarv1.ReadyCondition
		isLost := isVital && Holds(was) && !Holds(now) && !isDeliberate(now)
		isCauseOfStall := stalled != nil && Holds(*stalled) && stalled.Reason == now.Reason
		events = append(events, Event{
			Condition: now.Type,
			Reason:    now.Reason,
			Note:      plane.Shorten(strings.TrimSpace(now.Type+" is "+string(now.Status)+". "+now.Message), longestNote),
			IsWarning: isAlarming(now) || isLost || isCauseOfStall,
		})
	}
	return events
}

// isUntoldFailure says whether a condition that sums others up has a new failure which none of them shows, as when new pods crash beside old ones.
func isUntoldFailure(was, now metav1.Condition, all []metav1.Condition) bool {
	showsIt := func(other metav1.Condition) bool {
		return other.Type != now.Type && other.Reason == now.Reason && IsFailure(other)
	}
	return isAlarming(now) && now.Reason != was.Reason && !slices.ContainsFunc(all, showsIt)
}

func isNews(was, now metav1.Condition) bool {
	isKnown := now.Status != metav1.ConditionUnknown
	hasNewReason := now.Reason != was.Reason
	switch now.Type {
	case v1alpha2.ReconcilingCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition:
		return false // these repeat a stage, or the Deployment's own events
	case clusterv1.AvailableCondition, clusterv1.PausedCondition, clusterv1.DeletingCondition, clusterv1.RollingOutCondition, v1alpha2.RolloutPendingCondition:
		return (now.Status == metav1.ConditionTrue) != (was.Status == metav1.ConditionTrue)
	case v1alpha2.ReachableFromPodsCondition, v1alpha2.WithinQuotaCondition:
		// That it works from the start is no news.
		hadFailed := was.Reason != "" && was.Status == metav1.ConditionFalse
		return isKnown && hasNewReason && (now.Status == metav1.ConditionFalse || hadFailed)
	case v1alpha2.HibernatingCondition:
		return now.Status != was.Status // its failures are told as such
	case v1alpha2.BackedUpCondition:
		// That a new cluster has no schedule is no news.
		isUncoveredFromStart := now.Reason == string(v1alpha2.ReasonNoSchedule) && was.Status != metav1.ConditionTrue
		return isKnown && (now.Status != was.Status || hasNewReason) && !isUncoveredFromStart
	case v1alpha2.StalledCondition:
		isNewStall := now.Status == metav1.ConditionTrue && hasNewReason
		return now.Status != was.Status || isNewStall
	default:
		return isKnown && (now.Status != was.Status || hasNewReason)
	}
}
