package controlplane

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// tenantTimeout bounds all of a pass's requests to its tenant together.
const tenantTimeout = 20 * time.Second

// prove fills in the last two stages, through the in-cluster Service.
func (r *Reconciler) prove(ctx context.Context, id plane.Identity, state engine.State, report *status.Report) {
	report.Join = plane.Skip(plane.ReasonEarlierStage, "The API server has to answer first.")
	if verdict, found := withoutAsking(state); found {
		report.APIServer = verdict
		return
	}
	c, err := tenant.Connect(r.Host.Network, id.ServiceEndpoint(), *state.Admin)
	if err != nil {
		report.APIServer = plane.Judge(err, plane.Verdict{})
		return
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()

	report.APIServer = plane.Judge(readiness.APIServer(ctx, c), plane.Succeed(plane.ReasonAnswering, "The API server answers at %s.", c.Endpoint))
	if !report.APIServer.IsDone() {
		return
	}
	if state.Furnish != nil {
		err = state.Furnish(ctx, c)
	}
	switch {
	case id.Record.Served && err != nil:
		// What joining needs was there before. A tenant's webhook that refuses an add-on does not take that away.
		report.Upkeep = plane.Judge(err, plane.Verdict{})
		fallthrough
	case id.Record.Served:
		err = readiness.LaterJoin(ctx, c)
	case err == nil:
		err = readiness.FirstJoin(ctx, c, r.Now())
	}
	report.Join = plane.Judge(err, plane.Succeed(plane.ReasonJoinProven, "A worker can find the cluster and read its configuration."))
}

// withoutAsking gives the verdict on an API server that cannot be expected to answer.
func withoutAsking(state engine.State) (plane.Verdict, bool) {
	switch pods := state.Pods; {
	case pods == nil:
		return plane.Skip(state.Workload.Reason, "%s", state.Workload.Message), true
	case pods.Ready > 0 && state.Admin != nil:
		return plane.Verdict{}, false
	case pods.Ready > 0:
		return plane.Skip(plane.ReasonEarlierStage, "There is no administrator's kubeconfig to ask the API server with."), true
	case state.Workload.State > plane.Done:
		return state.Workload, true
	case pods.Wanted == 0 && state.Workload.IsDone():
		return plane.Wait(plane.ReasonSleeping, "spec.replicas is 0. The data is kept."), true
	case pods.Wanted == 0:
		return plane.Skip(plane.ReasonEarlierStage, "The pods need the endpoint, the certificates and the datastore."), true
	case pods.Trouble.State != plane.Unknown:
		return pods.Trouble, true
	default:
		return plane.Wait(plane.ReasonPodsStarting, "Waiting for a pod to be ready."), true
	}
}
