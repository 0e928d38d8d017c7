package readiness_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// Each connection that stayed open would cost the manager a descriptor and goroutines, in every pass.
func TestASilentServerIsLeftNoConnection(t *testing.T) {
	t.Parallel()
	const checks = 20
	g, endpoint := NewWithT(t), plane.Endpoint{Host: "192.0.2.1", Port: 6443}
	ca, err := pki.NewAuthority("silent", time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	pair, err := pki.Leaf{Issuer: ca, User: "silent", Hosts: []string{endpoint.Host}}.Issue(time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	g.Expect(err).NotTo(HaveOccurred())

	var opened, closed atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }))
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			opened.Add(1)
		case http.StateClosed:
			closed.Add(1)
		default:
		}
	}
	server.StartTLS()
	defer server.Close()
	network := &testenv.Loopback{}
	network.Route(endpoint.String(), server.Listener.Addr().(*net.TCPAddr).Port)

	var passes sync.WaitGroup
	verdicts := make([]plane.Verdict, checks)
	for i := range checks {
		c, err := tenant.Connect(network, endpoint, pki.Credential{CA: ca.Bundle()})
		g.Expect(err).NotTo(HaveOccurred())
		passes.Go(func() {
			defer c.Close()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			verdicts[i] = plane.VerdictOf(readiness.APIServer(ctx, c))
		})
	}
	passes.Wait()
	g.Expect(verdicts).To(HaveEach(HaveField("Reason", v1alpha2.ReasonTimedOut)))
	g.Eventually(opened.Load, time.Minute).Should(BeNumerically(">", 0))
	g.Eventually(func() int32 { return opened.Load() - closed.Load() }, time.Minute).Should(BeZero())
}
