package gate

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Node that cannot reach its control plane looks dead, and is not. So Machines are held through an outage, and for a full timeout afterwards.

const (
	// settling is how long Nodes take to be marked as lost after the first of them, and to report again once they can.
	settling = 30 * time.Second
	// duringOutage is the value of the hold's annotation. Afterwards it is the time at which the outage ended.
	duringOutage = "outage"
)

// IsDown says whether a cluster's workers may be without their control plane, which is nil if it has been deleted.
func IsDown(cluster *clusterv1.Cluster, kcp *v1alpha2.KamajiControlPlane, record plane.Record) bool {
	hasServed := ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false)
	if kcp == nil {
		return hasServed
	}
	available := meta.FindStatusCondition(kcp.Status.Conditions, clusterv1.AvailableCondition)
	if available == nil { // a move or a restore has lost the status
		return hasServed || record.Served
	}
	isServing := available.Status == metav1.ConditionTrue && kcp.DeletionTimestamp.IsZero()
	return kcp.Status.Initialized && (!isServing || FailsSoundWorkers(kcp))
}

// FailsSoundWorkers says whether the cluster is refused new objects, or a worker's node proxy does not get through.
// A new worker's CNI may then never get ready, and nor would the next one's.
func FailsSoundWorkers(kcp *v1alpha2.KamajiControlPlane) bool {
	fromPods := meta.FindStatusCondition(kcp.Status.Conditions, v1alpha2.ReachableFromPodsCondition)
	lacksProxy := fromPods != nil && fromPods.Reason == string(v1alpha2.ReasonNodeProxyNotReady)
	return lacksProxy || meta.IsStatusConditionFalse(kcp.Status.Conditions, v1alpha2.WithinQuotaCondition)
}

// IsCutOff says whether Cluster API has lost the cluster. It then sees no Node, and once it is back would take each for dead since the cut.
func IsCutOff(cluster *clusterv1.Cluster) bool {
	return meta.IsStatusConditionFalse(cluster.Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition)
}

// lostSince is when a Machine's Node stopped reporting. A Node that reports, ready or not, has its control plane.
func lostSince(machine clusterv1.Machine) (since time.Time, isLost bool) {
	ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	if !hasNode(machine) || ready == nil || ready.Status != metav1.ConditionUnknown {
		return time.Time{}, false
	}
	return ready.LastTransitionTime.Time, true
}

// LostNodes names the Machines' Nodes that have stopped reporting.
func LostNodes(machines []clusterv1.Machine) (names []string) {
	for _, machine := range machines {
		if _, isLost := lostSince(machine); isLost {
			names = append(names, machine.Status.NodeRef.Name)
		}
	}
	return names
}

func hasNode(machine clusterv1.Machine) bool {
	return machine.Status.NodeRef.IsDefined() && machine.DeletionTimestamp.IsZero()
}

// MostAreLost waits if more than half of the Machines' Nodes have stopped reporting, and more than one. Otherwise its state is Unknown.
func MostAreLost(machines []clusterv1.Machine) plane.Verdict {
	var nodes, lost int
	for _, machine := range machines {
		if hasNode(machine) {
			nodes++
		}
		if _, isLost := lostSince(machine); isLost {
			lost++
		}
	}
	if lost < 2 || 2*lost <= nodes {
		return plane.Verdict{}
	}
	return plane.Wait(v1alpha2.ReasonNodesLost, "%d of %d Nodes have stopped reporting, so they may be cut off from the endpoint, and no Machine is remediated. "+
		"To replace one all the same, give it the annotation %s.", lost, nodes, clusterv1.RemediateMachineAnnotation)
}

// isOutage says whether the Machines are without their control plane now.
func (g Gate) isOutage(machines []clusterv1.Machine) bool {
	// Cluster API has no connection yet in the first moments of a new cluster.
	hasLostConnection := g.IsCutOff && slices.ContainsFunc(machines, hasNode)
	return g.IsDown || hasLostConnection || MostAreLost(machines).IsUnmet()
}

// A hold is what spares one Machine. The zero value is none.
type hold struct {
	isHeld bool
	// note is the value of the annotation.
	note string
	// until is when it ends by itself, if it does.
	until time.Time
}

// holdOn decides about one Machine. After an outage even one that looks healthy is held, since Cluster API may not have seen its Node since.
func (g Gate) holdOn(machine *clusterv1.Machine, checks []clusterv1.MachineHealthCheck, isOutage bool, now time.Time) hold {
	if metav1.HasAnnotation(machine.ObjectMeta, clusterv1.RemediateMachineAnnotation) {
		return hold{}
	}
	if isOutage {
		return hold{isHeld: true, note: duringOutage}
	}
	note := machine.Annotations[v1alpha2.HoldAnnotation]
	if note == duringOutage {
		note = now.UTC().Format(time.RFC3339)
	}
	if ended, err := time.Parse(time.RFC3339, note); err == nil {
		if until := ended.Add(timeoutOf(machine, checks) + settling); now.Before(until) {
			return hold{isHeld: true, note: note, until: until}
		}
	}
	// The first Node to be lost may be the first of all.
	if since, isLost := lostSince(*machine); isLost && now.Before(since.Add(settling)) {
		return hold{isHeld: true, until: since.Add(settling)}
	}
	isHeld, until := g.Holds(machine, checks, now)
	return hold{isHeld: isHeld, until: until}
}

// timeoutOf is the longest that any health check gives the Machine as it stands.
func timeoutOf(machine *clusterv1.Machine, checks []clusterv1.MachineHealthCheck) (longest time.Duration) {
	for _, check := range checksOn(machine, checks) {
		if machine.Status.NodeRef.IsDefined() {
			check.NodeStartupTimeoutSeconds = new(int32(0))
		}
		longest = max(longest, longestTimeout(check))
	}
	return longest
}
