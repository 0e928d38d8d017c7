package controlplane

import (
	"context"
	"maps"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/pacing"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/status"
)

// A pass is one reconcile of one control plane.
type pass struct {
	*Reconciler
	kcp      *v1alpha2.KamajiControlPlane
	id       plane.Identity
	turn     pacing.Turn
	attempts *readiness.Attempts
	// engine is nil while it is not known which one runs the control plane.
	engine engine.Engine
}

// converge reports what it saw, whatever failed.
func (r *Reconciler) converge(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster, turn pacing.Turn) status.Report {
	id, err := plane.Identify(kcp, cluster)
	if err != nil {
		return status.Blocked(plane.VerdictOf(err))
	}
	this := &pass{Reconciler: r, kcp: kcp, id: id, turn: turn, attempts: readiness.Resume(kcp, id, r.Now)}
	report := this.resolveAndRun(ctx, cluster)
	report.Policy, report.Attempts = id.Policy, this.attempts.Status(kcp.Generation)
	return report
}

func (s *pass) resolveAndRun(ctx context.Context, cluster *clusterv1.Cluster) status.Report {
	if cluster == nil {
		return s.observe(ctx, plane.Wait(v1alpha2.ReasonWaitingForCluster, "Waiting for a Cluster whose spec.controlPlaneRef names this control plane."))
	}
	var err error
	if s.engine, err = s.Engines.choose(ctx, s.kcp, &s.id); err != nil {
		return s.observe(ctx, plane.VerdictOf(err))
	}
	p, problems := plane.Resolve(s.id, s.kcp, cluster, s.Mirror)
	if len(problems) == 0 {
		problems = s.engine.Check(p)
	}
	if len(problems) > 0 {
		return s.observe(ctx, plane.InvalidSpec(problems))
	}
	held := s.holdUpgrade(ctx, p)
	if held != nil {
		// Everything else goes on, at the version that has run.
		former := s.kcp.DeepCopy()
		former.Spec.Version = p.Record.Ran
		if p, problems = plane.Resolve(s.id, former, cluster, s.Mirror); len(problems) > 0 {
			return s.observe(ctx, plane.InvalidSpec(problems))
		}
	}
	p.Record.Rotation = p.Record.Rotation.Asked(p.RotateCA, p.Record.Served)
	report := s.run(ctx, p, cluster)
	report.Upkeep = plane.VerdictOr(held, report.Upkeep)
	return report
}

// run exposes, publishes, runs and proves. A step that waits holds up only what needs its result.
func (s *pass) run(ctx context.Context, p *plane.Plane, cluster *clusterv1.Cluster) status.Report {
	if _, isKeeper := s.engine.(engine.Keeper); isKeeper { // a store is recorded before anything is claimed in it
		p.Record.Stores = p.DataStores()
	}
	// What is made in another cluster has no owner reference to go by, so there the finalizer comes first of all.
	if p.Hosting != nil {
		if err := s.keep(ctx, p.Record); err != nil {
			return s.observe(ctx, plane.VerdictOf(err))
		}
	}
	reach, report, onCluster, err := s.publish(ctx, p, cluster)
	// An address that has come meanwhile does not wait for the keys to be made.
	if err == nil && !reach.Endpoint.IsSet() && report.Allocated.Reason == v1alpha2.ReasonWaitingForLoadBalancer {
		reach, report, onCluster, err = s.publish(ctx, p, cluster)
	}
	if err != nil {
		return s.observe(ctx, plane.VerdictOf(err))
	}

	state := s.engine.Run(ctx, p, reach, s.attempts)
	report.Certificates, report.DataStore, report.Upkeep, report.Transfer = state.Certificates, state.DataStore, state.Workload, state.Transfer
	report.FromPods, report.Unwatched, report.Pods, report.Expiry = state.FromPods, state.Unwatched, state.Pods, state.Expiry
	report.Rollout = state.Rollout
	seen := s.prove(ctx, state, onCluster, &report)
	record := served(p.Record, state, seen, report)
	if record.Served && !p.Record.Served {
		record.SecondsToReady = max(1, int64(s.Now().Sub(s.kcp.CreationTimestamp.Time).Seconds()))
	}
	placed(p, state, &record, &report)
	if p.Record.Rotation.Value != "" {
		record.Rotation, report.Rotation = record.Rotation.Advance(seen.rotation, s.Now())
	}
	s.record(ctx, record, seen, &report)
	report.Backup, report.NextBackup = s.schedule(ctx, p, report.Record)
	return report
}

