package testenv

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// A Loopback is a network in which only the addresses that a test has routed exist, and each leads to this machine.
type Loopback struct {
	routes sync.Map
	hosts  sync.Map
	names  sync.Map
}

// Route sends connections for host:port to a port on the loopback interface.
func (l *Loopback) Route(address string, port int) { l.routes.Store(address, port) }

// RouteHost sends the connections for each of a host's ports that has no route to the same port on the loopback interface.
func (l *Loopback) RouteHost(host string) { l.hosts.Store(host, true) }

// Unroute makes an address refuse connections again.
func (l *Loopback) Unroute(address string) { l.routes.Delete(address) }

// Name makes a name resolve. With no addresses, it stops resolving.
func (l *Loopback) Name(name string, addresses ...netip.Addr) { l.names.Store(name, addresses) }

// DialContext implements dial.Network.
func (l *Loopback) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if port, ok := l.routes.Load(address); ok {
		return new(net.Dialer).DialContext(ctx, network, fmt.Sprint("127.0.0.1:", port))
	}
	host, port, _ := net.SplitHostPort(address)
	if _, ok := l.hosts.Load(host); ok {
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}
	if net.ParseIP(host) == nil {
		if _, err := l.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

// LookupNetIP implements dial.Network.
func (l *Loopback) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	stored, _ := l.names.Load(host)
	if addresses, _ := stored.([]netip.Addr); len(addresses) > 0 {
		return append([]netip.Addr(nil), addresses...), nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}
