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

// RouteNames are the names of the API server's route and the tunnel's.
func RouteNames(id plane.Identity) []string { return []string{id.Name, id.Name + "-konnectivity"} }

// Routes renders a TLSRoute for the API server and, if there is a tunnel, one for that. It also returns the tunnel's port.
// Both have the same hostname, so each needs a listener of its own. There are no listeners if the Gateway is not known.
func Routes(p *plane.Plane, record plane.Record, listeners []gatewayv1.Listener) (routes []*gatewayv1.TLSRoute, tunnelPort int32) {
	wanted, names := p.Spec.Network.Gateway, RouteNames(p.Identity)
	api := route(p, record, names[0], p.APIPort)
	parent := &api.Spec.ParentRefs[0]
	parent.Port = wanted.Port
	if section := gatewayv1.SectionName(wanted.SectionName); section != "" {
		parent.SectionName = &section
	} else if wanted.Port == nil {
		parent.Port = apiListenerPort(p, listeners)
	}
	tunnel := p.Spec.Addons.Konnectivity
	if tunnel == nil {
		return []*gatewayv1.TLSRoute{api}, 0
	}

	toTunnel := route(p, record, names[1], tunnel.Server.Port)
	toTunnel.Spec.ParentRefs[0].SectionName = new(gatewayv1.SectionName(tunnelListener))
	tunnelPort = tunnel.Server.Port
	// A port that the user chose stands, since a Gateway's public ports can differ from its listeners'.
	if i := slices.IndexFunc(listeners, func(l gatewayv1.Listener) bool { return l.Name == tunnelListener }); i >= 0 && tunnelPort == plane.KonnectivityPort {
		tunnelPort = listeners[i].Port
	}
	return []*gatewayv1.TLSRoute{api, toTunnel}, tunnelPort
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

func route(p *plane.Plane, record plane.Record, name string, port int32) *gatewayv1.TLSRoute {
	wanted := p.Spec.Network.Gateway
	route := &gatewayv1.TLSRoute{ObjectMeta: p.Meta(name)}
	route.Labels, route.Annotations = kube.Merge(wanted.ExtraLabels, route.Labels), wanted.ExtraAnnotations
	route.Spec.ParentRefs = []gatewayv1.ParentReference{{Namespace: new(gatewayv1.Namespace(wanted.Namespace)), Name: gatewayv1.ObjectName(wanted.Name)}}
	route.Spec.Rules = []gatewayv1.TLSRouteRule{{BackendRefs: []gatewayv1.BackendRef{{
		BackendObjectReference: gatewayv1.BackendObjectReference{Name: gatewayv1.ObjectName(p.Name), Port: &port},
	}}}}
	for _, name := range routedNames(p, record) {
		route.Spec.Hostnames = append(route.Spec.Hostnames, gatewayv1.Hostname(name))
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
				return plane.Stall(v1alpha2.ReasonRouteRejected, "Gateway %s rejects TLSRoute %s (%s: %s). It needs a TLS listener in Passthrough mode%s that allows this namespace and hostname.",
					gateway, route.Name, condition.Reason, condition.Message, named(wanted.SectionName))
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