// publish asks for an address, and hands it on if there is one. It begins the report.
func (s *pass) publish(ctx context.Context, p *plane.Plane, cluster *clusterv1.Cluster) (_ plane.Reach, _ status.Report, onCluster bool, _ error) {
	offer, exposed := s.engine.Expose(ctx, p)
	keeper, isKeeper := s.engine.(engine.Keeper)
	network := p.Spec.Network
	own := infra.Own{
		Spec: p.Stated, Record: p.Record.Advertising(network.AdvertiseAddress),
		Offer: offer, Source: p.Source(), Strategy: network.EndpointStrategy,
		Unprepared: isKeeper && keeper.Prepare(ctx, p) != nil, // Run meets the same error, and reports it
	}
	plan := s.Publisher.Publish(ctx, cluster, own, func(record plane.Record) error { return s.keep(ctx, record) })
	p.Record, own.Record, s.id.Record = plan.Record, plan.Record, plan.Record
	reach := plane.Reach{Endpoint: p.Record.Endpoint, Hosts: plan.Hosts, Offer: offer, Advertised: network.AdvertiseAddress}
	// The finalizer comes before the claim on the datastore, which only the finalizer can give back.
	return reach, status.Report{Allocated: infra.Allocation(own, exposed), Published: plan.Verdict, Record: p.Record}, plan.OnCluster, s.keep(ctx, p.Record)
}

// observe reports on a control plane that cannot be acted on, and that may be serving all the same.
func (s *pass) observe(ctx context.Context, why plane.Verdict) status.Report {
	report := status.Blocked(why)
	if report.Record = s.id.Record; s.engine == nil {
		return report
	}
	state := s.engine.Observe(ctx, s.id)
	report.Pods, report.Rollout = state.Pods, state.Rollout
	if s.id.Record.Served {
		seen := s.prove(ctx, state, true, &report)
		if s.kcp.Spec.RemediationGate != nil {
			s.record(ctx, s.id.Record, seen, &report)
		}
	}
	return report
}

// record writes down what the pass has found before it is reported, since workers start on the report.
func (s *pass) record(ctx context.Context, record plane.Record, seen sighting, report *status.Report) {
	record.Gate, report.Gate = gate.Advance(s.kcp.Spec.RemediationGate, record, seen.gate, s.Now())
	if record.Served && !s.id.Record.Served && report.Gate != nil {
		// Initialization starts the health checks' clocks, so Machines that exist are held first. A failure does not delay it.
		if _, err := gate.SyncMachines(ctx, s.Host, s.id.Key(s.id.Cluster), gate.Of(s.kcp, record, s.Now()), s.Now()); err != nil {
			log.FromContext(ctx).Error(err, "Cannot hold every Machine before initialization")
		}
	}
	if err := s.keep(ctx, record); err != nil {
		report.Upkeep, report.Gate, report.Rotation = plane.VerdictOf(err), nil, plane.Verdict{}
		return
	}
	report.Record = record
}

// served adds to the record what must never change once workers may exist.
func served(record plane.Record, state engine.State, seen sighting, report status.Report) plane.Record {
	if record.Served = record.Served || report.Available(); !record.Served {
		return record
	}
	if seen.furnished {
		record.CA, record.Storage, record.Talos = state.CA, state.Storage, state.Talos
	}
	if state.Pods != nil {
		record.Ran = slices.MaxFunc(slices.AppendSeq([]string{record.Ran}, maps.Keys(state.Pods.Versions)), plane.CompareVersions)
	}
	return record
}

// placed notes where the data is, and whether the backup in the spec has been restored.
func placed(p *plane.Plane, state engine.State, record *plane.Record, report *status.Report) {
	if state.Placement == nil {
		return
	}
	record.Stores = state.Placement.StoresWith(p.WantedStores)
	report.DataStoreName = state.Placement.Store
	if report.IsRestored = p.Restore != nil && backup.PendingRestore(p, *state.Placement) == ""; report.IsRestored {
		record.Restored = backup.RestoreDigest(p)
	}
}
