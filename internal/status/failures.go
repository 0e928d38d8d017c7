package status

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// deliberate are the reasons for which a cluster is down because someone has asked for that.
var deliberate = sets.New(
	v1alpha2.ReasonSleeping, v1alpha2.ReasonRestoring, v1alpha2.ReasonVerifyingBackup, v1alpha2.ReasonMigrating, v1alpha2.ReasonConverting, clusterv1.DeletingReason)

// ordinary are the reasons that a sound cluster passes through. Any other is a failure, so a new one is until it is listed here.
var ordinary = deliberate.Clone().Insert(
	// A start.
	v1alpha2.ReasonWaitingForCluster, v1alpha2.ReasonEarlierStage, v1alpha2.ReasonWaitingForLoadBalancer, v1alpha2.ReasonWaitingForGateway,
	v1alpha2.ReasonWaitingForInfraCluster, v1alpha2.ReasonKeysQueued, v1alpha2.ReasonWaitingForDataStore, v1alpha2.ReasonDataStoreBusy,
	v1alpha2.ReasonPodsStarting, v1alpha2.ReasonWaitingForSigner,
	v1alpha2.ReasonNotOnCluster, v1alpha2.ReasonWaitingForKamaji, v1alpha2.ReasonNoWorkers, v1alpha2.ReasonWaitingForPods,
	// A rollout.
	v1alpha2.ReasonWaitingForAgents, v1alpha2.ReasonUpgradeUnderWay, v1alpha2.ReasonWaitingForTurn, v1alpha2.ReasonDataStoreRolling,
	v1alpha2.ReasonRolloutsOff, v1alpha2.ReasonReloadingAuthentication, v1alpha2.ReasonRewriting,
	// Staying awake.
	v1alpha2.ReasonAwake, v1alpha2.ReasonNotIdle, v1alpha2.ReasonHasWorkers, v1alpha2.ReasonWorkUnderWay, v1alpha2.ReasonWaitingForWaker,
	// Backups and stores.
	v1alpha2.ReasonBackingUp, v1alpha2.ReasonNotServed, v1alpha2.ReasonNoSchedule, v1alpha2.ReasonRebuilding, v1alpha2.ReasonDraining, v1alpha2.ReasonInUse)

// usualAtFirst are failures that a new pod, or a load balancer's new target, may have for some seconds. They are no cause for a warning.
var usualAtFirst = sets.New(v1alpha2.ReasonConnectionRefused, v1alpha2.ReasonNotReady)

func isAlarming(condition metav1.Condition) bool {
	return IsFailure(condition) && !usualAtFirst.Has(v1alpha2.Reason(condition.Reason))
}

func isDeliberate(condition metav1.Condition) bool {
	return deliberate.Has(v1alpha2.Reason(condition.Reason))
}

// IsFailure says whether a condition, of any of Hangar's kinds, tells of something that has gone wrong, and not of an ordinary wait.
func IsFailure(condition metav1.Condition) bool {
	isOrdinary := ordinary.Has(v1alpha2.Reason(condition.Reason))
	switch condition.Type {
	case v1alpha2.StalledCondition, v1alpha2.RemediationHeldCondition:
		return Holds(condition)
	case v1alpha2.ReconcilingCondition, v1alpha2.RolloutPendingCondition, clusterv1.DeletingCondition:
		return Holds(condition) && !isOrdinary
	case clusterv1.PausedCondition, clusterv1.RollingOutCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition,
		v1alpha2.RotatingCACondition, v1alpha2.RotatingKeysCondition:
		return false
	default:
		return condition.Status == metav1.ConditionFalse && !isOrdinary
	}
}
