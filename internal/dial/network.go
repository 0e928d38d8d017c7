// Package dial reaches the servers that users name, which may be anything: it bounds their replies, and says why one did not answer.
package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// A Network opens connections and looks names up. Every address that Hangar takes from an object goes through one.
type Network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// System is the network of the machine that Hangar runs on.
func System() Network {
	return struct {
		*net.Dialer
		*net.Resolver
	}{&net.Dialer{Control: refuseLinkLocal}, net.DefaultResolver}
}

// refuseLinkLocal keeps users' addresses, and names that lead there, away from a cloud's metadata service.
func refuseLinkLocal(_, address string, _ syscall.RawConn) error {
	if target, err := netip.ParseAddrPort(address); err != nil || target.Addr().Unmap().IsLinkLocalUnicast() {
		return errors.New("a link-local address is never dialled")
	}
	return nil
}

// Resolve gives the addresses of a host, which may be one itself, in a stable order.
func Resolve(ctx context.Context, network Network, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	addresses, err := network.LookupNetIP(ctx, "ip", host)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
}
