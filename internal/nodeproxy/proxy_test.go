package nodeproxy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/nodeproxy"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

const patience = time.Minute

var roomy = nodeproxy.Limits{Connections: 100, Handshake: patience, Drain: time.Hour, TunnelDrain: time.Hour}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T) net.Listener {
	listener := must(nodeproxy.ListenShared(t.Context(), "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// freeAddress is one that nothing listens on yet.
func freeAddress(t *testing.T) string {
	listener := listen(t)
	_ = listener.Close()
	return listener.Addr().String()
}

func each(listener net.Listener, handle func(net.Conn)) {
	for {
		connection, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = connection.Close() }()
			handle(connection)
		}()
	}
}

// A cluster is a sidecar with its two destinations, behind a router that goes by the name alone.
type cluster struct {
	*WithT
	t       *testing.T
	ca      pki.Authority
	caFile  string
	sidecar nodeproxy.Sidecar
	router  string
	// routes lead from a name to an address.
	routes sync.Map
}

func (c *cluster) issue(user string, hosts ...string) tls.Certificate {
	pair := must(pki.Leaf{Issuer: c.ca, User: user, Hosts: hosts}.Issue(time.Now()))
	return must(tls.X509KeyPair(pair.Cert, pair.Key))
}

// newCluster has an API server that answers with the name in the caller's certificate, and a tunnel that echoes, and then says bye.
func newCluster(t *testing.T, limits nodeproxy.Limits) *cluster {
	c := &cluster{WithT: NewWithT(t), t: t, ca: must(pki.NewAuthority("kubernetes", time.Now())), caFile: filepath.Join(t.TempDir(), "ca.crt")}
	c.SetDefaultEventuallyTimeout(patience)
	c.Expect(os.WriteFile(c.caFile, c.ca.Bundle(), 0o600)).To(Succeed())

	api, tunnel, router := listen(t), listen(t), listen(t)
	serving := &tls.Config{Certificates: []tls.Certificate{c.issue("api", "kubernetes.default.svc", "10.96.0.1")}, ClientAuth: tls.RequestClientCert}
	go each(api, func(plain net.Conn) {
		session := tls.Server(plain, serving)
		if session.Handshake() == nil && len(session.ConnectionState().PeerCertificates) > 0 {
			_, _ = fmt.Fprint(session, session.ConnectionState().PeerCertificates[0].Subject.CommonName)
		}
	})
	go each(tunnel, func(connection net.Conn) {
		_, _ = io.Copy(connection, connection)
		_, _ = fmt.Fprint(connection, "bye")
	})
	go each(router, c.route)

	inlet := func(to net.Listener) nodeproxy.Inlet {
		return nodeproxy.Inlet{Listener: listen(t), Port: netip.MustParseAddrPort(to.Addr().String()).Port()}
	}
	c.sidecar = nodeproxy.Sidecar{Certificate: c.issue("sidecar", nodeproxy.SidecarName), API: inlet(api), Tunnel: inlet(tunnel), Limits: limits, Metrics: nodeproxy.NewMetrics()}
	go c.sidecar.Serve(t.Context())
	c.router = router.Addr().String()
	c.routes.Store("pods.test", c.sidecar.API.Listener.Addr().String())
	c.routes.Store("tunnel.test", c.sidecar.Tunnel.Listener.Addr().String())
	return c
}

// eavesdropper reads a ClientHello, and lets no answer out.
type eavesdropper struct {
	net.Conn
	heard io.Reader
}

func (e eavesdropper) Read(into []byte) (int, error) { return e.heard.Read(into) }
func (eavesdropper) Write([]byte) (int, error)       { return 0, io.ErrClosedPipe }

func (c *cluster) route(caller net.Conn) {
	var hello bytes.Buffer
	var name string
	_ = tls.Server(eavesdropper{caller, io.TeeReader(caller, &hello)}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name = info.ServerName
		return nil, errors.New("heard enough")
	}}).Handshake()
	address, isRouted := c.routes.Load(name)
	if !isRouted {
		return
	}
	backend, err := net.Dial("tcp", address.(string))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(backend, io.MultiReader(&hello, caller))
		_ = backend.Close()
	}()
	_, _ = io.Copy(caller, backend)
}

// A worker is a running proxy.
type worker struct {
	nodeproxy.Node
	stop    context.CancelFunc
	ended   chan struct{}
	outcome atomic.Value
}

func (w *worker) status() any { return w.outcome.Load() }

