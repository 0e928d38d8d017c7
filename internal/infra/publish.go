package infra

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// lockAttempts is how often publishing starts over at once because another controller wrote first.
// Cluster API and the provider are busiest with these objects at just this moment.
const lockAttempts = 5

// Publish settles the endpoint and writes it where it is missing: through keep to the control plane, then to the Cluster,
// then to the InfraCluster. The plan that it returns says what holds now.
func (r *Publisher) Publish(ctx context.Context, cluster *clusterv1.Cluster, own Own, keep func(plane.Record) error) Plan {
	plan, infra := r.plan(ctx, cluster, own, false)
	if !plan.WriteCluster && !own.differsFrom(plan.Record) {
		if !plan.WriteInfra && !plan.Provision {
			plan.Record.Moving = plan.Record.Moving && !plan.Verdict.IsDone()
			return plan
		}
		if refusal, stands := r.refusals.recall(infra, plan.Record.Endpoint); stands {
			plan.Verdict = refusal
			return plan
		}
	}
	var err error
	known := plan.Hosts
	for range lockAttempts {
		if plan, err = r.publishFresh(ctx, client.ObjectKeyFromObject(cluster), &own, keep); !apierrors.IsConflict(err) {
			break
		}
	}
	if plan.Hosts == nil {
		plan.Hosts = known // a failed write must not take names out of the certificate
	}
	plan.Record, plan.Verdict = own.Record, plane.VerdictOr(err, plan.Verdict)
	return plan
}

func (o Own) differsFrom(record plane.Record) bool {
	return record.Endpoint.IsSet() && (o.Spec != record.Endpoint || o.Record.Endpoint != record.Endpoint || o.Record.Source != record.Source)
}

func (r *Publisher) plan(ctx context.Context, cluster *clusterv1.Cluster, own Own, fresh bool) (Plan, *Object) {
	infra, err := r.read(ctx, cluster, fresh)
	onCluster := plane.Endpoint{Host: cluster.Spec.ControlPlaneEndpoint.Host, Port: cluster.Spec.ControlPlaneEndpoint.Port}
	plan := Decide(Facts{Own: own, Cluster: onCluster, Infra: infra, Unreadable: err != nil && plane.VerdictOf(err).State != plane.Waiting})
	if plan.Verdict.State != plane.Stalled {
		plan.Verdict = plane.VerdictOr(err, plan.Verdict)
	}
	return plan, infra
}

// publishFresh decides again on what the API server has now, so that a stale cache causes no write.
func (r *Publisher) publishFresh(ctx context.Context, key client.ObjectKey, own *Own, keep func(plane.Record) error) (Plan, error) {
	cluster, err := kube.GetLive[clusterv1.Cluster](ctx, r.Host, key)
	if err != nil {
		return Plan{}, err
	}
	if cluster == nil {
		return Plan{}, plane.Wait(v1alpha2.ReasonWaitingForCluster, "Cluster %s has gone.", key.Name)
	}
	plan, infra := r.plan(ctx, cluster, *own, true)
	endpoint := plan.Record.Endpoint
	if own.differsFrom(plan.Record) {
		if err := keep(plan.Record); err != nil {
			return Plan{}, err
		}
		own.Spec, own.Record = endpoint, plan.Record
	}
	if plan.WriteCluster {
		before := cluster.DeepCopy()
		cluster.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: endpoint.Host, Port: endpoint.Port}
		if err := r.Host.Client.Patch(ctx, cluster, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
			plan.OnCluster = false
			return plan, kube.WriteError(err, cluster)
		}
	}
	written := infra
	if plan.WriteInfra {
		written, err = r.writeEndpoint(ctx, infra, endpoint)
	}
	if plan.Provision && err == nil {
		err = r.provision(ctx, written)
	}
	if refusal := plane.VerdictOf(err); refusal.State == plane.Stalled {
		r.refusals.note(infra, endpoint, refusal)
	}
	return plan, err
}

// writeEndpoint reads the endpoint back, since a schema prunes what it does not know without a word.
func (r *Publisher) writeEndpoint(ctx context.Context, infra *Object, endpoint plane.Endpoint) (*Object, error) {
	object := infra.object.DeepCopy()
	err := errors.Join(
		unstructured.SetNestedField(object.Object, endpoint.Host, "spec", "controlPlaneEndpoint", "host"),
		unstructured.SetNestedField(object.Object, int64(endpoint.Port), "spec", "controlPlaneEndpoint", "port"))
	if err == nil {
		err = r.Host.Client.Patch(ctx, object, client.MergeFromWithOptions(infra.object, client.MergeFromWithOptimisticLock{}))
	}
	written := view(object, infra.flag)
	if err == nil && written.Endpoint != endpoint {
		return nil, plane.Stall(v1alpha2.ReasonEndpointNotStored, "%s took the endpoint %s but did not keep it: its schema or a webhook drops spec.controlPlaneEndpoint. %s",
			infra, endpoint, leaveAlone)
	}
	return written, explain(err, infra, "the endpoint "+endpoint.String())
}

func (r *Publisher) provision(ctx context.Context, infra *Object) error {
	object, name := infra.object.DeepCopy(), strings.Join(infra.flag, ".")
	err := unstructured.SetNestedField(object.Object, true, infra.flag...)
	patch := client.MergeFromWithOptions(infra.object, client.MergeFromWithOptimisticLock{})
	if err == nil {
		err = r.Host.Client.Status().Patch(ctx, object, patch)
	}
	if apierrors.IsNotFound(err) { // a kind with no status subresource
		err = r.Host.Client.Patch(ctx, object, patch)
	}
	if err == nil && !view(object, infra.flag).Provisioned {
		return plane.Stall(v1alpha2.ReasonEndpointNotStored, "%s took %s but did not keep it. Check the contract label of its CRD.", infra, name)
	}
	return explain(err, infra, name)
}

const leaveAlone = "If the provider can do without it, set spec.network.endpointStrategy: ClusterOnly."

func explain(err error, infra *Object, what string) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch resource"):
		return forbidden(clusterv1.ContractVersionedObjectReference{APIGroup: infra.Kind.Group, Kind: infra.Kind.Kind, Name: infra.Name})
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return plane.Stall(v1alpha2.ReasonInfraRefused, "%s refused %s (%v). %s", infra, what, err, leaveAlone)
	default:
		return fmt.Errorf("writing %s to %s: %w", what, infra, err)
	}
}
