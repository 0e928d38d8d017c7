package plane

import (
	"errors"
	"net"
	"net/netip"
	"slices"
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
	host = strings.ToLower(host)
	if err != nil || number == 0 || !IsName(host) {
		return Endpoint{}, errors.New("must be a DNS name, with an optional :port")
	}
	return Endpoint{Host: host, Port: int32(number)}, nil
}

// IsName says whether a host is a DNS name, and not an IP address.
func IsName(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && CheckHost(host) == nil
}

// SortEndpoints returns each of them once, in a stable order.
func SortEndpoints(endpoints []Endpoint) []Endpoint {
	byText := func(a, b Endpoint) int { return strings.Compare(a.String(), b.String()) }
	return slices.Compact(slices.SortedFunc(slices.Values(endpoints), byText))
}
