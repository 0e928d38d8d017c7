package plane

import (
	"fmt"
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
		return fmt.Errorf("must be an IP address or a DNS name, with no port")
	}
	return nil
}

// An Offer is the address that an engine has for a control plane.
type Offer struct {
	// Endpoint has its port at once, and its host as soon as there is one.
	Endpoint Endpoint
	// Hosts are all the addresses that lead to the Service from outside.
	Hosts []string
}

// Reach is how a control plane is reached, once its endpoint is settled.
type Reach struct {
	Endpoint Endpoint
	// Hosts are the names and addresses, from the Service and from Cluster API's objects, that the API server must serve.
	Hosts []string
	Offer Offer
}
