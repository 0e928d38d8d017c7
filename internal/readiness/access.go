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
	case pods.Ready > 0 && access.Admin != nil:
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
