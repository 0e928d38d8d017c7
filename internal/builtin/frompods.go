package builtin

import (
	"context"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// FromPodsInputs are the results that ProveFromPods needs.
type FromPodsInputs struct {
	Deployed Deployed
	Synced   Synced
	// Reachable is the verdict on the published endpoint.
	Reachable plane.Verdict
	// Client is nil unless the API server has just answered.
	Client *tenant.Client
}

// FromPods is the result of ProveFromPods.
type FromPods struct {
	status.FromPods
	Routing lifecycle.Routing
}

// ProveFromPods shows that the backends of the kubernetes Service lead to the API server.
func (e *Engine) ProveFromPods(ctx context.Context, scope Scope, record plane.Record, in FromPodsInputs) FromPods {
	spec, backends := scope.Spec, in.Synced.Backends
	var found FromPods
	switch {
	case !spec.NodeProxy.IsOn() && !backends.Verdict.IsDone():
		found.Verdict = backends.Verdict
	case in.Client == nil || !record.Served:
		found.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "The cluster has to serve first.")
	case spec.NodeProxy.IsOn():
		found = proveProxies(ctx, scope, record, in)
	case backends.First() == record.Endpoint: // that request has just been made
		found.Verdict = readiness.OfWay(backends.Verdict, in.Reachable)
	default:
		found.Verdict = readiness.OfWay(backends.Verdict, readiness.Backend(ctx, in.Client, spec, backends.First()))
	}
	found.Routing.Spec = spec
	found.Routing.IsSynced = in.Synced.Verdict.IsDone()
	return found
}

// proveProxies goes by the workers' proxies, each of which tries its own way. Without a worker, the manager tries that way itself.
func proveProxies(ctx context.Context, scope Scope, record plane.Record, in FromPodsInputs) (found FromPods) {
	spec := scope.Spec
	machines, err := gate.MachinesOf(ctx, scope.Targets.Management.Host, spec.Key(spec.Cluster))
	if err != nil {
		found.Verdict = plane.VerdictOf(err)
		return found
	}
	proxies := readiness.NodeProxies(ctx, in.Client, gate.LostNodes(machines))
	isDeployed := in.Deployed.IsRolledOut() && in.Synced.IsComplete
	found.Routing.DoProxiesWork = isDeployed && (proxies.AreNone || proxies.Verdict.IsDone())
	found.Routing.Generation = proxies.Generation

	areBeingReplaced := proxies.Generation == 0
	// A Machine may get no Node for want of a proxy, and then nothing about it changes.
	isOneJoining := slices.ContainsFunc(machines, func(machine clusterv1.Machine) bool { return !machine.Status.NodeRef.IsDefined() })
	found.IsPolled = areBeingReplaced || isOneJoining

	switch {
	case proxies.Verdict.Reason == v1alpha2.ReasonNodeProxyNotReady:
		found.Verdict = proxies.Verdict
		if route := readiness.NodeProxyRoute(ctx, in.Client, spec); route.IsUnmet() {
			found.Verdict.Message += " The manager does not get through the router either: " + route.Message
		}
	case proxies.Verdict.IsUnmet():
		found.Verdict = proxies.Verdict
	case lifecycle.IsAwaitingProxies(spec, record):
		found.Verdict = plane.Retry(v1alpha2.ReasonPodsStarting, "Pods keep the way that they have until every API server has its sidecar.")
	case proxies.AreNone:
		way := plane.Succeed(v1alpha2.ReasonAnswering, "Once there are workers, their pods will go through %s under the name %s.", spec.Routed, spec.NodeProxy.Name)
		found.Verdict = readiness.OfWay(way, readiness.NodeProxyRoute(ctx, in.Client, spec))
	default:
		found.Verdict = proxies.Verdict
	}
	return found
}
