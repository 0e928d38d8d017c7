package readiness

import (
	"context"
	"net"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/nodeproxy"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// asPodTimeout is short, since the rest of the pass waits for it.
const asPodTimeout = 2 * time.Second

// Backend makes a pod's request at a backend of the kubernetes Service.
func Backend(ctx context.Context, inside *tenant.Client, p *plane.Plane, backend plane.Endpoint) plane.Verdict {
	return asPod(ctx, inside, p, backend, func(ctx context.Context, network dial.Network, _ []byte) (net.Conn, error) {
		return network.DialContext(ctx, "tcp", backend.String())
	})
}

// NodeProxyRoute makes a pod's request through the router and the sidecar, as a worker's proxy would carry it. Like that, it tries the tunnel's name too.
func NodeProxyRoute(ctx context.Context, inside *tenant.Client, p *plane.Plane) plane.Verdict {
	return asPod(ctx, inside, p, p.Routed, func(ctx context.Context, network dial.Network, ca []byte) (net.Conn, error) {
		wrap := func(name string) (net.Conn, error) {
			toRouter, err := network.DialContext(ctx, "tcp", p.Routed.String())
			if err != nil {
				return nil, err
			}
			return nodeproxy.Wrap(ctx, toRouter, name, ca)
		}
		if name := p.NodeProxy.TunnelName; name != "" {
			tunnel, err := wrap(name)
			if err != nil {
				return nil, err
			}
			_ = tunnel.Close() // nothing is sent on it
		}
		return wrap(p.NodeProxy.Name)
	})
}

// asPod asks along a way whether it leads to the same API server. Like a pod, it sends no server name, and expects the Service's IP address in the certificate.
func asPod(ctx context.Context, inside *tenant.Client, p *plane.Plane, way plane.Endpoint, open tenant.Opener) plane.Verdict {
	pod, err := inside.Through(way, p.Network.APIAddresses()[0], open)
	if err == nil {
		defer pod.Close()
		err = isSameCluster(ctx, inside, pod, asPodTimeout)
	}
	return plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonAnswering, ""))
}

// OfWay is the verdict on the pods' way, given what the manager's own request along it came to.
// Silence proves nothing, since workers may reach what the manager cannot. An answer from someone else does.
func OfWay(way, request plane.Verdict) plane.Verdict {
	switch {
	case request.IsDone():
		return way
	case request.Reason == v1alpha2.ReasonWrongCertificate || request.Reason == v1alpha2.ReasonWrongCluster:
		return plane.Retry(request.Reason, "%s That way does not lead to this cluster: %s", way.Message, request.Message)
	default:
		return plane.Skip(request.Reason, "%s The manager cannot prove that way: %s", way.Message, request.Message)
	}
}
