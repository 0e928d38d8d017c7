package expose

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Gateway API's kinds.
var (
	RouteKind   = schema.GroupKind{Group: gatewayv1.GroupName, Kind: "TLSRoute"}
	GatewayKind = schema.GroupKind{Group: gatewayv1.GroupName, Kind: "Gateway"}
)

// tunnelListener is the name that Kamaji demands of the tunnel's listener.
const tunnelListener = "konnectivity-server"

// What follows the control plane's name in those of its routes. The API server's has the name alone.
const (
	tunnelSuffix          = "-konnectivity"
	nodeProxySuffix       = "-node-proxy"
	nodeProxyTunnelSuffix = "-node-proxy-tunnel"
)

// RouteNames are the names of all the routes that a control plane can have.
func RouteNames(id plane.Identity) []string {
	return []string{id.Name, TunnelRouteName(id), id.Name + nodeProxySuffix, id.Name + nodeProxyTunnelSuffix}
}

// TunnelRouteName is that of the route which agents take without the node proxy.
func TunnelRouteName(id plane.Identity) string { return id.Name + tunnelSuffix }

// Routes renders the TLSRoutes for those names. It also returns the Gateway's port for the tunnel, if agents dial one.
// There are no listeners if the Gateway is not known.
func Routes(p *plane.Plane, names plane.RoutedNames, listeners []gatewayv1.Listener) (routes []*gatewayv1.TLSRoute, tunnelPort int32) {
	add := func(name string, hostnames []string, parent gatewayv1.ParentReference, port int32) {
		if len(hostnames) > 0 { // a route without any would take every name
			routes = append(routes, route(p, name, hostnames, parent, port))
		}
	}
	shared := apiParent(p, listeners)
	add(p.Name, names.API, shared, p.APIPort)
	add(p.Name+nodeProxySuffix, names.Pods, shared, plane.NodeProxyPort)
	add(p.Name+nodeProxyTunnelSuffix, names.Tunnel, shared, plane.NodeProxyTunnelPort)
	tunnel := p.Spec.Addons.Konnectivity
	if tunnel == nil || p.NodeProxy.IsOn() {
		return routes, 0
	}

	// The agents then send the API server's name, so they need a listener of their own.
	own := gatewayOf(p)
	own.SectionName = new(gatewayv1.SectionName(tunnelListener))
	add(TunnelRouteName(p.Identity), names.API, own, tunnel.Server.Port)
	tunnelPort = tunnel.Server.Port
	// A port that the user chose stands, since a Gateway's public ports can differ from its listeners'.
	if i := slices.IndexFunc(listeners, func(l gatewayv1.Listener) bool { return l.Name == tunnelListener }); i >= 0 && tunnelPort == plane.KonnectivityPort {
		tunnelPort = listeners[i].Port
	}
	return routes, tunnelPort
}

func gatewayOf(p *plane.Plane) gatewayv1.ParentReference {
	wanted := p.Spec.Network.Gateway
	return gatewayv1.ParentReference{Namespace: new(gatewayv1.Namespace(wanted.Namespace)), Name: gatewayv1.ObjectName(wanted.Name)}
}

// apiParent names the listener for the API server.
func apiParent(p *plane.Plane, listeners []gatewayv1.Listener) gatewayv1.ParentReference {
	wanted, parent := p.Spec.Network.Gateway, gatewayOf(p)
	parent.Port = wanted.Port
	if section := gatewayv1.SectionName(wanted.SectionName); section != "" {
		parent.SectionName = &section
	} else if wanted.Port == nil {
		parent.Port = apiListenerPort(p, listeners)
	}
	return parent
}

// apiListenerPort keeps the API server's route off the tunnel's listener.
func apiListenerPort(p *plane.Plane, listeners []gatewayv1.Listener) *gatewayv1.PortNumber {
	var first int32
	for _, listener := range listeners {
		if listener.Protocol != gatewayv1.TLSProtocolType || listener.Name == tunnelListener ||
			listener.TLS == nil || ptr.Deref(listener.TLS.Mode, "") != gatewayv1.TLSModePassthrough {
			continue
		}
		if listener.Port == p.Routed.Port {
			return &listener.Port
		}
		first = cmp.Or(first, listener.Port)
	}
	return new(cmp.Or(first, p.Routed.Port))
}

func route(p *plane.Plane, name string, hostnames []string, parent gatewayv1.ParentReference, port int32) *gatewayv1.TLSRoute {
	wanted := p.Spec.Network.Gateway
	route := &gatewayv1.TLSRoute{ObjectMeta: p.Meta(name)}
	route.Labels, route.Annotations = kube.Merge(wanted.ExtraLabels, route.Labels), wanted.ExtraAnnotations
	route.Spec.ParentRefs = []gatewayv1.ParentReference{parent}
	route.Spec.Rules = []gatewayv1.TLSRouteRule{{BackendRefs: []gatewayv1.BackendRef{{
		BackendObjectReference: gatewayv1.BackendObjectReference{Name: gatewayv1.ObjectName(p.Name), Port: &port},
	}}}}
	for _, hostname := range hostnames {
		route.Spec.Hostnames = append(route.Spec.Hostnames, gatewayv1.Hostname(hostname))
	}
	return route
}

// Acceptance says what keeps the Gateway from serving a route, if anything does.
func Acceptance(route *gatewayv1.TLSRoute) error {
	wanted := route.Spec.ParentRefs[0]
	gateway := string(ptr.Deref(wanted.Namespace, "")) + "/" + string(wanted.Name)
	for _, parent := range route.Status.Parents {
		accepted := meta.FindStatusCondition(parent.Conditions, string(gatewayv1.RouteConditionAccepted))
		if parent.ParentRef.Name != wanted.Name || accepted == nil || accepted.ObservedGeneration < route.Generation {
			continue
		}
		for _, condition := range []*metav1.Condition{accepted, meta.FindStatusCondition(parent.Conditions, string(gatewayv1.RouteConditionResolvedRefs))} {
			if condition != nil && condition.Status == metav1.ConditionFalse {
				return plane.Stall(v1alpha2.ReasonRouteRejected, "Gateway %s rejects TLSRoute %s (%s: %s). It needs a TLS listener in Passthrough mode%s that allows this namespace and the name %s.%s",
					gateway, route.Name, condition.Reason, condition.Message, named(wanted.SectionName), route.Spec.Hostnames[0], otherRemedy(wanted))
			}
		}
		if accepted.Status == metav1.ConditionTrue {
			return nil
		}
	}
	return plane.Wait(v1alpha2.ReasonWaitingForGateway, "Waiting for Gateway %s to accept TLSRoute %s. If it does not, check that it exists and that its controller serves TLSRoutes.", gateway, route.Name)
}

func named(section *gatewayv1.SectionName) string {
	if section == nil {
		return ""
	}
	return ", named " + string(*section) + ","
}

func otherRemedy(parent gatewayv1.ParentReference) string {
	if ptr.Deref(parent.SectionName, "") != tunnelListener {
		return ""
	}
	return " With spec.addons.nodeProxy, the tunnel needs no listener of its own."
}
