package readiness

import (
	"cmp"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
)

// Access is how Hangar itself reaches a tenant's API server.
type Access struct {
	Endpoint plane.Endpoint
	// Admin may do anything in the tenant. It is nil until it has been issued.
	Admin *pki.Credential
}

// WhyNotAsk gives the verdict on an API server that cannot be expected to answer. Its second result is false if it is worth asking.
func WhyNotAsk(access Access, workload status.Workload, replicas scale.Replicas) (plane.Verdict, bool) {
	switch pods := workload.Pods; {
	case pods == nil:
		return plane.Skip(workload.Verdict.Reason, "%s", workload.Verdict.Message), true
	case replicas.IsAsleep && workload.Verdict.IsDone(): // a pod that still answers is on its way out
		return replicas.Why, true
	case (pods.Ready > 0 || pods.FirstPodAnswers) && access.Admin != nil:
		return plane.Verdict{}, false
	case pods.Ready > 0:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "There is no administrator's kubeconfig to ask the API server with."), true
	case workload.Verdict.IsUnmet():
		return workload.Verdict, true
	case pods.Wanted == 0 && workload.Verdict.IsDone():
		return cmp.Or(replicas.Why, plane.Wait(v1alpha2.ReasonSleeping, "No pod is asked for. The data is kept.")), true
	case pods.Wanted == 0:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The pods need the endpoint, the certificates and the datastore."), true
	case pods.Trouble.State != plane.Unknown:
		return pods.Trouble, true
	default:
		return plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for a pod to be ready."), true
	}
}

// JoinFacts are what trying to join waits for.
type JoinFacts struct {
	HasAnswered, HasServed bool
	// IsOnCluster is true if the Cluster sends workers to this control plane.
	IsOnCluster bool
	// IsEndpointMissing is true if the endpoint is required to answer, and has not.
	IsEndpointMissing bool
}

// WhyNotJoin gives the verdict on joining if that is not to be tried yet. Its second result is false if it is to be tried.
// Success initializes the cluster, so before that the endpoint has to be right.
func WhyNotJoin(f JoinFacts) (plane.Verdict, bool) {
	switch {
	case !f.HasAnswered:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The API server has to answer first."), true
	case !f.HasServed && !f.IsOnCluster:
		return plane.Wait(v1alpha2.ReasonNotOnCluster, "The Cluster's endpoint is not this control plane's, so workers would be sent elsewhere."), true
	case !f.HasServed && f.IsEndpointMissing:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The endpoint has to answer first, since spec.readiness.requireEndpoint is on."), true
	default:
		return plane.Verdict{}, false
	}
}
