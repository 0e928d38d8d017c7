// Package tunnel decides when a new pod of a control plane may take traffic.
//
// Each pod has its own end of the tunnel. Until an agent has reached that, the pod's API server can call no webhook,
// no aggregated API and no kubelet. So a new pod has a readiness gate, and is first given only the agents' connections.
package tunnel

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// longestWait ends the wait for agents that never come, as through a load balancer that leads to ready pods alone.
	// It is half of the time after which Kubernetes gives a rollout up.
	longestWait = 5 * time.Minute
	// blindWait is what a pod waits when the agents cannot be counted. Each agent dials a dozen times in it.
	blindWait = time.Minute
)

// Uncounted is the number of agents of a pod that does not tell.
const Uncounted = -1

// Facts are what the decision on one pod depends on.
type Facts struct {
	// HasServingPod is true if any other pod takes traffic.
	HasServingPod bool
	// Serving has the number of agents at each other pod that takes traffic, and whose tokens this one accepts.
	// Own is the number at this one.
	Serving []int
	Own     int
	// Waited is how long the agents have had a way to this pod.
	Waited time.Duration
}

// Admit is Done if the pod may take traffic.
func Admit(f Facts) plane.Verdict {
	expected := slices.Max(append([]int{0}, f.Serving...))
	isExpectedKnown := expected > 0 || !slices.Contains(f.Serving, Uncounted)
	isBlind := !isExpectedKnown || f.Own == Uncounted
	switch {
	case len(f.Serving) == 0:
		return plane.Succeed(v1alpha2.ReasonNoAgentsToAwait, "No other pod serves, or none whose tokens this one accepts.")
	case isExpectedKnown && expected == 0:
		return plane.Succeed(v1alpha2.ReasonNoAgentsToAwait, "No agent is connected to the other pods.")
	case expected > 0 && f.Own >= expected:
		return plane.Succeed(v1alpha2.ReasonAgentsConnected, "It has as many agents as the other pods.")
	case isBlind && f.Waited >= blindWait:
		return plane.Succeed(v1alpha2.ReasonAgentsUncounted, "The agents cannot be counted, and have had %s to connect.", blindWait)
	case f.Waited >= longestWait && f.Own > 0:
		return plane.Succeed(v1alpha2.ReasonAgentsConnected, "Only %d of %d agents have connected in %s.", f.Own, expected, longestWait)
	case f.Waited >= longestWait:
		return plane.Succeed(v1alpha2.ReasonAgentsLate, "None of %d agents has connected in %s.", expected, longestWait)
	default:
		return plane.Retry(v1alpha2.ReasonWaitingForAgents, "Waiting for the tunnel's agents to reach this pod.")
	}
}

// AcceptsTokensOf says whether a pod accepts the tokens that another signs. If not, the other's agents can never reach it.
// That happens when the keys are rotated with no grace.
func AcceptsTokensOf(pod, other *corev1.Pod) bool {
	accepted := strings.Fields(pod.Annotations[plane.TokenKeysAnnotation])
	othersKeys := strings.Fields(other.Annotations[plane.TokenKeysAnnotation])
	switch {
	case len(accepted) == 0:
		return true
	case len(othersKeys) == 0:
		// The other pod has the cluster's first key, which this one has only beside the new one.
		return len(accepted) > 1
	default:
		return slices.Contains(accepted, othersKeys[0])
	}
}

// HasGate says whether the pod has the gate.
func HasGate(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: plane.AgentsGate})
}

// Condition returns one of a pod's conditions. Its status is empty if the pod does not have it.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{Type: kind}
}
