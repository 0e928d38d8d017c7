package tenant

import (
	"cmp"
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

// Backends are where pods are sent when they call the kubernetes Service.
type Backends struct {
	// Verdict is Done if nothing is known to be in the pods' way. That they get through is yet to be shown.
	Verdict plane.Verdict
	// addresses are empty if there is none to write.
	addresses []netip.Addr
	port      int32
}

// FindBackends resolves the best of the candidates.
func FindBackends(ctx context.Context, network dial.Network, p *plane.Plane, exposure plane.Exposure) Backends {
	primary := p.Network.Services[0]
	verdict := plane.Wait(v1alpha2.ReasonAdvertiseAddressNeeded,
		"No address of the API server is routable and in the IP family of the service range %s. Set spec.network.advertiseAddress to one that is.", primary)
	for _, candidate := range exposure.Pods {
		addresses, err := dial.Resolve(ctx, network, candidate.Host)
		if err != nil {
			verdict = plane.Retry(v1alpha2.ReasonNoSuchHost, "The kubernetes Service keeps its last backends, if it has any, until %s resolves.", candidate.Host)
		}
		addresses = slices.DeleteFunc(addresses, func(ip netip.Addr) bool { return ip.Is4() != primary.Addr().Is4() || !ip.IsGlobalUnicast() })
		if len(addresses) > 0 {
			known := plane.Succeed(v1alpha2.ReasonBackendsKnown, "The kubernetes Service leads to %s.", candidate)
			return Backends{Verdict: cmp.Or(exposure.PodsObstacle, known), addresses: addresses, port: candidate.Port}
		}
	}
	return Backends{Verdict: cmp.Or(exposure.PodsObstacle, verdict)}
}

// First is the first of them. The verdict must be Done.
func (b Backends) First() plane.Endpoint {
	return plane.Endpoint{Host: b.addresses[0].String(), Port: b.port}
}

// Objects renders them. Without any, the ones that were written last stay.
//
//nolint:staticcheck // Some clients still read Endpoints, and an API server that keeps its own backends writes both kinds.
func (b Backends) Objects() []client.Object {
	addresses, port := b.addresses, b.port
	if len(addresses) == 0 {
		return nil
	}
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
