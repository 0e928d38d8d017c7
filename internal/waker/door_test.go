package waker

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

// A fakeConnection only notes that it was closed.
type fakeConnection struct {
	net.Conn
	isClosed bool
}

func (c *fakeConnection) Close() error {
	c.isClosed = true
	return nil
}

func TestOtherDoorsCallersLeaveEachDoorItsShare(t *testing.T) {
	g := NewWithT(t)
	var inAll atomic.Int64
	d, listener, err := listen("127.0.0.1", &inAll)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(listener.Close()).To(Succeed())
	isTaken := func() bool {
		connection := &fakeConnection{}
		d.server.ConnState(connection, http.StateNew)
		if connection.isClosed {
			d.server.ConnState(connection, http.StateClosed)
		}
		return !connection.isClosed
	}

	inAll.Add(mostConnectionsInAll)
	for range sureConnections {
		g.Expect(isTaken()).To(BeTrue())
	}
	g.Expect(isTaken()).To(BeFalse(), "the waker is full")
	inAll.Add(-mostConnectionsInAll)
	g.Expect(isTaken()).To(BeTrue(), "the others have gone")
	g.Expect(inAll.Load()).To(BeEquivalentTo(sureConnections + 1))
}

func TestAWakeThatFailsIsNoLongerWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		d := &door{woken: make(chan struct{}), expiry: time.NewTimer(linger), onCall: func(string) {}}
		certificate := tls.Certificate{Leaf: &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}}
		callIn := func(sleep string) *httptest.ResponseRecorder {
			d.configure(sleep, certificate, callers{hasOtherTokens: true})
			request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://kubernetes/api", nil), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer opaque")
			d.ServeHTTP(reply, request)
			return reply
		}
		g.Expect(callIn("").Header()).To(HaveKey("Retry-After"))
		time.Sleep(longestWake)
		reply := callIn("")
		g.Expect(reply.Header()).NotTo(HaveKey("Retry-After"))
		g.Expect(reply.Body.String()).To(ContainSubstring("does not start"))
		g.Expect(callIn("the next").Header()).To(HaveKey("Retry-After"))
	})
}
