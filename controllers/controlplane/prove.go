package controlplane

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

const (
	// tenantTimeout bounds all of a pass's requests to its tenant together.
	tenantTimeout = 20 * time.Second
	// An endpoint that nothing waits for gets less time to answer, since the rest of the pass waits for that.
	requiredTimeout, optionalTimeout = 5 * time.Second, 2 * time.Second
)

// A sighting is what a visit to the tenant found beside the verdicts.
type sighting struct {
	furnished bool
	// gate is the verdict on the gate's pods. It is Unknown if they were not looked for.
	gate     plane.Verdict
	rotation plane.RotationFacts
}

// prove fills in the verdicts that need the tenant's API server. All but the endpoint's are proven through the in-cluster Service.
func (s *pass) prove(ctx context.Context, state engine.State, onCluster bool, report *status.Report) (seen sighting) {
	report.Join = plane.Skip(v1alpha2.ReasonEarlierStage, "The API server has to answer first.")
	if verdict, found := withoutAsking(state); found {
		report.APIServer = verdict
		return seen
	}
	s.turn.Yield()
	c, err := tenant.Connect(s.Host.Network, state.Access, *state.Admin)
	if err != nil {
		report.APIServer = plane.VerdictOf(err)
		return seen
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	s.attempts.PodsReadySince(state.Pods.ReadySince)

	err = s.attempts.Run(v1alpha2.APIServerReadyCondition, c.Endpoint.String(), func() error { return readiness.APIServer(ctx, c) })
	if report.APIServer = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonAnswering, "The API server answers at %s.", c.Endpoint)); err != nil {
		return seen
	}
	served, required := s.id.Record.Served, s.id.Policy.RequireEndpoint
	if required {
		report.Reachable = s.reach(ctx, c)
	}
	switch {
	case !served && !onCluster:
		report.Join = plane.Wait(v1alpha2.ReasonNotOnCluster, "The Cluster's endpoint is not this control plane's, so workers would be sent elsewhere.")
	case !served && required && !report.Reachable.IsDone():
		report.Join = plane.Skip(v1alpha2.ReasonEarlierStage, "The endpoint has to answer first, since spec.readiness.requireEndpoint is on.")
	default:
		seen.furnished = s.join(ctx, c, state, report)
	}
	if !served && !report.Join.IsDone() {
		return seen
	}
	if wanted := s.kcp.Spec.RemediationGate; wanted != nil && s.id.Record.Gate.Opened.IsZero() {
		seen.gate = gate.Look(ctx, c, wanted.Pods)
	}
	if !required {
		report.Reachable = s.reach(ctx, c)
	}
	if served && s.kcp.Spec.Addons.Konnectivity != nil {
		report.Tunnel = readiness.Tunnel(ctx, c)
	}
	if report.Tunnel.IsDone() && s.id.Record.Engine == v1alpha2.EngineBuiltin {
		if err := c.Rediscover(ctx, *state.Pods); err != nil {
			log.FromContext(ctx).Error(err, "Cannot have new API servers find the aggregated APIs at once")
		}
	}
	if s.id.Record.Rotation.Stage != "" {
		seen.rotation = s.rotationFacts(ctx, state, seen.furnished, report.Tunnel)
	}
	return seen
}

func (s *pass) join(ctx context.Context, c *tenant.Client, state engine.State, report *status.Report) (furnished bool) {
	err := s.attempts.Run(v1alpha2.WorkersCanJoinCondition, c.Endpoint.String(), func() (err error) {
		if state.Furnish != nil {
			err = state.Furnish(ctx, c)
			furnished = err == nil
		}
		if !s.id.Record.Served {
			if err != nil {
				return err
			}
			return readiness.FirstJoin(ctx, c, s.Now())
		}
		// What joining needs was there before. A tenant's webhook that refuses an add-on does not take that away.
		report.Upkeep = plane.VerdictOr(err, report.Upkeep)
		return readiness.LaterJoin(ctx, c)
	})
	report.Join = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonJoinProven, "A worker can find the cluster and read its configuration."))
	return furnished
}

// reach counts its attempts only if the endpoint is required: workers may well reach an address that the manager cannot.
func (s *pass) reach(ctx context.Context, c *tenant.Client) plane.Verdict {
	endpoint := s.id.Record.Endpoint
	if !endpoint.IsSet() {
		return plane.Skip(v1alpha2.ReasonEarlierStage, "There is no endpoint.")
	}
	answers := plane.Succeed(v1alpha2.ReasonAnswering, "%s answers as this cluster.", endpoint)
	if !s.id.Policy.RequireEndpoint {
		return plane.VerdictOr(readiness.Endpoint(ctx, c, endpoint, optionalTimeout), answers)
	}
	return plane.VerdictOr(s.attempts.Run(v1alpha2.EndpointReachableCondition, endpoint.String(), func() error {
		return readiness.Endpoint(ctx, c, endpoint, requiredTimeout)
	}), answers)
}

// withoutAsking gives the verdict on an API server that cannot be expected to answer.
func withoutAsking(state engine.State) (plane.Verdict, bool) {
	switch pods := state.Pods; {
	case pods == nil:
		return plane.Skip(state.Workload.Reason, "%s", state.Workload.Message), true
	case pods.Ready > 0 && state.Admin != nil:
		return plane.Verdict{}, false
	case pods.Ready > 0:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "There is no administrator's kubeconfig to ask the API server with."), true
	case state.Workload.State > plane.Done:
		return state.Workload, true
	case pods.Wanted == 0 && state.Workload.IsDone():
		return plane.Wait(v1alpha2.ReasonSleeping, "spec.replicas is 0. The data is kept."), true
	case pods.Wanted == 0:
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The pods need the endpoint, the certificates and the datastore."), true
	case pods.Trouble.State != plane.Unknown:
		return pods.Trouble, true
	default:
		return plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for a pod to be ready."), true
	}
}
