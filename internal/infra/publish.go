package infra

import (
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Decision is a Plan, with the objects that it was made on. The caller saves its record, and then hands it to Write.
type Decision struct {
	Plan
	// WriteSpec is true if the endpoint has to be saved in the control plane's spec too.
	WriteSpec bool

	cluster *clusterv1.Cluster
	infra   *Object
}

// Decide reads the Cluster and the InfraCluster, and settles the endpoint. It writes nothing.
// If anything is to be written, it decides again on what the API server has now, so that a stale cache causes no write.
func (r *Publisher) Decide(ctx context.Context, cluster *clusterv1.Cluster, own Own) Decision {
	cached := r.decideOn(ctx, cluster, own, false)
	if !cached.WriteSpec && !cached.WriteCluster {
		if !cached.WriteInfra && !cached.Provision {
			cached.Record.Moving = cached.Record.Moving && !cached.Verdict.IsDone()
			return cached
		}
		if refusal, stands := r.recallRefusal(cached.infra, cached.Record.Endpoint); stands {
			return Decision{Plan: Plan{Record: cached.Record, Hosts: cached.Hosts, OnCluster: cached.OnCluster, Verdict: refusal}}
		}
	}

	live, err := kube.GetLive[clusterv1.Cluster](ctx, r.Host, client.ObjectKeyFromObject(cluster))
	if live == nil {
		gone := plane.Wait(v1alpha2.ReasonWaitingForCluster, "Cluster %s has gone.", cluster.Name)
		// A failed read must not take names out of the certificate.
		return Decision{Plan: Plan{Record: own.Record, Hosts: cached.Hosts, Verdict: plane.VerdictOr(err, gone)}}
	}
	return r.decideOn(ctx, live, own, true)
}

func (r *Publisher) decideOn(ctx context.Context, cluster *clusterv1.Cluster, own Own, isLive bool) Decision {
	infra, err := r.read(ctx, cluster, isLive)
	plan := Decide(Facts{
		Own:        own,
		Cluster:    plane.Endpoint{Host: cluster.Spec.ControlPlaneEndpoint.Host, Port: cluster.Spec.ControlPlaneEndpoint.Port},
		Infra:      infra,
		Unreadable: err != nil && plane.VerdictOf(err).State != plane.Waiting,
	})
	if plan.Verdict.State != plane.Stalled {
		plan.Verdict = plane.VerdictOr(err, plan.Verdict)
	}
	return Decision{Plan: plan, WriteSpec: own.differsFrom(plan.Record), cluster: cluster, infra: infra}
}

func (o Own) differsFrom(record plane.Record) bool {
	hasMoved := o.Record.Endpoint != record.Endpoint || o.Record.Source != record.Source
	return record.Endpoint.IsSet() && (hasMoved || o.Spec != record.Endpoint)
}

// Write puts the endpoint where it is missing: on the Cluster, and then on the InfraCluster. It says whether the Cluster has it.
// After a conflict, the caller decides again.
func (r *Publisher) Write(ctx context.Context, decision Decision) (isOnCluster bool, err error) {
	endpoint := decision.Record.Endpoint
	if decision.WriteCluster {
		cluster := decision.cluster.DeepCopy()
		cluster.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: endpoint.Host, Port: endpoint.Port}
		if err := r.Host.Client.Patch(ctx, cluster, client.MergeFromWithOptions(decision.cluster, client.MergeFromWithOptimisticLock{})); err != nil {
			return false, kube.WriteError(err, cluster)
		}
	}
	infra := decision.infra
	if decision.WriteInfra {
		infra, err = r.writeEndpoint(ctx, infra, endpoint)
	}
	if decision.Provision && err == nil {
		err = r.provision(ctx, infra)
	}
	if refusal := plane.VerdictOf(err); refusal.State == plane.Stalled {
		r.refusals.Set(attemptOn(decision.infra, endpoint), refusal, refusalLife)
	}
	return decision.OnCluster, err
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
	return written, r.explain(ctx, err, infra, "", "the endpoint "+endpoint.String())
}

func (r *Publisher) provision(ctx context.Context, infra *Object) error {
	object, name := infra.object.DeepCopy(), strings.Join(infra.flag, ".")
	err := unstructured.SetNestedField(object.Object, true, infra.flag...)
	patch := client.MergeFromWithOptions(infra.object, client.MergeFromWithOptimisticLock{})
	subresource := "status"
	if err == nil {
		err = r.Host.Client.Status().Patch(ctx, object, patch)
	}
	if apierrors.IsNotFound(err) { // a kind with no status subresource
		subresource = ""
		err = r.Host.Client.Patch(ctx, object, patch)
	}
	if err == nil && !view(object, infra.flag).Provisioned {
		return plane.Stall(v1alpha2.ReasonEndpointNotStored, "%s took %s but did not keep it. Check the contract label of its CRD.", infra, name)
	}
	return r.explain(ctx, err, infra, subresource, name)
}

const leaveAlone = "If the provider can do without it, set spec.network.endpointStrategy: ClusterOnly."

// explain turns the failure to write something to an InfraCluster into a verdict that names the remedy.
func (r *Publisher) explain(ctx context.Context, err error, infra *Object, subresource, what string) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && r.lacksPermission(ctx, infra, subresource):
		return forbidden(clusterv1.ContractVersionedObjectReference{APIGroup: infra.Kind.Group, Kind: infra.Kind.Kind, Name: infra.Name})
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return plane.Stall(v1alpha2.ReasonInfraRefused, "%s refused %s (%v). %s", infra, what, err, leaveAlone)
	default:
		return fmt.Errorf("writing %s to %s: %w", what, infra, err)
	}
}

// lacksPermission says whether RBAC keeps Hangar from patching the object. A webhook's refusal has the same status code.
func (r *Publisher) lacksPermission(ctx context.Context, infra *Object, subresource string) bool {
	resource, _, _ := strings.Cut(contract.CalculateCRDName(infra.Kind.Group, infra.Kind.Kind), ".")
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: "patch", Group: infra.Kind.Group, Resource: resource, Subresource: subresource, Namespace: infra.object.GetNamespace(), Name: infra.Name,
	}
	err := r.Host.Client.Create(ctx, review)
	return err == nil && !review.Status.Allowed
}
