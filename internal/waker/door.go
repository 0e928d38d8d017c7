package waker

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// longestHold is below the 32 seconds that client-go gives a discovery, which leaves time for its next try.
	longestHold = 20 * time.Second
	// shortestHold is the first of the pauses between a client's tries while the Service still leads here.
	shortestHold = 50 * time.Millisecond
	// longestWake is how long a cluster may be starting before its callers are told so, in place of being held.
	longestWake = 2 * time.Minute
	// linger is how long a door stays after its cluster has woken. Routers take seconds to drop an address.
	linger = time.Minute

	// These bound what one cluster's callers can take from the others'.
	mostConnections = 64
	// Past mostConnectionsInAll, which fit into the waker's memory, each door gets only sureConnections.
	mostConnectionsInAll = 3000
	sureConnections      = 2
	readTimeout          = 5 * time.Second
	largestHeader        = 32 << 10
	largestBody          = 4 << 20
)

// Settings are all that the waker knows of one cluster. The only secret among them is the key of a certificate that soon expires.
type Settings struct {
	// SleepID tells one sleep from the next. It is empty once the cluster is waking.
	SleepID string `json:"sleepID"`
	// Certificate and Key serve under the API server's names. The door closes when they expire.
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
	// ClientCA and TokenKeys verify client certificates and service accounts' tokens. Both are public, and PEM.
	ClientCA  []byte `json:"clientCA"`
	TokenKeys []byte `json:"tokenKeys"`
	// HasOtherTokens is true if the API server takes tokens that the waker cannot verify.
	HasOtherTokens bool     `json:"hasOtherTokens"`
	IgnoredUsers   []string `json:"ignoredUsers"`
}

// A State is how a door stands.
type State struct {
	Port int32 `json:"port"`
	// IsCalled is true once a person has called in this sleep, and that wake has had its turn.
	IsCalled bool `json:"called"`
}

// A door is the port that stands in for one sleeping cluster's API server. Each has its own, since the client of an IP address sends no name.
type door struct {
	server *http.Server
	port   int32
	// expiry removes the door.
	expiry *time.Timer
	// onCall is run for the first person's request of each sleep.
	onCall func(sleep string)

	mutex       sync.Mutex
	certificate tls.Certificate
	callers     callers
	sleep       string
	// wakingSince is when the manager said that the sleep has ended. It is zero during one.
	wakingSince time.Time
	// hasKnocked is true once onCall has been run for this sleep, and isCalled once that has had its turn.
	hasKnocked, isCalled bool
	// woken is closed at wokenAt, when the API server answers.
	woken   chan struct{}
	wokenAt time.Time
}

// listen opens a door on a free port. It has no settings yet. inAll counts the connections of all doors.
func listen(host string, inAll *atomic.Int64) (*door, net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, nil, err
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	d := &door{port: int32(address.Port), woken: make(chan struct{})}
	d.server = &http.Server{
		Handler: d, ReadTimeout: readTimeout, WriteTimeout: longestHold + 2*readTimeout, MaxHeaderBytes: largestHeader,
		ErrorLog: log.New(io.Discard, "", 0), // it would quote what clients have sent
	}
	var own atomic.Int64
	d.server.ConnState = func(connection net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			ownCount, count := own.Add(1), inAll.Add(1)
			if ownCount > sureConnections && count > mostConnectionsInAll {
				_ = connection.Close() // its client tries again
			}
		case http.StateClosed:
			own.Add(-1)
			inAll.Add(-1)
		default:
		}
	}
	// Each request ends its connection, so that the client's next try is routed anew. That is also why there is no HTTP/2.
	d.server.SetKeepAlivesEnabled(false)
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}, ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true}
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		return new(d.certificate), nil
	}
	return d, tls.NewListener(netutil.LimitListener(listener, mostConnections), config), nil
}

// parse checks the settings, and gives what a door makes of them.
func (s Settings) parse() (tls.Certificate, callers, error) {
	certificate, certificateErr := tls.X509KeyPair(s.Certificate, s.Key)
	known, callersErr := callersOf(s)
	return certificate, known, errors.Join(certificateErr, callersErr)
}

// configure gives the door its settings. Another sleep forgets the calls of the one before.
func (d *door) configure(sleep string, certificate tls.Certificate, known callers) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.certificate = certificate
	d.callers = known
	d.expiry.Reset(time.Until(certificate.Leaf.NotAfter))
	if sleep != d.sleep {
		d.sleep = sleep
		d.hasKnocked = false
		d.isCalled = false
	}
	if sleep != "" {
		d.wakingSince = time.Time{}
	} else if d.wakingSince.IsZero() {
		d.wakingSince = time.Now()
	}
	if !d.wokenAt.IsZero() {
		d.woken = make(chan struct{})
		d.wokenAt = time.Time{}
	}
}

func (d *door) state() State {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return State{Port: d.port, IsCalled: d.isCalled}
}

// markCalled notes that the wake has had its turn, unless that sleep is over.
func (d *door) markCalled(sleep string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.isCalled = d.isCalled || sleep == d.sleep
}

// release sends the requests that are held back to their clients.
func (d *door) release() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.wokenAt.IsZero() {
		d.wokenAt = time.Now()
		close(d.woken)
	}
	d.sleep = ""
	d.wakingSince = time.Time{}
	d.isCalled = false
	d.expiry.Reset(linger)
}

// ServeHTTP forwards nothing. It has a person's client try again, and that one then dials the API server itself.
func (d *door) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// A client that is still sending would see the end of the connection, and not the answer.
	_, _ = io.Copy(io.Discard, io.LimitReader(request.Body, largestBody))
	d.mutex.Lock()
	known := d.callers
	isOverdue := !d.wakingSince.IsZero() && time.Since(d.wakingSince) > longestWake
	d.mutex.Unlock()
	if isOverdue {
		refuse(w, "the cluster has been woken, and its API server does not start: the conditions of its KamajiControlPlane say why")
		return
	}
	if !known.isPerson(request, time.Now()) {
		refuse(w, "the cluster is asleep, and only a request with a person's valid credentials wakes it")
		return
	}
	woken, hold := d.knock()
	select {
	case <-woken:
	case <-time.After(hold):
	case <-request.Context().Done():
	}
	w.Header().Set("Retry-After", "0")
	refuse(w, "the cluster is waking: try again")
}

// knock asks for a wake, once in each sleep. It returns what ends the request's wait, and the longest that this may be.
func (d *door) knock() (woken <-chan struct{}, hold time.Duration) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !d.wokenAt.IsZero() {
		// client-go tries ten times. Pauses that grow make those last a quarter of a minute, and cost little if the first is enough.
		return nil, min(shortestHold+time.Since(d.wokenAt)*3/4, longestHold)
	}
	if d.sleep != "" && !d.hasKnocked {
		d.hasKnocked = true
		d.onCall(d.sleep)
	}
	return d.woken, longestHold
}

// refuse answers as an API server does, so that kubectl shows the message.
func refuse(w http.ResponseWriter, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // the client may have gone
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, Message: message,
	})
}
