package controlplane

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
)

// A pass is one reconcile of one control plane.
type pass struct {
	*Reconciler
	// cluster is nil while there is none.
	cluster *clusterv1.Cluster
	// id is that of the present spec, valid or not.
	id   plane.Identity
	turn pacing.Turn

	// kcp and record are the control plane and its one record. Only record.go changes them, and the steps get the record as a value.
	kcp    *v1alpha2.KamajiControlPlane
	record plane.Record
}

// reconcileNormal settles the record and the engine, and hands over to that engine's steps. It returns what it saw, whatever failed.
func (s *pass) reconcileNormal(ctx context.Context) status.Results {
	if err := s.loadRecord(ctx); err != nil {
		return status.Blocked(plane.VerdictOf(err), s.record)
	}
	if s.cluster == nil {
		return status.Blocked(plane.Wait(v1alpha2.ReasonWaitingForCluster, "Waiting for a Cluster whose spec.controlPlaneRef names this control plane."), s.record)
	}
	keys, converted := s.convert(ctx)
	var results status.Results
	if converted.IsDown || lifecycle.AsksConversion(s.kcp.Spec.Engine, s.record) {
		results = s.observeConversion(ctx, converted)
	} else {
		results = s.reconcileSpec(ctx)
	}
	results.Conversion = converted
	results.Mirror = keys
	return results
}

// reconcileSpec resolves the spec, and has the record's engine act on it.
func (s *pass) reconcileSpec(ctx context.Context) status.Results {
	spec := s.resolve(ctx)
	if spec.Plane == nil {
		results := s.observeOnly(ctx, spec.Verdict)
		results.LastGood = spec.Read
		return results
	}
	spec.Plane, spec.Choice = s.chooseStore(ctx, spec.Plane)
	// This also adds the finalizer, which must come before a claim, and before anything is made in another cluster.
	if err := s.saveRecord(ctx, lifecycle.BeforePass(s.record, spec.Plane)); err != nil {
		return s.observeOnly(ctx, plane.Worst(spec.Verdict, plane.VerdictOf(err)))
	}
	// No step may get ahead of the copy, which stands in for a record that is lost. One that is refused for good is reported at the end.
	copied := s.saveRecordCopy(ctx)
	if copied.State == plane.Retrying {
		return s.observeOnly(ctx, plane.Worst(spec.Verdict, copied))
	}
	var results status.Results
	if s.record.Engine == v1alpha2.EngineKamaji {
		results = s.reconcileKamaji(ctx, spec.Plane)
	} else {
		results = s.reconcileBuiltin(ctx, spec)
	}
	if results.Expose.IsDone() { // no route has another name any more
		results.Release = plane.VerdictOf(s.Hostnames.ReleaseOthers(ctx, spec.Names.holder, spec.Names.Held))
	}
	return results
}

// observeOnly reports on a control plane that cannot be acted on, and that may be serving all the same.
func (s *pass) observeOnly(ctx context.Context, why plane.Verdict) status.Results {
	results := status.Blocked(why, s.record)
	results.Prove.Attempts = s.resumeAttempts().Status(s.kcp.Generation)
	if s.record.Engine == v1alpha2.EngineKamaji {
		results.Retain = plane.Worst(s.holdDeletionIfRetained(ctx), plane.VerdictOf(s.Kamaji.Own(ctx, s.id, s.record)))
	} else {
		results.Retain = s.Builtin.RetainKeys(ctx, s.id, s.record, false)
	}
	var access readiness.Access
	results.Deploy, access = s.observe(ctx)
	if !s.record.Served {
		return results
	}

	session := s.connect(ctx, access, results.Deploy, scale.Replicas{}, s.resumeAttempts())
	defer session.close()
	results.Prove = s.prove(session, true, plane.Verdict{})
	results.Backups = s.checkBackups(ctx)
	if s.kcp.Spec.RemediationGate != nil {
		results.Record = s.saveWithGate(ctx, s.record, results.Prove)
	}
	return results
}

// observe looks at the pods of either engine, and changes nothing.
func (s *pass) observe(ctx context.Context) (status.Workload, readiness.Access) {
	if s.record.Engine == v1alpha2.EngineKamaji {
		observed := s.Kamaji.Observe(ctx, s.id, s.record)
		return observed.Workload, observed.Access
	}
	targets, err := s.Builtin.Hosting.Targets(ctx, s.id, s.record)
	if err != nil {
		return status.Workload{Verdict: plane.VerdictOf(err)}, readiness.Access{}
	}
	observed := s.Builtin.Observe(ctx, targets, s.record, s.Now())
	return observed.Workload, observed.Access
}

func (s *pass) resumeAttempts() readiness.Attempts {
	return readiness.Resume(s.kcp, s.id.Policy, s.record.Served)
}

// checkRemediation says whether health checks are held for a reason that no other condition shows. The gate's controller holds them.
func (s *pass) checkRemediation(ctx context.Context) plane.Verdict {
	machines, _ := gate.MachinesOf(ctx, s.Host, s.id.Key(s.id.Cluster)) // the cache does not fail
	return gate.MostAreLost(machines)
}
