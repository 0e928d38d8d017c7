package controlplane

import (
	"context"
	"maps"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// converge resolves, exposes, publishes, runs and proves. A step that waits holds up only what needs its result.
func (r *Reconciler) converge(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) status.Report {
	id, err := plane.Identify(kcp, cluster)
	if err != nil {
		return status.Blocked(plane.Judge(err, plane.Verdict{}))
	}
	if cluster == nil {
		return r.observe(ctx, id, plane.Wait(plane.ReasonWaitingForCluster, "Waiting for a Cluster whose spec.controlPlaneRef names this control plane."))
	}
	p, problems := plane.Resolve(id, kcp, cluster, r.Mirror)
	if len(problems) == 0 {
		problems = r.Engine.Check(p)
	}
	if len(problems) > 0 {
		return r.observe(ctx, id, plane.Refuse(problems))
	}

	offer, exposed := r.Engine.Expose(ctx, p)
	own := infra.Own{
		Spec: plane.Endpoint(kcp.Spec.ControlPlaneEndpoint), Record: p.Record.Advertising(p.Spec.Network.AdvertiseAddress),
		Offer: offer, Source: p.Source(), Strategy: p.Spec.Network.EndpointStrategy,
	}
	plan := r.Publisher.Publish(ctx, cluster, own, func(record plane.Record) error { return r.keep(ctx, kcp, record) })
	p.Record, own.Record = plan.Record, plan.Record

	// The finalizer comes before the claim on the datastore, which only the finalizer can give back.
	if err := r.keep(ctx, kcp, p.Record); err != nil {
		return r.observe(ctx, p.Identity, plane.Judge(err, plane.Verdict{}))
	}
	state := r.Engine.Run(ctx, p, plane.Reach{Endpoint: p.Record.Endpoint, Hosts: plan.Hosts, Offer: offer, Advertised: p.Spec.Network.AdvertiseAddress})
	report := status.Report{
		Allocated: infra.Allocation(own, exposed), Published: plan.Verdict,
		Certificates: state.Certificates, DataStore: state.DataStore, Upkeep: state.Workload,
		FromPods: state.FromPods, DependsOnDNS: state.DependsOnDNS, Pods: state.Pods, Record: p.Record,
	}
	r.prove(ctx, p.Identity, state, &report)
	if report.Join.IsDone() && !plan.OnCluster && !p.Record.Served {
		report.Join = plane.Wait(plane.ReasonNotOnCluster, "The Cluster's endpoint is not this control plane's, so workers would be sent elsewhere.")
	}

	// Having served is recorded before it is reported, since workers start on the report.
	record := served(p.Record, state, report)
	if err := r.keep(ctx, kcp, record); err != nil {
		report.Upkeep = plane.Judge(err, plane.Verdict{})
		return report
	}
	report.Record = record
	return report
}

// observe reports on a control plane that cannot be acted on, and that may be serving all the same.
func (r *Reconciler) observe(ctx context.Context, id plane.Identity, why plane.Verdict) status.Report {
	state := r.Engine.Observe(ctx, id)
	report := status.Blocked(why)
	report.Pods, report.Record = state.Pods, id.Record
	if id.Record.Served {
		r.prove(ctx, id, state, &report)
	}
	return report
}

// served adds to the record what must never change once workers may exist.
func served(record plane.Record, state engine.State, report status.Report) plane.Record {
	if record.Served = record.Served || report.Available(); !record.Served {
		return record
	}
	if report.Available() && state.CA != "" {
		record.CA, record.Storage = state.CA, state.Storage
	}
	if state.Pods != nil {
		record.Ran = slices.MaxFunc(slices.AppendSeq([]string{record.Ran}, maps.Keys(state.Pods.Versions)), plane.CompareVersions)
	}
	return record
}
