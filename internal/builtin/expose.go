package builtin

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Expose applies the Service and any Ingress or routes, and reads the address. A hostname is offered at once, whether or not its route works yet.
func (e *Engine) Expose(ctx context.Context, scope Scope, record plane.Record) (plane.Offer, plane.Verdict) {
	target := scope.Targets.Pods
	p := target.Localize(scope.Spec)
	service, err := kube.Sync(ctx, target.Host, expose.Service(p, record), func(current *corev1.Service) (*corev1.Service, error) {
		return expose.KeepClass(expose.Service(p, record), current), nil
	})
	applied := plane.VerdictOf(err)
	if applied.State == plane.Stalled {
		service = usableService(ctx, target, p)
	}
	if service == nil {
		return plane.Offer{}, applied
	}
	offer, allocated := expose.Offer(p, service)
	offer.IsOutdated = applied.IsUnmet()
	class := plane.VerdictOf(expose.CheckClass(p, service))
	ingress := plane.VerdictOf(syncIngress(ctx, target.Host, p, record))
	var routes plane.Verdict
	if !record.Remote {
		offer.SharedTunnelPort, routes = e.syncRoutes(ctx, target.Host, p, record)
	}
	return offer, plane.Worst(applied, class, ingress, routes, allocated)
}

// usableService returns the Service as it stands, if it has the ports that the pods need, and otherwise nil.
// The later steps go on with it while a change is refused, or that would stop renewal and keep the pods down after a transfer.
func usableService(ctx context.Context, target hosting.Target, p *plane.Plane) *corev1.Service {
	service, _ := kube.GetCached[corev1.Service](ctx, target.Host, target.ID.Self()) // without it, the refusal is all there is to say
	if service == nil || kube.CheckOwner(service, target.ID.Name) != nil {
		return nil
	}
	offer, _ := expose.Offer(p, service)
	if p.Spec.Addons.Konnectivity != nil && offer.TunnelPort == 0 {
		return nil
	}
	return service
}

func syncIngress(ctx context.Context, host kube.Host, p *plane.Plane, record plane.Record) error {
	if p.Spec.Network.Ingress == nil {
		return kube.Prune(ctx, host, &networkingv1.Ingress{ObjectMeta: p.Meta(p.Name)})
	}
	_, err := kube.Apply(ctx, host, expose.Ingress(p, record))
	return err
}

// syncRoutes applies the TLSRoutes that are wanted, and removes the others. It returns the Gateway's port for the tunnel, if it has one.
func (e *Engine) syncRoutes(ctx context.Context, host kube.Host, p *plane.Plane, record plane.Record) (tunnelPort int32, verdict plane.Verdict) {
	var routes []*gatewayv1.TLSRoute
	if p.Spec.Network.Gateway != nil {
		listeners, err := e.listeners(ctx, host, p)
		routes, tunnelPort = expose.Routes(p, record, listeners)
		if err != nil {
			return tunnelPort, plane.VerdictOf(err)
		}
	}
	like, err := e.watchIfServed(ctx, host, expose.RouteKind)
	if like == nil && err == nil && len(routes) > 0 {
		return tunnelPort, plane.Stall(v1alpha2.ReasonGatewayAPIMissing, "spec.network.gateway needs the TLSRoute CRD of Gateway API v1.5 or later. Install it; Hangar needs no restart.")
	}
	if like == nil {
		return tunnelPort, plane.VerdictOf(err)
	}
	for i, name := range expose.RouteNames(p.Identity) {
		if i < len(routes) {
			err = applyRoute(ctx, host, routes[i])
		} else {
			like.SetNamespace(p.Namespace)
			like.SetName(name)
			like.SetLabels(p.Labels())
			err = kube.Prune(ctx, host, like)
		}
		verdict = plane.Worst(verdict, plane.VerdictOf(err))
	}
	return tunnelPort, verdict
}

// applyRoute writes the route, and says whether its Gateway has accepted it.
func applyRoute(ctx context.Context, host kube.Host, route *gatewayv1.TLSRoute) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(route)
	if err != nil {
		return fmt.Errorf("encoding TLSRoute %s: %w", route.Name, err)
	}
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(expose.RouteKind.WithVersion(gatewayv1.GroupVersion.Version))
	object, err = kube.Apply(ctx, host, object)
	if err != nil {
		return err
	}
	var applied gatewayv1.TLSRoute
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &applied); err != nil {
		return fmt.Errorf("reading TLSRoute %s: %w", route.Name, err)
	}
	return expose.Acceptance(&applied)
}

// listeners returns those of the control plane's Gateway, and none while it does not exist.
func (e *Engine) listeners(ctx context.Context, host kube.Host, p *plane.Plane) ([]gatewayv1.Listener, error) {
	object, err := e.watchIfServed(ctx, host, expose.GatewayKind)
	if object == nil {
		return nil, err
	}
	key := client.ObjectKey{Namespace: p.Spec.Network.Gateway.Namespace, Name: p.Spec.Network.Gateway.Name}
	// A manager for one namespace does not cache the Gateway's. The cache can be widened only for a kind that exists when it starts.
	err = host.Client.Get(ctx, key, object)
	if client.IgnoreNotFound(err) != nil {
		err = host.Live.Get(ctx, key, object)
	}
	var gateway gatewayv1.Gateway
	err = errors.Join(client.IgnoreNotFound(err), runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &gateway))
	if err != nil {
		return nil, fmt.Errorf("reading Gateway %s: %w", key, err)
	}
	return gateway.Spec.Listeners, nil
}

// watchIfServed watches a kind of Gateway API, and returns an empty object of it. It returns nil if the kind is not served as v1.
func (e *Engine) watchIfServed(ctx context.Context, host kube.Host, kind schema.GroupKind) (*unstructured.Unstructured, error) {
	crd, err := e.Kinds.CRD(ctx, contract.CalculateCRDName(kind.Group, kind.Kind))
	if crd == nil {
		return nil, err
	}
	mapping, err := host.Client.RESTMapper().RESTMapping(kind, gatewayv1.GroupVersion.Version)
	if meta.IsNoMatchError(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("finding the version of %s: %w", kind.Kind, err)
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(mapping.GroupVersionKind)
	if _, err := e.Kinds.Watch(ctx, object); err != nil {
		return nil, err
	}
	return object, nil
}
