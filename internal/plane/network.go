package plane

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const (
	defaultServiceRange = "10.96.0.0/16"
	defaultPodRange     = "10.244.0.0/16"
	defaultDomain       = "cluster.local"
	// dnsOffset is where kubeadm and Talos expect the DNS server in a service range.
	dnsOffset = 10
)

// Network is the addressing inside a tenant. In each list, the primary family comes first.
type Network struct {
	Services Ranges       `json:"services"`
	Pods     Ranges       `json:"pods"`
	Domain   string       `json:"domain"`
	DNS      []netip.Addr `json:"dns"`
}

// Ranges holds one range, or one of each family.
type Ranges []netip.Prefix

// String is the form that Kubernetes' flags take.
func (r Ranges) String() string { return strings.Join(Strings(r), ",") }

// Contains says whether one of the ranges holds the address.
func (r Ranges) Contains(ip netip.Addr) bool {
	return slices.ContainsFunc(r, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// Covers says whether each of those ranges lies within the one at the same place in this list.
func (r Ranges) Covers(inner Ranges) bool {
	for i, prefix := range inner {
		if i >= len(r) || r[i].Bits() > prefix.Bits() || !r[i].Contains(prefix.Addr()) {
			return false
		}
	}
	return true
}

// APIAddresses are the addresses of the kubernetes Service, one for each range.
func (n Network) APIAddresses() []netip.Addr {
	addresses := make([]netip.Addr, len(n.Services))
	for i, prefix := range n.Services {
		addresses[i] = prefix.Addr().Next()
	}
	return addresses
}

// Strings spells each value.
func Strings[T interface{ String() string }](values []T) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return texts
}

func resolveNetwork(from clusterv1.ClusterNetwork, spec v1alpha2.Settings) (Network, field.ErrorList) {
	path := field.NewPath("Cluster", "spec", "clusterNetwork")
	services, problems := ParseRanges(from.Services.CIDRBlocks, defaultServiceRange, path.Child("services", "cidrBlocks"))
	pods, podProblems := ParseRanges(from.Pods.CIDRBlocks, defaultPodRange, path.Child("pods", "cidrBlocks"))
	problems = append(problems, podProblems...)

	network := Network{Services: services, Pods: pods, Domain: cmp.Or(from.ServiceDomain, defaultDomain)}
	if len(validation.IsDNS1123Subdomain(network.Domain)) > 0 {
		problems = append(problems, field.Invalid(path.Child("serviceDomain"), network.Domain, "must be a DNS name in lower case"))
	}
	if len(problems) > 0 {
		return network, problems
	}
	for i, prefix := range services {
		if !prefix.Contains(advance(prefix.Addr(), dnsOffset)) {
			return network, field.ErrorList{field.Invalid(path.Child("services", "cidrBlocks").Index(i), prefix.String(), "must hold at least 16 addresses")}
		}
	}
	network.DNS, problems = resolveDNS(network, spec)
	return network, problems
}

// ParseRanges reads one range, or one of each family. Without any, it gives the fallback.
func ParseRanges(blocks []string, fallback string, path *field.Path) (ranges Ranges, problems field.ErrorList) {
	if len(blocks) == 0 {
		blocks = []string{fallback}
	}
	for i, block := range blocks {
		prefix, err := netip.ParsePrefix(block)
		if err != nil || prefix.Addr().Is4In6() {
			problems = append(problems, field.Invalid(path.Index(i), block, "must be a range, such as "+fallback))
			continue
		}
		ranges = append(ranges, prefix.Masked())
	}
	areTwoOfOneFamily := len(ranges) == 2 && ranges[0].Addr().Is4() == ranges[1].Addr().Is4()
	if len(ranges) > 2 || areTwoOfOneFamily {
		problems = append(problems, field.Invalid(path, blocks, "must be one range, or one of each IP family"))
	}
	return ranges, problems
}

func resolveDNS(network Network, spec v1alpha2.Settings) (addresses []netip.Addr, problems field.ErrorList) {
	texts, path := spec.Network.DNSServiceIPs, field.NewPath("spec", "network", "dnsServiceIPs")
	if onAddon := orZero(spec.Addons.CoreDNS).DNSServiceIPs; len(onAddon) > 0 {
		path = field.NewPath("spec", "addons", "coreDNS", "dnsServiceIPs")
		if len(texts) > 0 && !slices.Equal(texts, onAddon) {
			return nil, field.ErrorList{field.Invalid(path, onAddon, "must equal spec.network.dnsServiceIPs, or be left out")}
		}
		texts = onAddon
	}
	if len(texts) == 0 {
		ranges := network.Services[:1]
		if spec.Addons.Talos != nil { // Talos gives its kubelets a server in each range
			ranges = network.Services
		}
		for _, prefix := range ranges {
			addresses = append(addresses, advance(prefix.Addr(), dnsOffset))
		}
		return addresses, nil
	}
	for i, text := range texts {
		ip, err := netip.ParseAddr(text)
		sameFamily := func(other netip.Addr) bool { return other.Is4() == ip.Is4() }
		switch {
		case err != nil || !network.Services.Contains(ip):
			problems = append(problems, field.Invalid(path.Index(i), text, "must be an IP address in the service range "+network.Services.String()))
		case slices.Contains(network.APIAddresses(), ip) || slices.Contains(network.APIAddresses(), ip.Next()):
			problems = append(problems, field.Invalid(path.Index(i), text, "is reserved: a range's first two addresses are the network's and the API server's"))
		case spec.Addons.CoreDNS != nil && slices.ContainsFunc(addresses, sameFamily):
			problems = append(problems, field.Invalid(path.Index(i), text, "CoreDNS's Service can have only one address of each IP family"))
		}
		addresses = append(addresses, ip)
	}
	return addresses, problems
}

func advance(ip netip.Addr, steps int) netip.Addr {
	for range steps {
		ip = ip.Next()
	}
	return ip
}
