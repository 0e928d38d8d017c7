package nodeproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

const (
	// bufferSize is what each connection keeps for each direction. It is the size of the outer session's records too.
	bufferSize = 8 << 10
	// acceptPause follows a failure to accept, such as having no file descriptor left.
	acceptPause = 100 * time.Millisecond
)

// KeepAlive finds a peer that has vanished within a minute, and keeps a quiet watch alive in a cloud's load balancer.
var KeepAlive = net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 10 * time.Second, Count: 3}

// Limits bound what a proxy's callers can use up.
type Limits struct {
	// Connections is how many may be open on each route. One more is closed at once.
	Connections int
	// Handshake is the time in which a connection must have been led on. A caller has as long to end one after the destination has.
	Handshake time.Duration
	// Drain is how long open connections to the API server go on after the proxy has been told to stop, and TunnelDrain those of the tunnel.
	Drain, TunnelDrain time.Duration
}

func (l Limits) drainOf(route string) time.Duration {
	if route == tunnelRoute {
		return l.TunnelDrain
	}
	return l.Drain
}

// An end is one side of a connection that is carried.
type end struct {
	socket *socket
	// outer is the session on that socket. It is nil on the side that is not wrapped.
	outer *tls.Conn
}

// content reads and writes the inner session's bytes.
func (e end) content() net.Conn {
	if e.outer != nil {
		return e.outer
	}
	return e.socket
}

// closeWrite tells the peer that no more will be sent. A wrapped side says so within TLS, since a router may take TCP's half close for the end.
func (e end) closeWrite() error {
	if err := e.socket.flush(); err != nil {
		return err
	}
	if e.outer == nil {
		return e.socket.tcp.CloseWrite()
	}
	// TLS leaves a deadline behind that has passed.
	return errors.Join(e.outer.CloseWrite(), e.socket.SetWriteDeadline(time.Time{}), e.socket.flush())
}

// A route leads the connections of one listener to one destination.
type route struct {
	// name is "api" or "tunnel".
	name     string
	listener net.Listener
	// connect gives the two ends to join.
	connect func(ctx context.Context, accepted *socket) (caller, destination end, err error)
}

// A relay serves one route.
type relay struct {
	route
	limits  Limits
	metrics routeMetrics
	// logging lets a flood of failures make one line a second.
	logging rate.Sometimes
}

// serveRoutes relays connections until the context ends, and then drains them.
func serveRoutes(ctx context.Context, routes []route, limits Limits, metrics *Metrics) {
	var serving sync.WaitGroup
	for _, one := range routes {
		r := &relay{route: one, limits: limits, metrics: metrics.of(one.name), logging: rate.Sometimes{Interval: time.Second}}
		serving.Go(func() { r.serve(ctx) })
	}
	serving.Wait()
}

func (r *relay) serve(ctx context.Context) {
	context.AfterFunc(ctx, func() { _ = r.listener.Close() }) // that ends the loop below
	// The connections outlive ctx by the time of the drain.
	lifetime, cut := context.WithCancel(context.WithoutCancel(ctx))
	defer cut()

	var open sync.WaitGroup
	places := make(chan struct{}, r.limits.Connections)
	for {
		accepted, err := asSocket(r.listener.Accept())
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			r.warn("Cannot accept a connection", err)
			time.Sleep(acceptPause)
			continue
		}
		select {
		case places <- struct{}{}:
			open.Go(func() {
				defer func() { <-places }()
				r.carry(lifetime, accepted)
			})
		default:
			r.metrics.refused.Inc()
			r.warn("Refusing a connection", errors.New("as many are open as maxConnections allows"))
			_ = accepted.Close() // nothing was sent
		}
	}

	deadline := time.AfterFunc(r.limits.drainOf(r.name), cut)
	defer deadline.Stop()
	open.Wait()
}

// carry leads one connection on, and copies in both directions until both have ended, or the context has.
func (r *relay) carry(ctx context.Context, accepted *socket) {
	r.metrics.open.Inc()
	defer r.metrics.open.Dec()

	handshake, cancel := context.WithTimeout(ctx, r.limits.Handshake)
	caller, destination, err := r.connect(handshake, accepted)
	cancel()
	if err != nil {
		r.metrics.failed.Inc()
		r.warn("Cannot lead a connection on", err)
		_ = accepted.Close() // nothing of the caller's was carried
		return
	}
	r.metrics.carried.Inc()
	join(caller.socket, destination.socket)

	closeBoth := sync.OnceFunc(func() {
		// What could be delivered has been.
		_ = caller.socket.Close()
		_ = destination.socket.Close()
	})
	defer closeBoth()
	stopWatching := context.AfterFunc(ctx, closeBoth)
	defer stopWatching()

	copyOrClose := func(to, from end, bytes prometheus.Counter) {
		if err := copyToEnd(to, from, bytes); err != nil {
			closeBoth()
		}
	}
	var directions sync.WaitGroup
	directions.Go(func() { copyOrClose(destination, caller, r.metrics.requestBytes) })
	copyOrClose(caller, destination, r.metrics.responseBytes)
	// A caller that never hangs up must not keep its place once the destination has.
	_ = caller.socket.SetReadDeadline(time.Now().Add(r.limits.Handshake)) // it fails only if that is closed
	directions.Wait()
}

// copyToEnd copies one direction, and passes its end on as a half close. It counts as it goes, since a watch may last for hours.
func copyToEnd(to, from end, bytes prometheus.Counter) error {
	buffer := make([]byte, bufferSize)
	for {
		size, err := from.content().Read(buffer)
		if size > 0 {
			if _, err := to.content().Write(buffer[:size]); err != nil {
				return err
			}
			bytes.Add(float64(size))
		}
		if errors.Is(err, io.EOF) {
			return to.closeWrite()
		}
		if err != nil {
			return err
		}
	}
}

func (r *relay) warn(message string, err error) {
	r.logging.Do(func() { slog.Warn(message, "route", r.name, "cause", err) })
}
