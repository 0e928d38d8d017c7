package nodeproxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
)

// A Sidecar unwraps connections, and leads them to the programs in its own pod.
type Sidecar struct {
	Certificate tls.Certificate
	API, Tunnel Inlet
	Limits      Limits
	Metrics     *Metrics
}

// An Inlet is one listener of the sidecar. Nothing that a caller sends decides where it leads.
type Inlet struct {
	Listener net.Listener
	// Port is the destination's, on the loopback interface.
	Port uint16
}

// Serve runs until the context ends and the connections have drained.
func (s Sidecar) Serve(ctx context.Context) {
	config := outerTLS()
	config.Certificates = []tls.Certificate{s.Certificate}
	serveRoutes(ctx, []route{s.API.route(apiRoute, config), s.Tunnel.route(tunnelRoute, config)}, s.Limits, s.Metrics)
}

func (i Inlet) route(name string, config *tls.Config) route {
	ownPod := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), i.Port).String()
	unwrap := func(ctx context.Context, accepted *socket) (caller, destination end, err error) {
		session := tls.Server(accepted, config)
		if err := session.HandshakeContext(ctx); err != nil {
			return end{}, end{}, err
		}
		dialled, err := asSocket(new(net.Dialer).DialContext(ctx, "tcp", ownPod))
		return end{socket: accepted, outer: session}, end{socket: dialled}, err
	}
	return route{name: name, listener: i.Listener, connect: unwrap}
}
