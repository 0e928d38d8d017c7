package builtin

import (
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// SyncInputs are the results that SyncTenant needs.
type SyncInputs struct {
	Keys     Keys
	Exposure plane.Exposure
	Deployed Deployed
	// Quota is the verdict of CheckQuota.
	Quota plane.Verdict
	// Client is nil unless the API server has just answered.
	Client *tenant.Client
}

// Synced is the result of SyncTenant.
type Synced struct {
	status.Sync
	// IsComplete is true if every object has just been written, with none held back for an upgrade.
	IsComplete bool
	// Backends are those of the kubernetes Service. Their verdict is Unknown if the step has not come so far.
	Backends tenant.Backends
}

// SyncTenant keeps in the tenant what joining, the kubernetes Service and the add-ons need.
func (e *Engine) SyncTenant(ctx context.Context, scope Scope, record plane.Record, in SyncInputs) (synced Synced) {
	// Without the Service, its ports would drop out of the add-ons.
	if !in.Keys.Verdict.IsDone() || !in.Exposure.IsComplete {
		return synced
	}
	spec := scope.Spec
	isAwaitingProxies := lifecycle.IsAwaitingProxies(spec, record)
	if spec.NodeProxy.IsOn() && !isAwaitingProxies {
		in.Exposure = in.Exposure.Through(spec.NodeProxy)
	}
	synced.Backends = tenant.FindBackends(ctx, scope.Targets.Management.Host.Network, spec, in.Exposure)
	logins, err := e.readPullSecrets(ctx, scope)
	synced.PullSecrets = plane.VerdictOf(err)
	trustdDependsOnDNS := spec.RunsTrustd() && plane.IsName(in.Exposure.API.Host)
	synced.DependsOnDNS = in.Exposure.DependsOnDNS() || trustdDependsOnDNS
	if in.Client == nil {
		return synced
	}

	pods := in.Deployed.Pods
	runsSpecsVersion := pods != nil && pods.AllRun(spec.Version)
	wanted := tenant.Inputs{
		Exposure:           in.Exposure,
		CA:                 in.Keys.CA.Bundle(),
		FormerTalosTokenID: record.Talos.TokenID,
		TokenKey:           record.TokenKey,
		Quota:              in.Quota,
		MayHibernate:       spec.Spec.Hibernation.IsSet(),
		IsUpgrading:        record.Served && !runsSpecsVersion,
		NodeProxy: tenant.NodeProxyInputs{
			Image: spec.NodeProxyImage(e.OwnImage), Logins: logins, IsAwaited: isAwaitingProxies, Generation: record.NodeProxy.Generation,
		},
	}
	if in.Keys.Talos != nil {
		wanted.TalosToken = in.Keys.Talos.JoinToken
	}
	contents, err := tenant.Render(spec, wanted)
	if err == nil {
		contents.Wanted = append(contents.Wanted, synced.Backends.Objects()...)
		contents.HoldsPods = !in.Deployed.HasPresentDefaults
		if pods != nil && !pods.ReadySince.IsZero() {
			contents.ReadyFor = scope.Now.Sub(pods.ReadySince)
		}
		synced.IsDeferred, err = in.Client.Sync(ctx, contents)
	}
	synced.Verdict = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, ""))
	synced.IsComplete = err == nil && !wanted.IsUpgrading
	return synced
}

// RediscoverAPIs has new API servers find the aggregated APIs, once the tunnel works. The client is nil unless the API server has answered.
func (e *Engine) RediscoverAPIs(ctx context.Context, c *tenant.Client, deployed Deployed, tunnel plane.Verdict) plane.Verdict {
	if c == nil || !tunnel.IsDone() {
		return plane.Verdict{}
	}
	return plane.VerdictOf(c.Rediscover(ctx, *deployed.Pods))
}
