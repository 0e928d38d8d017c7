package builtin

import (
	"context"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// ApplyNetworkPolicy keeps the NetworkPolicy of the pods, which are nil if they could not be looked at.
// It allows the store that new pods get, and any that a pod from before still uses.
func (e *Engine) ApplyNetworkPolicy(ctx context.Context, scope Scope, pods *plane.Pods, claim Claim) plane.Verdict {
	spec, target := scope.Spec, scope.Targets.Pods
	done := plane.Succeed(v1alpha2.ReasonServing, "")
	if spec.Spec.NetworkPolicy.Disabled {
		policy := &networkingv1.NetworkPolicy{ObjectMeta: target.ID.Meta(isolation.PolicyName(target.ID))}
		return plane.VerdictOr(kube.Prune(ctx, target.Host, policy), done)
	}
	if pods == nil || !pods.IsDeployed && !claim.IsGranted {
		return plane.Verdict{}
	}
	machines, err := gate.MachinesOf(ctx, scope.Targets.Management.Host, spec.Key(spec.Cluster))
	if err != nil {
		return plane.VerdictOf(err)
	}
	to := isolation.Destinations{Stores: plane.SortEndpoints(slices.Concat(pods.Stores, claim.Connection.Addresses)), Machines: machines}
	_, err = kube.Apply(ctx, target.Host, isolation.NetworkPolicy(target.Localize(spec), to))
	verdict := plane.VerdictOr(err, done)
	verdict.Message = strings.ReplaceAll(verdict.Message, "spec.egress[", "spec.networkPolicy.extraEgress[")
	return verdict
}