func (c *cluster) start(api, tunnel string, limits nodeproxy.Limits) *worker {
	w := &worker{ended: make(chan struct{})}
	w.Node = nodeproxy.Node{
		Router: c.router, CAFile: c.caFile, Limits: limits, Metrics: nodeproxy.NewMetrics(),
		API: nodeproxy.Outlet{Address: api, Name: "pods.test"}, Tunnel: nodeproxy.Outlet{Address: tunnel, Name: "tunnel.test"},
		Report: func(err error) { w.outcome.Store(fmt.Sprint(err)) },
	}
	w.outcome.Store("starting")
	ctx, stop := context.WithCancel(c.t.Context())
	w.stop = stop
	go func() {
		defer close(w.ended)
		w.Serve(ctx)
	}()
	return w
}

const works = "<nil>"

func (c *cluster) startWorking(limits nodeproxy.Limits) *worker {
	w := c.start(freeAddress(c.t), freeAddress(c.t), limits)
	c.Eventually(w.status).Should(Equal(works))
	return w
}

// dial opens a connection that has been carried to the echo and back.
func (c *cluster) dial(w *worker) *net.TCPConn {
	c.t.Helper()
	connection := must(net.Dial("tcp", w.Tunnel.Address)).(*net.TCPConn)
	c.t.Cleanup(func() { _ = connection.Close() })
	c.Expect(echo(connection)).To(Succeed())
	return connection
}

func echo(connection net.Conn) error {
	_, writeErr := connection.Write([]byte("?"))
	_, readErr := io.ReadFull(connection, make([]byte, 1))
	return errors.Join(writeErr, readErr)
}

func (c *cluster) scraper(metrics *nodeproxy.Metrics) func() string {
	listener := listen(c.t)
	go func() { _ = metrics.Serve(c.t.Context(), listener) }()
	return func() string {
		response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		c.Expect(err).NotTo(HaveOccurred())
		defer func() { _ = response.Body.Close() }()
		return string(must(io.ReadAll(response.Body)))
	}
}

func TestAPodsSessionPassesUntouchedWhicheverNameItSends(t *testing.T) {
	c, other := newCluster(t, roomy), newCluster(t, roomy)
	c.routes.Store("other.test", other.sidecar.API.Listener.Addr().String())
	w := c.startWorking(roomy)
	pod := must(pki.Credential{CA: c.ca.Bundle()}.TLS())
	pod.Certificates = []tls.Certificate{c.issue("a-pod")}

	pod.ServerName = "10.96.0.1"
	c.Expect(io.ReadAll(must(tls.Dial("tcp", w.API.Address, pod)))).To(BeEquivalentTo("a-pod"))

	pod.ServerName = "other.test"
	c.Expect(tls.Dial("tcp", w.API.Address, pod)).Error().To(MatchError(ContainSubstring("valid for kubernetes.default.svc, not other.test")))
	c.Expect(other.scraper(other.sidecar.Metrics)()).To(ContainSubstring(`{result="carried",route="api"} 0`))
}

func TestAnyBytesArriveWholeAndTheAnswerOutlastsAHalfClose(t *testing.T) {
	c, random := newCluster(t, roomy), planetest.Random()
	w := c.startWorking(roomy)
	const rounds = 30
	total := rounds // each connection starts with one byte
	for range rounds {
		sent := make([]byte, random.IntN(planetest.Pick(random, 3, 40<<10, 1<<20)))
		for i := range sent {
			sent[i] = byte(random.Uint32())
		}
		total += len(sent)
		connection := c.dial(w)
		go func() {
			_, _ = connection.Write(sent)
			_ = connection.CloseWrite()
		}()
		c.Expect(bytes.Equal(must(io.ReadAll(connection)), append(bytes.Clone(sent), "bye"...))).To(BeTrue(), "%d bytes", len(sent))
	}
	c.Eventually(c.scraper(w.Metrics)).Should(And(
		ContainSubstring(`hangar_node_proxy_open_connections{route="tunnel"} 0`),
		ContainSubstring(`hangar_node_proxy_connections_total{result="carried",route="tunnel"} %d`, rounds),
		ContainSubstring(`hangar_node_proxy_bytes_total{direction="request",route="tunnel"} %g`, float64(total))))
}

