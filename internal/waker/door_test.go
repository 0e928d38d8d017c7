package waker

import (
	"net"
	"net/http"
	"sync/atomic"
	"testing"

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
