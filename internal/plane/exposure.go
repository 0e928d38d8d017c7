package plane

import (
	"slices"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// An Offer is the address that an engine has got for a control plane, before anything is published.
type Offer struct {
	// Endpoint has its port once the Service exists, and its host as soon as there is one.
	Endpoint Endpoint
	// Direct are the addresses that lead to the Service alone, best first. APIPort and TunnelPort are its ports there.
	Direct              []string
	APIPort, TunnelPort int32
	// Internal is true if Direct holds only cluster IPs, which workers usually cannot reach.
	Internal bool

	// IsOutdated is true if the Service is not as the spec asks. No endpoint is then taken from it.
	IsOutdated bool

	// Shared is true if the endpoint is an address that many share, and that routes by the server name in TLS.
	Shared bool
	// SharedTunnelPort is where that address routes the tunnel, if it does.
	SharedTunnelPort int32
	// NodeProxy leads the agents through that address, if it is on.
	NodeProxy NodeProxy
}

// Hosts are all the names and addresses in the offer.
func (o Offer) Hosts() []string { return append([]string{o.Endpoint.Host}, o.Direct...) }

// Exposure says where each kind of client reaches a control plane. NewExposure is the one place that knows how
// a load balancer, a node port and a shared router differ, so the steps after it need not.
type Exposure struct {
	// IsComplete is true once there is both an endpoint and a Service. The certificates and the add-ons need both.
	IsComplete bool
	// API is the published endpoint, which Cluster API and kubeconfigs use.
	API Endpoint
	// Nodes is where the cluster's own nodes call the API server.
	Nodes Endpoint
	// Tunnel is where the tunnel's agents dial.
	Tunnel Endpoint
	// Pods are the candidates for the backends of the kubernetes Service, best first. None needs a server name.
	Pods []Endpoint
	// PodsObstacle says why pods will not get through, whatever those resolve to. Its state is Unknown if nothing is in the way.
	PodsObstacle Verdict
	// Direct are the addresses that lead to the Service alone.
	Direct []string
	// Hosts are the names and addresses, from the Service and from Cluster API's objects, that the API server must serve.
	Hosts []string
}

// NewExposure combines the published endpoint, the engine's offer and spec.network.advertiseAddress, which may be empty.
func NewExposure(published Endpoint, hosts []string, offer Offer, advertised string) Exposure {
	nodes := published
	if advertised != "" {
		nodes = Endpoint{Host: advertised, Port: offer.APIPort}
	}
	exposure := Exposure{
		IsComplete: published.IsSet() && offer.APIPort != 0,
		API:        published,
		Nodes:      nodes,
		Tunnel:     Endpoint{Host: nodes.Host, Port: offer.TunnelPort},
		Pods:       []Endpoint{nodes},
		Direct:     offer.Direct,
		Hosts:      hosts,
	}
	if advertised == "" {
		exposure.Pods = offer.podCandidates(published)
		exposure.PodsObstacle = offer.podsObstacle()
	}
	switch {
	case offer.NodeProxy.IsOn():
		exposure.Tunnel = offer.NodeProxy.Tunnel()
		exposure.Hosts = append(slices.Clone(hosts), exposure.Tunnel.Host) // the agents look for it in the certificate
	case offer.SharedTunnelPort != 0:
		exposure.Tunnel = Endpoint{Host: offer.Endpoint.Host, Port: offer.SharedTunnelPort}
	case offer.Shared && advertised == "" && len(offer.Direct) > 0:
		exposure.Tunnel.Host = offer.Direct[0]
	}
	return exposure
}

// Through returns the exposure with the node proxy as the one backend of the kubernetes Service.
func (e Exposure) Through(proxy NodeProxy) Exposure {
	e.Pods = []Endpoint{proxy.API()}
	e.PodsObstacle = Verdict{}
	return e
}

// DependsOnDNS says whether the backends of the kubernetes Service can change without any object changing.
func (e Exposure) DependsOnDNS() bool { return len(e.Pods) > 0 && IsName(e.Pods[0].Host) }

func (o Offer) podCandidates(published Endpoint) (candidates []Endpoint) {
	if !o.Shared {
		candidates = append(candidates, published)
	}
	// A cluster IP is a last resort behind a shared address, and must not replace a name's last good answer.
	wouldReplaceName := !o.Shared && o.Internal && IsName(published.Host)
	if wouldReplaceName {
		return candidates
	}
	for _, host := range o.Direct {
		candidates = append(candidates, Endpoint{Host: host, Port: o.APIPort})
	}
	return candidates
}

func (o Offer) podsObstacle() Verdict {
	hasOwnAddress := len(o.Direct) > 0 && !o.Internal
	if !o.Shared || hasOwnAddress {
		return Verdict{}
	}
	who := "Pods send no server name when they call the kubernetes Service"
	if o.TunnelPort != 0 && o.SharedTunnelPort == 0 {
		who += ", and an Ingress does not carry the tunnel"
	}
	return Wait(v1alpha2.ReasonAdvertiseAddressNeeded,
		"%s, so %s cannot route them. Set spec.addons.nodeProxy: {}, which leads them through it. "+
			"Or set spec.network.advertiseAddress to an IP address at which workers reach port %d of the Service.", who, o.Endpoint.Host, o.APIPort)
}
