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
	asked.API = asked.withNew(asked.API, p.Routed.Host)
	// An endpoint that Hangar has put into the spec follows the hostname, so nobody asks for it.
	isHangars := p.Stated == record.Endpoint && record.IsAllocated()
	if !isHangars {
		asked.API = asked.withNew(asked.API, p.Stated.Host)
	}
	asked.Pods = asked.withNew(asked.Pods, p.NodeProxy.Name)
	asked.Tunnel = asked.withNew(asked.Tunnel, p.NodeProxy.TunnelName)
	return asked
}

// UsedNames are AskedNames, and after them the former ones that workers may still use.
func (p *Plane) UsedNames(record Record) RoutedNames {
	used := p.AskedNames(record)
	if !p.Routed.IsSet() {
		return used
	}
	for _, endpoint := range append([]Endpoint{record.Endpoint}, record.Former...) {
		used.API = used.withNew(used.API, endpoint.Host)
	}
	if p.NodeProxy.IsOn() {
		used.Pods = used.withNew(used.Pods, record.NodeProxy.Names...)
	}
	if p.NodeProxy.TunnelName != "" {
		used.Tunnel = used.withNew(used.Tunnel, record.NodeProxy.TunnelNames...)
	}
	return used
}

// withNew adds to one of the lists those hosts that are names, and are in none of the lists yet.
func (n RoutedNames) withNew(list []string, hosts ...string) []string {
	for _, host := range hosts {
		name := strings.ToLower(host)
		if IsName(name) && !slices.Contains(n.All(), name) && !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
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
