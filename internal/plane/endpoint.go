package plane

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// An Endpoint is a host and a port. Without a host it is unset, whatever its port.
type Endpoint struct {
	Host string `json:"host"`
	Port int32  `json:"port"`
}

// IsSet says whether the endpoint has a host.
func (e Endpoint) IsSet() bool { return e.Host != "" }

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// URL is the address of an API server at the endpoint.
func (e Endpoint) URL() string { return "https://" + e.String() }

// CheckHost accepts an IP address or a DNS name, with no port, scheme or zone.
func CheckHost(host string) error {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" {
		return nil
	}
	if len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0 {
		return errors.New("must be an IP address or a DNS name, with no port")
	}
	return nil
}

// ParseEndpoint reads host:port.
func ParseEndpoint(text string) (Endpoint, error) {
	host, port, _ := net.SplitHostPort(text)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || CheckHost(host) != nil {
		return Endpoint{}, errors.New("must be host:port, with no scheme")
	}
	return Endpoint{Host: host, Port: int32(number)}, nil
}

// ParseRouted reads the hostname of an Ingress or a Gateway: a DNS name, with a port unless that is 443.
func ParseRouted(text string) (Endpoint, error) {
	host, port, hasPort := strings.Cut(text, ":")
	number, err := strconv.ParseUint(port, 10, 16)
	if !hasPort {
		number, err = 443, nil
	}
	if host = strings.ToLower(host); err != nil || number == 0 || !IsName(host) {
		return Endpoint{}, errors.New("must be a DNS name, with an optional :port")
	}
	return Endpoint{Host: host, Port: int32(number)}, nil
}

// IsName says whether a host is a DNS name, and not an IP address.
func IsName(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && CheckHost(host) == nil
}

// An Offer is the address that an engine has for a control plane.
type Offer struct {
	// Endpoint has its port once the Service exists, and its host as soon as there is one.
	Endpoint Endpoint
	// Direct are the addresses that lead to the Service alone, best first. APIPort and TunnelPort are its ports there.
	Direct              []string
	APIPort, TunnelPort int32
	// Internal is true if Direct holds only cluster IPs, which workers usually cannot reach.
	Internal bool

	// Shared is true if the endpoint is an address that many share, and that routes by the server name in TLS.
	Shared bool
	// SharedTunnelPort is where that address routes the tunnel, if it does.
	SharedTunnelPort int32
}

// Hosts are all the names and addresses in the offer.
func (o Offer) Hosts() []string { return append([]string{o.Endpoint.Host}, o.Direct...) }

// Reach is how a control plane is reached, once its endpoint is settled.
type Reach struct {
	Endpoint Endpoint
	// Hosts are the names and addresses, from the Service and from Cluster API's objects, that the API server must serve.
	Hosts []string
	Offer Offer
	// Advertised is the address that the user gave for the cluster's own nodes and pods.
	Advertised string
}

// Inside is where the cluster's own nodes call the API server.
func (r Reach) Inside() Endpoint {
	if r.Advertised != "" {
		return Endpoint{Host: r.Advertised, Port: r.Offer.APIPort}
	}
	return r.Endpoint
}

// Tunnel is where the tunnel's agents dial.
func (r Reach) Tunnel() Endpoint {
	switch offer := r.Offer; {
	case offer.SharedTunnelPort != 0:
		return Endpoint{Host: offer.Endpoint.Host, Port: offer.SharedTunnelPort}
	case offer.Shared && r.Advertised == "" && len(offer.Direct) > 0:
		return Endpoint{Host: offer.Direct[0], Port: offer.TunnelPort}
	default:
		return Endpoint{Host: r.Inside().Host, Port: offer.TunnelPort}
	}
}
