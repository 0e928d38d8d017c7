package nodeproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// CheckInterval is how often a proxy that works checks its path. One that does not work checks every retryInterval.
	CheckInterval = 30 * time.Second
	retryInterval = time.Second

	// A router may pick a pod that has just stopped. Nothing of the caller's has been sent by then, so it is safe to dial again.
	dialAttempts = 3
	dialPause    = 100 * time.Millisecond

	// apiServerName is in the certificate of every API server.
	apiServerName = "kubernetes.default.svc"
)

var dialer = net.Dialer{KeepAliveConfig: KeepAlive}

// A Node is the proxy on a worker. It holds no key and no token, and makes no request to the API.
type Node struct {
	// Router is the shared address, as host:port.
	Router string
	// CAFile is read for each connection, so a rotation of the CA needs no restart.
	CAFile string
	// Tunnel has no name in a cluster without one.
	API, Tunnel Outlet
	Limits      Limits
	Metrics     *Metrics
	// Report is told the outcome of each check.
	Report func(error)
}

// An Outlet is one address that the proxy listens on, with the name under which the router gets its connections.
type Outlet struct{ Address, Name string }

// Serve runs until the context ends and the connections have drained.
//
// A new proxy starts beside the one that it replaces, and shares its ports. So it takes no connection before it has shown that it can carry one.
func (n Node) Serve(ctx context.Context) {
	routes, err := n.open(ctx)
	for err != nil {
		n.Report(err)
		if !pause(ctx, retryInterval) {
			return
		}
		routes, err = n.open(ctx)
	}
	var checking sync.WaitGroup
	checking.Go(func() { n.keepChecking(ctx) })
	serveRoutes(ctx, routes, n.Limits, n.Metrics)
	checking.Wait()
}

// open listens, if the router leads to the cluster.
func (n Node) open(ctx context.Context) ([]route, error) {
	wrapped := func(ctx context.Context) (net.Conn, error) {
		toSidecar, err := n.wrap(ctx, n.API.Name)
		return toSidecar.outer, err
	}
	if err := n.check(ctx, wrapped); err != nil {
		return nil, err
	}
	api, err := n.listen(ctx, apiRoute, n.API)
	if err != nil {
		return nil, err
	}
	if n.Tunnel.Name == "" {
		return []route{api}, nil
	}
	tunnel, err := n.listen(ctx, tunnelRoute, n.Tunnel)
	if err != nil {
		return nil, errors.Join(err, api.listener.Close())
	}
	return []route{api, tunnel}, nil
}

func (n Node) listen(ctx context.Context, name string, outlet Outlet) (route, error) {
	listener, err := ListenShared(ctx, outlet.Address)
	wrap := func(ctx context.Context, accepted *socket) (caller, destination end, err error) {
		destination, err = n.wrap(ctx, outlet.Name)
		return end{socket: accepted}, destination, err
	}
	return route{name: name, listener: listener, connect: wrap}, err
}

// wrap opens an outer session under that name.
func (n Node) wrap(ctx context.Context, name string) (end, error) {
	ca, err := os.ReadFile(n.CAFile)
	if err != nil {
		return end{}, err
	}
	for attempt := 1; ; attempt++ {
		wrapped, err := n.wrapOnce(ctx, name, ca)
		if err == nil {
			return wrapped, nil
		}
		if attempt == dialAttempts || !pause(ctx, dialPause) {
			return end{}, fmt.Errorf("%s does not lead the name %s to this cluster: %w", n.Router, name, err)
		}
	}
}

func (n Node) wrapOnce(ctx context.Context, name string, ca []byte) (end, error) {
	// A pod that has gone may swallow packets, and must not take all the time.
	ctx, cancel := context.WithTimeout(ctx, n.Limits.Handshake/2)
	defer cancel()
	toRouter, err := asSocket(dialer.DialContext(ctx, "tcp", n.Router))
	if err != nil {
		return end{}, err
	}
	session, err := Wrap(ctx, toRouter, name, ca)
	return end{socket: toRouter, outer: session}, err
}

// keepChecking goes the way that a pod's connection does, from the worker's address on.
func (n Node) keepChecking(ctx context.Context) {
	asPod := func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", n.API.Address) }
	for {
		err := n.check(ctx, asPod)
		n.Report(err)
		interval := CheckInterval
		if err != nil {
			interval = retryInterval
		}
		if !pause(ctx, interval) {
			return
		}
	}
}

// check shows that the tunnel's name leads to the sidecar, and that the cluster's API server shakes hands at the end of that way.
func (n Node) check(ctx context.Context, toAPIServer func(context.Context) (net.Conn, error)) error {
	ctx, cancel := context.WithTimeout(ctx, n.Limits.Handshake)
	defer cancel()
	connection, err := toAPIServer(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }() // nothing is sent on it
	if err := n.greet(ctx, connection); err != nil {
		return fmt.Errorf("the API server does not answer through %s under the name %s: %w", n.Router, n.API.Name, err)
	}
	if n.Tunnel.Name == "" {
		return nil
	}
	tunnel, err := n.wrap(ctx, n.Tunnel.Name)
	if err != nil {
		return err
	}
	_ = tunnel.outer.Close() // nothing is sent on it
	return nil
}

func (n Node) greet(ctx context.Context, connection net.Conn) error {
	ca, err := os.ReadFile(n.CAFile)
	if err != nil {
		return err
	}
	roots, err := poolOf(ca)
	if err != nil {
		return err
	}
	return tls.Client(connection, &tls.Config{ServerName: apiServerName, RootCAs: roots, MinVersion: tls.VersionTLS12}).HandshakeContext(ctx)
}

// ListenShared listens at an address that another process of the same user may have too. The kernel shares out the connections.
func ListenShared(ctx context.Context, address string) (net.Listener, error) {
	share := func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(err, optionErr)
	}
	config := net.ListenConfig{Control: share, KeepAliveConfig: KeepAlive}
	config.SetMultipathTCP(false) // older kernels do not share such a socket
	return config.Listen(ctx, "tcp", address)
}

// pause waits, and says whether the context still lasts.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
