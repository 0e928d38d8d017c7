// Package expose renders what makes a control plane reachable, and reads the address that it got. It does no I/O.
package expose

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// isNodePort goes by Kubernetes' default range.
func isNodePort(port int32) bool { return port >= 30000 && port <= 32767 }

// Service fronts a control plane's pods. It holds the address, so it outlives a control plane that is deleted alone.
func Service(p *plane.Plane, record plane.Record) *corev1.Service {
	network := p.Spec.Network
	selector := kube.Merge(p.Selector(), map[string]string{plane.StageLabel: plane.StageServing})
	service := &corev1.Service{ObjectMeta: p.ClusterOwnedMeta(p.Name), Spec: corev1.ServiceSpec{Type: network.ServiceType, Selector: selector, Ports: ports(p, record)}}
	service.Labels, service.Annotations = kube.Merge(network.ServiceLabels, service.Labels), network.ServiceAnnotations
	if config := network.LoadBalancerConfig; config != nil {
		service.Spec.LoadBalancerClass, service.Spec.LoadBalancerSourceRanges = config.LoadBalancerClass, config.LoadBalancerSourceRanges
		service.Spec.LoadBalancerIP = config.LoadBalancerIP
	}
	if slices.ContainsFunc(p.Network.Services, func(services netip.Prefix) bool { return services.Addr().Is6() }) {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	}
	return service
}

// KeepClass gives the wanted Service the load balancer class of the current one, since Kubernetes lets nobody change that.
func KeepClass(wanted, current *corev1.Service) *corev1.Service {
	if wanted.Spec.Type == corev1.ServiceTypeLoadBalancer && current.Spec.Type == corev1.ServiceTypeLoadBalancer {
		wanted.Spec.LoadBalancerClass = current.Spec.LoadBalancerClass
	}
	return wanted
}

// CheckClass stalls on a class that the Service does not have. A spec without one accepts any, since a webhook may have set it.
func CheckClass(p *plane.Plane, service *corev1.Service) error {
	config := p.Spec.Network.LoadBalancerConfig
	if config == nil || config.LoadBalancerClass == nil || ptr.Equal(config.LoadBalancerClass, service.Spec.LoadBalancerClass) {
		return nil
	}
	return plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.network.loadBalancerConfig.loadBalancerClass cannot be changed: Service %s has the class %q, and serves on. "+
		"Put the field back, or delete the Service to get a new one, with a new address.", service.Name, ptr.Deref(service.Spec.LoadBalancerClass, ""))
}

func ports(p *plane.Plane, record plane.Record) []corev1.ServicePort {
	network := p.Spec.Network
	// A port that can be a node port is one, as in Kamaji. Otherwise Kubernetes picks one.
	port := func(name string, number, target, published int32) corev1.ServicePort {
		port := corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(target)}
		if network.ServiceType == corev1.ServiceTypeNodePort {
			port.NodePort = published
			if isNodePort(number) {
				port.NodePort = number
			}
		}
		return port
	}
	// The Service asks for the node port in the endpoint, which matters if the user wrote it or the Service is made again.
	var published int32
	isAllocated := record.Source == p.Source()
	isUsersNodePort := record.Source == plane.SourceUser && isNodePort(record.Endpoint.Port)
	if !p.Routed.IsSet() && (isAllocated || isUsersNodePort) {
		published = record.Endpoint.Port
	}
	all := []corev1.ServicePort{port(plane.APIPortName, p.APIPort, plane.APIServerPort, published)}
	if tunnel := p.Spec.Addons.Konnectivity; tunnel != nil {
		all = append(all, port(plane.TunnelPortName, tunnel.Server.Port, plane.KonnectivityPort, 0))
	}
	if p.NodeProxy.IsOn() {
		all = append(all, port(plane.NodeProxyPortName, plane.NodeProxyPort, plane.NodeProxyPort, 0))
	}
	if p.NodeProxy.TunnelName != "" {
		all = append(all, port(plane.NodeProxyTunnelPortName, plane.NodeProxyTunnelPort, plane.NodeProxyTunnelPort, 0))
	}
	if p.RunsTrustd() {
		all = append(all, port("talos-trustd", plane.TrustdPort, plane.TrustdPort, 0))
	}
	for _, extra := range network.AdditionalServicePorts {
		all = append(all, corev1.ServicePort{
			Name: extra.Name, Protocol: cmp.Or(extra.Protocol, corev1.ProtocolTCP), AppProtocol: extra.AppProtocol, Port: extra.Port,
			TargetPort: cmp.Or(extra.TargetPort, intstr.FromInt32(extra.Port)),
		})
	}
	return all
}

// Offer gives the first of these that exists: the routed hostname, serviceAddress, and the Service's own address.
func Offer(p *plane.Plane, service *corev1.Service) (plane.Offer, plane.Verdict) {
	offer := plane.Offer{
		Direct:  addresses(p, service),
		APIPort: outerPort(service, plane.APIPortName), TunnelPort: outerPort(service, plane.TunnelPortName),
		Internal:  service.Spec.Type == corev1.ServiceTypeClusterIP && p.Spec.Network.ServiceAddress == "",
		Shared:    p.Routed.IsSet(),
		NodeProxy: p.NodeProxy,
	}
	offer.Endpoint.Port = offer.APIPort
	switch {
	case offer.Shared:
		offer.Endpoint = p.Routed
	case len(offer.Direct) > 0:
		offer.Endpoint.Host = offer.Direct[0]
	case service.Spec.Type == corev1.ServiceTypeNodePort:
		return offer, plane.Stall(v1alpha2.ReasonServiceAddressNeeded,
			"A NodePort Service has no address of its own. Set spec.network.serviceAddress to an address that leads to this cluster's nodes.")
	default:
		return offer, plane.Wait(v1alpha2.ReasonWaitingForLoadBalancer,
			"Service %s has no load balancer address yet. If none comes, check that this cluster has a load balancer controller, and read the Service's events.", service.Name)
	}
	return offer, plane.Succeed(v1alpha2.ReasonAllocated, "Service %s is reached at %s.", service.Name, offer.Endpoint)
}

func outerPort(service *corev1.Service, name string) int32 {
	for _, port := range service.Spec.Ports {
		if port.Name == name && service.Spec.Type == corev1.ServiceTypeNodePort {
			return port.NodePort
		} else if port.Name == name {
			return port.Port
		}
	}
	return 0
}

// addresses puts serviceAddress first, then the IPs of the tenant's primary family, then other IPs, then names.
func addresses(p *plane.Plane, service *corev1.Service) (hosts []string) {
	switch service.Spec.Type {
	case corev1.ServiceTypeClusterIP:
		hosts = slices.Clone(service.Spec.ClusterIPs)
	case corev1.ServiceTypeLoadBalancer:
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			hosts = append(hosts, ingress.IP, ingress.Hostname)
		}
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
	slices.SortStableFunc(hosts, func(a, b string) int { return rank(a) - rank(b) })
	return slices.DeleteFunc(slices.Insert(hosts, 0, p.Spec.Network.ServiceAddress), func(host string) bool { return plane.CheckHost(host) != nil })
}
