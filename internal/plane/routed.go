package plane

import (
	"slices"
	"strings"
)

// RoutedNames are the names that an Ingress or a Gateway leads to a control plane, by where each leads.
type RoutedNames struct {
	// API leads to the API server. Pods and Tunnel lead to the node proxy's sidecar.
	API, Pods, Tunnel []string
}

// AskedNames are the names that the spec asks of its router, the hostname first. There are none without a router.
func (p *Plane) AskedNames(record Record) RoutedNames {
	if !p.Routed.IsSet() {
		return RoutedNames{}
	}
	var asked RoutedNames
	asked.add(&asked.API, p.Routed.Host)
	// An endpoint that Hangar has put into the spec follows the hostname, so nobody asks for it.
	isHangars := p.Stated == record.Endpoint && record.IsAllocated()
	if !isHangars {
		asked.add(&asked.API, p.Stated.Host)
	}
	asked.add(&asked.Pods, p.NodeProxy.Name)
	asked.add(&asked.Tunnel, p.NodeProxy.TunnelName)
	return asked
}

// UsedNames are AskedNames, and after them the former ones that workers may still use.
func (p *Plane) UsedNames(record Record) RoutedNames {
	used := p.AskedNames(record)
	if !p.Routed.IsSet() {
		return used
	}
	for _, endpoint := range append([]Endpoint{record.Endpoint}, record.Former...) {
		used.add(&used.API, endpoint.Host)
	}
	if p.NodeProxy.IsOn() {
		used.add(&used.Pods, record.NodeProxy.Names...)
	}
	if p.NodeProxy.TunnelName != "" {
		used.add(&used.Tunnel, record.NodeProxy.TunnelNames...)
	}
	return used
}

// add puts hosts on one of the three lists. It leaves out IP addresses, and names that lead somewhere already.
func (n *RoutedNames) add(list *[]string, hosts ...string) {
	for _, host := range hosts {
		name := strings.ToLower(host)
		if IsName(name) && !slices.Contains(n.All(), name) {
			*list = append(*list, name)
		}
	}
}

// All joins the lists.
func (n RoutedNames) All() []string { return slices.Concat(n.API, n.Pods, n.Tunnel) }

// Only leaves out the names that are not among those.
func (n RoutedNames) Only(held []string) RoutedNames {
	only := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(held, name) })
	}
	return RoutedNames{API: only(n.API), Pods: only(n.Pods), Tunnel: only(n.Tunnel)}
}
