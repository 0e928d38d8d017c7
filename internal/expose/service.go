// Package expose renders what makes a control plane reachable, and reads the address that it got.
package expose

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Service fronts a control plane's pods. It holds the address, so it outlives a control plane that is deleted alone.
func Service(p *plane.Plane) *corev1.Service {
	network := p.Spec.Network
	meta := p.LastingMeta(p.Name)
	meta.Labels, meta.Annotations = kube.Merge(network.ServiceLabels, meta.Labels), network.ServiceAnnotations

	port := func(name string, port, target int32) corev1.ServicePort {
		return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(target)}
	}
	ports := []corev1.ServicePort{port("kube-apiserver", p.APIPort, plane.APIServerPort)}
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil {
		ports = append(ports, port("konnectivity-server", tunnel.Server.Port, plane.KonnectivityPort))
	}
	return &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Type: network.ServiceType, Selector: p.Selector(), Ports: ports}}
}

// Offer reads the address of a Service: its first IP of the primary family, else any IP, else its name.
func Offer(p *plane.Plane, service *corev1.Service) (plane.Offer, plane.Verdict) {
	offer := plane.Offer{Endpoint: plane.Endpoint{Port: p.APIPort}, Hosts: addresses(service)}
	if len(offer.Hosts) == 0 {
		return offer, plane.Wait(plane.ReasonWaitingForLoadBalancer,
			"Service %s has no load balancer address yet. If none comes, check that this cluster has a load balancer controller, and read the Service's events.", service.Name)
	}
	rank := func(host string) int {
		ip, err := netip.ParseAddr(host)
		switch {
		case err != nil:
			return 2
		case ip.Is4() != p.Network.Services[0].Addr().Is4():
			return 1
		default:
			return 0
		}
	}
	slices.SortStableFunc(offer.Hosts, func(a, b string) int { return rank(a) - rank(b) })
	offer.Endpoint.Host = offer.Hosts[0]
	return offer, plane.Succeed(plane.ReasonAllocated, "Service %s has the address %s.", service.Name, offer.Endpoint.Host)
}

func addresses(service *corev1.Service) []string {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return slices.Clone(service.Spec.ClusterIPs)
	}
	var hosts []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		hosts = append(hosts, ingress.IP, ingress.Hostname)
	}
	return slices.DeleteFunc(hosts, func(host string) bool { return plane.CheckHost(host) != nil })
}
