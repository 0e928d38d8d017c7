package builtin

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// A reload is what is known of how the API servers have taken one authentication file.
type reload struct {
	digest   string
	since    time.Time
	isProven bool
}

// ProveAuthentication shows that the API servers have reloaded spec.authentication. The client is nil unless one has answered.
func (e *Engine) ProveAuthentication(ctx context.Context, scope Scope, c *tenant.Client, issued Certificates, deployed Deployed) status.Reload {
	spec := scope.Spec
	if !workload.HasAuthentication(spec) || c == nil || !deployed.IsRolledOut() {
		return status.Reload{}
	}
	file := issued.PodFiles[workload.AuthenticationEntry]
	stored, _ := e.reloads.Load(spec.Self())
	last, _ := stored.(reload)
	if last.digest != kube.Digest(file) {
		last = reload{digest: kube.Digest(file), since: scope.Now}
		e.reloads.Store(spec.Self(), last)
	}
	if last.isProven {
		return status.Reload{}
	}
	if knownAt := last.since.Add(readiness.ReloadDelay(spec.Version)); scope.Now.Before(knownAt) {
		return status.Reload{RecheckAt: knownAt}
	}
	var err error
	last.isProven, err = readiness.Authentication(ctx, c, file, int(deployed.Pods.Ready), scope.Now)
	e.reloads.Store(spec.Self(), last)
	return status.Reload{Verdict: plane.VerdictOf(err)}
}
