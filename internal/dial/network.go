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
	}{&net.Dialer{Control: refuseLocal}, net.DefaultResolver}
}

// metadataServices are the addresses of clouds' metadata services that are not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("100.100.100.200"),    // Alibaba Cloud
	netip.MustParseAddr("168.63.129.16"),      // Azure's host agent
	netip.MustParseAddr("192.0.0.192"),        // Oracle Cloud
	netip.MustParseAddr("fd00:c1::a9fe:a9fe"), // Oracle Cloud
	netip.MustParseAddr("fd00:ec2::254"),      // AWS
	netip.MustParseAddr("fd00:ec2::23"),       // AWS's pod identity
	netip.MustParseAddr("fd20:ce::254"),       // Google Cloud
	netip.MustParseAddr("fd00:42::42"),        // Scaleway
	netip.MustParseAddr("fd00:a9fe:a9fe::1"),  // Akamai
}

// refuseLocal keeps users' addresses, and names that lead there, away from the manager's own pod and from a cloud's metadata service.
func refuseLocal(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return CheckAddress(target.Addr())
}

// CheckAddress fails for an address that System refuses.
func CheckAddress(ip netip.Addr) error {
	ip = ip.Unmap().WithZone("")
	switch {
	case ip.IsLoopback() || ip.IsUnspecified():
		return errors.New("a loopback address is never dialled")
	case ip.IsLinkLocalUnicast():
		return errors.New("a link-local address is never dialled")
	case slices.Contains(metadataServices, ip):
		return errors.New("a metadata service's address is never dialled")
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
