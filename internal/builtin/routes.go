package builtin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
)

var noGatewayAPI = plane.Stall(v1alpha2.ReasonGatewayAPIMissing,
	"spec.network.gateway needs the TLSRoute CRD of Gateway API v1.5 or later, in the cluster where the pods run. Install it; Hangar needs no restart.")

// syncRoutes applies the TLSRoutes that are wanted, and removes the others. It returns the Gateway's port for the tunnel, if it has one.
func (e *Engine) syncRoutes(ctx context.Context, host kube.Host, p *plane.Plane, record plane.Record, names plane.RoutedNames) (tunnelPort int32, verdict plane.Verdict) {
	var routes []*gatewayv1.TLSRoute
	if p.Spec.Network.Gateway != nil {
		listeners, err := e.listeners(ctx, host, p)
		routes, tunnelPort = expose.Routes(p, names, listeners)
		if err != nil {
			return tunnelPort, plane.VerdictOf(err)
		}
	}
	isServed, err := e.watchIfServed(ctx, host, p.Identity, expose.RouteKind)
	if !isServed && err == nil && len(routes) > 0 {
		return tunnelPort, noGatewayAPI
	}
	if !isServed {
		return tunnelPort, plane.VerdictOf(err)
	}

	unwanted := sets.New(expose.RouteNames(p.Identity)...)
	for _, route := range routes {
		verdict = plane.Worst(verdict, plane.VerdictOf(applyRoute(ctx, host, route)))
		unwanted.Delete(route.Name)
	}
	if lifecycle.IsAwaitingProxies(p, record) && slices.Contains(names.API, p.Routed.Host) { // the agents may still take it
		unwanted.Delete(expose.TunnelRouteName(p.Identity))
	}
	for _, name := range sets.List(unwanted) {
		verdict = plane.Worst(verdict, plane.VerdictOf(pruneRoute(ctx, host, p.Identity, name)))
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
	object.SetGroupVersionKind(inV1(expose.RouteKind))
	object, err = kube.Apply(ctx, host, object)
	if apierrors.IsNotFound(err) {
		return noGatewayAPI
	}
	if err != nil {
		return err
	}
	var applied gatewayv1.TLSRoute
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &applied); err != nil {
		return fmt.Errorf("reading TLSRoute %s: %w", route.Name, err)
	}
	return expose.Acceptance(&applied)
}

// pruneRoute removes a route that is not wanted. A hosting cluster's kubeconfig needs rights to routes only if it uses them.
func pruneRoute(ctx context.Context, host kube.Host, id plane.Identity, name string) error {
	like := &unstructured.Unstructured{}
	like.SetGroupVersionKind(inV1(expose.RouteKind))
	like.SetNamespace(id.Namespace)
	like.SetName(name)
	like.SetLabels(id.Labels())
	err := kube.Prune(ctx, host, like)
	if id.IsRemote && apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// listeners returns those of the control plane's Gateway. There are none while it does not exist, or a hosting cluster does not show it.
func (e *Engine) listeners(ctx context.Context, host kube.Host, p *plane.Plane) ([]gatewayv1.Listener, error) {
	isServed, err := e.watchIfServed(ctx, host, p.Identity, expose.GatewayKind)
	if !isServed {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(inV1(expose.GatewayKind))
	key := client.ObjectKey{Namespace: p.Spec.Network.Gateway.Namespace, Name: p.Spec.Network.Gateway.Name}
	err = host.Client.Get(ctx, key, object)
	if p.IsRemote && apierrors.IsForbidden(err) {
		return nil, nil
	}
	// A manager for one namespace does not cache the Gateway's. The cache can be widened only for a kind that exists when it starts.
	if client.IgnoreNotFound(err) != nil && !p.IsRemote {
		err = host.Live.Get(ctx, key, object)
	}
	var gateway gatewayv1.Gateway
	err = errors.Join(client.IgnoreNotFound(err), runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &gateway))
	if err != nil {
		return nil, fmt.Errorf("reading Gateway %s: %w", key, err)
	}
	return gateway.Spec.Listeners, nil
}

// watchIfServed says whether a kind of Gateway API is served as v1, and if so watches it.
// Nothing in a hosting cluster is watched, and only a request tells whether that has the kind.
func (e *Engine) watchIfServed(ctx context.Context, host kube.Host, id plane.Identity, kind schema.GroupKind) (bool, error) {
	if id.IsRemote {
		return true, nil
	}
	crd, err := e.Kinds.CRD(ctx, contract.CalculateCRDName(kind.Group, kind.Kind))
	if crd == nil {
		return false, err
	}
	_, err = host.Client.RESTMapper().RESTMapping(kind, gatewayv1.GroupVersion.Version)
	if meta.IsNoMatchError(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("finding the version of %s: %w", kind.Kind, err)
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(inV1(kind))
	_, err = e.Kinds.Watch(ctx, object)
	return err == nil, err
}

func inV1(kind schema.GroupKind) schema.GroupVersionKind {
	return kind.WithVersion(gatewayv1.GroupVersion.Version)
}
