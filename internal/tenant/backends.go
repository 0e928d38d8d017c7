package tenant

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Backends renders where pods are sent when they call the kubernetes Service, and says whether they will get through.
// With no objects, the backends that were written last stay.
func Backends(ctx context.Context, network dial.Network, p *plane.Plane, reach plane.Reach) ([]client.Object, plane.Verdict) {
	primary := p.Network.Services[0]
	verdict := plane.Wait(v1alpha2.ReasonAdvertiseAddressNeeded,
		"No address of the API server is routable and in the IP family of the service range %s. Set spec.network.advertiseAddress to one that is.", primary)
	for _, candidate := range backendCandidates(reach) {
		addresses, err := dial.Resolve(ctx, network, candidate.Host)
		if err != nil {
			verdict = plane.Retry(v1alpha2.ReasonNoSuchHost, "The kubernetes Service keeps its last backends, if it has any, until %s resolves.", candidate.Host)
		}
		addresses = slices.DeleteFunc(addresses, func(ip netip.Addr) bool { return ip.Is4() != primary.Addr().Is4() || !ip.IsGlobalUnicast() })
		if len(addresses) > 0 {
			return backends(addresses, candidate.Port), sharedAddressVerdict(reach,
				plane.Succeed(v1alpha2.ReasonBackendsKnown, "The kubernetes Service leads to %s.", candidate))
		}
	}
	return nil, sharedAddressVerdict(reach, verdict)
}

// DependsOnDNS says whether the backends can change without any object changing.
func DependsOnDNS(reach plane.Reach) bool {
	candidates := backendCandidates(reach)
	return len(candidates) > 0 && plane.IsName(candidates[0].Host)
}

// backendCandidates are the ways to the API server that need no server name, best first.
func backendCandidates(reach plane.Reach) (candidates []plane.Endpoint) {
	offer := reach.Offer
	if reach.Advertised != "" {
		return []plane.Endpoint{reach.Inside()}
	}
	if !offer.Shared {
		candidates = append(candidates, reach.Endpoint)
	}
	// A cluster IP is a last resort behind a shared address, and must not replace a name's last good answer.
	if offer.Shared || !offer.Internal || !plane.IsName(reach.Endpoint.Host) {
		for _, host := range offer.Direct {
			candidates = append(candidates, plane.Endpoint{Host: host, Port: offer.APIPort})
		}
	}
	return candidates
}

func sharedAddressVerdict(reach plane.Reach, otherwise plane.Verdict) plane.Verdict {
	offer := reach.Offer
	if !offer.Shared || reach.Advertised != "" || len(offer.Direct) > 0 && !offer.Internal {
		return otherwise
	}
	who := "Pods send no server name when they call the kubernetes Service"
	if offer.TunnelPort != 0 && offer.SharedTunnelPort == 0 {
		who += ", and an Ingress does not carry the tunnel"
	}
	return plane.Wait(v1alpha2.ReasonAdvertiseAddressNeeded,
		"%s, so %s cannot route them. Set spec.network.advertiseAddress to an IP address at which workers reach port %d of the Service.", who, offer.Endpoint.Host, offer.APIPort)
}

//nolint:staticcheck // Some clients still read Endpoints, and an API server that keeps its own backends writes both kinds.
func backends(addresses []netip.Addr, port int32) []client.Object {
	const name, portName = "kubernetes", "https"
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  named(metav1.NamespaceDefault, name, map[string]string{discoveryv1.LabelServiceName: name}),
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new(portName), Protocol: new(corev1.ProtocolTCP), Port: &port}},
	}
	if addresses[0].Is6() {
		slice.AddressType = discoveryv1.AddressTypeIPv6
	}
	subset := corev1.EndpointSubset{Ports: []corev1.EndpointPort{{Name: portName, Protocol: corev1.ProtocolTCP, Port: port}}}
	for _, ip := range addresses {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: ip.String()})
	}
	return []client.Object{slice, &corev1.Endpoints{
		ObjectMeta: named(metav1.NamespaceDefault, name, map[string]string{discoveryv1.LabelSkipMirror: "true"}),
		Subsets:    []corev1.EndpointSubset{subset},
	}}
}
