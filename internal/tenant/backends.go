package tenant

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Backends renders where pods are sent when they call the kubernetes Service: the addresses behind the endpoint.
// If there are none, the error says why, and the backends that were written last should stay.
func Backends(ctx context.Context, network kube.Network, p *plane.Plane, reach plane.Reach) ([]client.Object, error) {
	primary := p.Network.Services[0].Addr()
	usable := func(addresses []netip.Addr) []netip.Addr {
		return slices.DeleteFunc(addresses, func(ip netip.Addr) bool { return ip.Is4() != primary.Is4() || !ip.IsGlobalUnicast() })
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()

	addresses, lookupErr := resolve(ctx, network, reach.Endpoint.Host)
	if addresses = usable(addresses); len(addresses) > 0 {
		return backends(addresses, reach.Endpoint.Port), nil
	}
	// The endpoint is a name that does not resolve here, or of the other family. The Service's own address may do.
	for _, host := range reach.Offer.Hosts {
		if ip, err := netip.ParseAddr(host); err == nil && len(usable([]netip.Addr{ip})) > 0 {
			return backends([]netip.Addr{ip}, reach.Offer.Endpoint.Port), nil
		}
	}
	if lookupErr != nil {
		return nil, plane.Retry(plane.ReasonNoSuchHost, "Pods cannot reach the API server through the kubernetes Service until %s resolves.", reach.Endpoint.Host)
	}
	return nil, plane.Stall(plane.ReasonNoBackend,
		"Pods cannot reach the API server through the kubernetes Service: %s has no routable address in the IP family of the service range %s.",
		reach.Endpoint.Host, p.Network.Services[0])
}

func resolve(ctx context.Context, network kube.Network, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	addresses, err := network.LookupNetIP(ctx, "ip", host)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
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
