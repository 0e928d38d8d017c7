package controlplane

import (
	"context"

	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
)

// +kubebuilder:rbac:groups=kamaji.clastix.io,resources=tenantcontrolplanes,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=kamaji.controlplane.cluster.x-k8s.io,verbs=list;watch

// reconcileKamaji is the pass of a control plane that an installed Kamaji runs.
func (s *pass) reconcileKamaji(ctx context.Context, asked *plane.Plane) status.Results {
	engine := s.Kamaji
	before := engine.Observe(ctx, asked.Identity, s.record)
	spec, upgrade := s.holdUpgrade(ctx, asked, before.Pods)
	if upgrade.IsUnmet() && before.Verdict.State == plane.Retrying { // the hold may be at an older version than Kamaji has been given
		return status.Blocked(before.Verdict, s.record)
	}
	replicas := scale.Decide(spec, false, plane.Verdict{})

	offer, exposed := engine.Apply(ctx, spec, s.record)
	published := s.publish(ctx, spec, offer, exposed, true)
	observed := engine.Observe(ctx, spec.Identity, s.record)
	certificates, access := engine.CopySecrets(ctx, spec, s.record, observed)
	session := s.connect(ctx, access, observed.Workload, replicas, s.resumeAttempts())
	defer session.close()
	proof := s.prove(session, published.IsOnCluster, plane.Verdict{})
	found := lifecycle.Findings{Pods: observed.Pods}
	if exposed.IsDone() {
		found.Network = new(lifecycle.NetworkOf(spec))
	}
	recorded := s.saveFindings(ctx, found, proof)

	return status.Results{
		Upgrade: upgrade, Expose: published.Allocated, Publish: published.Verdict, Scale: replicas, Claim: observed.DataStore,
		Issue: status.Certificates{Verdict: certificates}, Deploy: observed.Workload, FromPods: status.FromPods{Verdict: kamaji.FromPods},
		Prove: proof, Record: recorded, Backups: s.checkBackups(ctx),
	}
}