func TestAProxyTakesNoConnectionUntilItsOwnClusterAnswers(t *testing.T) {
	c, other := newCluster(t, roomy), newCluster(t, roomy)
	c.routes.Store("pods.test", other.sidecar.API.Listener.Addr().String())
	c.routes.Delete("tunnel.test")
	w := c.start(freeAddress(t), freeAddress(t), roomy)
	c.Eventually(w.status).Should(And(ContainSubstring("does not lead the name pods.test"), ContainSubstring("unknown authority")))
	c.Expect(net.Dial("tcp", w.API.Address)).Error().To(HaveOccurred())

	c.routes.Store("pods.test", c.sidecar.API.Listener.Addr().String())
	c.Eventually(w.status).Should(ContainSubstring("does not lead the name tunnel.test"))
	c.Expect(net.Dial("tcp", w.API.Address)).Error().To(HaveOccurred())

	t.Log("A CA that comes later, with the line ends of Windows, needs no restart.")
	c.Expect(os.WriteFile(c.caFile, other.ca.Bundle(), 0o600)).To(Succeed())
	c.routes.Store("tunnel.test", c.sidecar.Tunnel.Listener.Addr().String())
	c.Eventually(w.status).Should(ContainSubstring("unknown authority"))
	c.Expect(os.WriteFile(c.caFile, bytes.ReplaceAll(append(other.ca.Bundle(), c.ca.Bundle()...), []byte("\n"), []byte("\r\n")), 0o600)).To(Succeed())
	c.Eventually(w.status).Should(Equal(works))
	c.dial(w)
}

func TestOneConnectionPastTheLimitIsClosedAndTheOtherRouteGoesOn(t *testing.T) {
	c, tight := newCluster(t, roomy), roomy
	tight.Connections = 2
	w := c.startWorking(tight)
	first, second := c.dial(w), c.dial(w)
	c.Expect(echo(must(net.Dial("tcp", w.Tunnel.Address)))).NotTo(Succeed())
	c.Expect(c.scraper(w.Metrics)()).To(ContainSubstring(`{result="refused",route="tunnel"} 1`))
	c.Expect(echo(second)).To(Succeed())
	c.Expect(tls.Dial("tcp", w.API.Address, &tls.Config{InsecureSkipVerify: true})).Error().NotTo(HaveOccurred())

	c.Expect(first.Close()).To(Succeed())
	c.Eventually(func() error { return echo(must(net.Dial("tcp", w.Tunnel.Address))) }).Should(Succeed())
}

func TestAHandshakeThatDoesNotEndIsCutOff(t *testing.T) {
	hasty := roomy
	hasty.Handshake = 50 * time.Millisecond
	c := newCluster(t, hasty)
	silent := must(net.Dial("tcp", c.sidecar.API.Listener.Addr().String()))
	c.Expect(silent.SetDeadline(time.Now().Add(patience))).To(Succeed())
	c.Expect(io.ReadAll(silent)).To(BeEmpty())
	c.Eventually(c.scraper(c.sidecar.Metrics)).Should(ContainSubstring(`{result="failed",route="api"} 1`))

	c.router = listen(t).Addr().String() // it accepts, and never answers
	c.Eventually(c.start(freeAddress(t), freeAddress(t), hasty).status).Should(ContainSubstring("deadline exceeded"))
}

func TestACallerThatNeverHangsUpLosesItsPlace(t *testing.T) {
	c, hasty := newCluster(t, roomy), roomy
	hasty.Handshake = time.Second
	w := c.startWorking(hasty)
	caller := must(net.Dial("tcp", w.API.Address))
	defer func() { _ = caller.Close() }()
	c.Expect(fmt.Fprint(caller, "this is not TLS, so the API server hangs up")).Error().NotTo(HaveOccurred())
	_, _ = io.ReadAll(caller)
	c.Eventually(c.scraper(w.Metrics)).Should(ContainSubstring(`hangar_node_proxy_open_connections{route="api"} 0`))
}

func TestAReplacedProxyDrainsWhileTheNextTakesNewConnections(t *testing.T) {
	c, brief := newCluster(t, roomy), roomy
	old := c.startWorking(roomy)
	fromBefore := c.dial(old)
	brief.TunnelDrain = 10 * time.Millisecond
	next := c.start(old.API.Address, old.Tunnel.Address, brief)
	c.Eventually(next.status).Should(Equal(works))

	old.stop()
	c.Expect(echo(fromBefore)).To(Succeed())
	c.Expect(old.ended).NotTo(BeClosed())
	c.Expect(fromBefore.Close()).To(Succeed())
	c.Eventually(old.ended).Should(BeClosed())

	t.Log("What outlasts the drain is cut.")
	endless := c.dial(next)
	next.stop()
	c.Eventually(next.ended).Should(BeClosed())
	c.Expect(echo(endless)).NotTo(Succeed())
}
