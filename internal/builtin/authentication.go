package builtin

import (
	"context"
	"strings"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// checkAnonymousPaths stalls on an authentication file with which no pod would turn ready, or no worker could join.
func (e *Engine) checkAnonymousPaths(ctx context.Context, scope Scope) error {
	for _, entry := range workload.AuthenticationConfig(scope.Spec) {
		entries, err := e.watchSource(ctx, scope, entry.Source)
		if err != nil {
			return err
		}
		if closed := workload.ClosedPaths(entries[entry.Key]); len(closed) > 0 {
			return plane.Stall(v1alpha2.ReasonInvalidSpec, "The file that --authentication-config names in spec.apiServer.extraArgs closes %s to anonymous callers. "+
				"The probes and joining workers need that: set anonymous.enabled, and list each path in anonymous.conditions.", strings.Join(closed, ", "))
		}
	}
	return nil
}

// ProveAuthentication shows that the API servers have reloaded spec.authentication. The client is nil unless one has answered.
func (e *Engine) ProveAuthentication(ctx context.Context, scope Scope, c *tenant.Client, issued Certificates, deployed Deployed) plane.Verdict {
	spec := scope.Spec
	canTell := workload.HasAuthentication(spec) && spec.Version.Minor >= readiness.FirstMinorThatTellsItsAuthentication
	if !canTell || c == nil || !deployed.IsRolledOut() {
		return plane.Verdict{}
	}
	file := issued.PodFiles[workload.AuthenticationEntry]
	if last, _ := e.loaded.Load(spec.Self()); last == kube.Digest(file) {
		return plane.Verdict{}
	}
	e.loaded.Delete(spec.Self())
	hasHeardAll, err := readiness.Authentication(ctx, c, file, int(deployed.Pods.Ready))
	if hasHeardAll {
		e.loaded.Store(spec.Self(), kube.Digest(file))
	}
	return plane.VerdictOf(err)
}
