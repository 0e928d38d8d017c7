package testenv

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/onsi/gomega"
	"google.golang.org/grpc/codes"

	"github.com/hangar-capi/hangar/internal/pki"
)

// A Fault is what befalls one write.
type Fault string

// The faults.
const (
	Refused   Fault = "refused"    // it has no effect, and fails
	ReplyLost Fault = "reply lost" // it takes effect, and fails
	Killed    Fault = "killed"     // it takes effect, and is the manager's last
)

var errInjected = errors.New("an injected fault")

// Faults stand between a manager and its servers. They spoil one write or all, and hold back every watch so that its caches are stale.
type Faults struct {
	mutex  sync.Mutex
	random *rand.Rand
	fault  Fault
	target Write
	// seen are the writes since the faults were armed, and counts is how often each call was among them.
	seen   []Write
	counts map[string]int
	isDead bool
	// storm has the faults to choose from while every write is spoiled. wasRefused has the calls whose last write had no effect.
	storm      []Fault
	wasRefused map[string]bool
	// etcdFaults counts the writes to etcd that the storm has spoiled since the manager started.
	etcdFaults int
}

// mostEtcdFaults is how many a manager meets before it is restarted. A task's pause doubles with each, and would grow to minutes.
const mostEtcdFaults = 4

// A Write is one call, and which of its kind it is, counted from 1. That holds from run to run, where their order does not.
type Write struct {
	Call string
	Nth  int
}

// NewFaults takes the seed of the watches' delays.
func NewFaults(seed uint64) *Faults {
	return &Faults{random: rand.New(rand.NewPCG(seed, 0)), counts: map[string]int{}}
}

// Arm spoils that write from now on. It returns the writes since it was last called.
func (f *Faults) Arm(fault Fault, target Write) (seen []Write) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	seen, f.fault, f.target, f.seen, f.counts = f.seen, fault, target, nil, map[string]int{}
	return seen
}

// Storm spoils every write from now on, each with one of those faults. With none, it ends that.
// A write that was refused gets through the next time. Of a call that comes in bulk, only the first few are spoiled.
func (f *Faults) Storm(faults ...Fault) (seen []Write) {
	seen = f.Arm("", Write{})
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.storm, f.wasRefused = faults, map[string]bool{}
	return seen
}

func (f *Faults) inStorm(write Write) Fault {
	const spoiledInBulk = 2
	// Work that starts over after a fault repeats its writes to etcd, and reports its progress anew.
	isToEtcd := strings.Contains(write.Call, "/etcdserverpb.")
	isBulk := isToEtcd || strings.HasSuffix(write.Call, "/status")
	// Each new manager begins by making sure of the stores' namespace, and would never get past being killed for that.
	isAtEachStart := write.Call == "POST /api/v1/namespaces"
	isSpared := (isBulk || isAtEachStart) && write.Nth > spoiledInBulk
	if f.wasRefused[write.Call] || isSpared {
		f.wasRefused[write.Call] = false
		return ""
	}
	fault := f.storm[f.random.IntN(len(f.storm))]
	f.wasRefused[write.Call] = fault == Refused
	if isToEtcd {
		f.etcdFaults++
	}
	f.isDead = fault == Killed || f.etcdFaults == mostEtcdFaults
	return fault
}

// Revive replaces the site's manager, if it has been killed.
func (f *Faults) Revive(s *Site) {
	s.T.Helper()
	f.mutex.Lock()
	isDead := f.isDead
	f.mutex.Unlock()
	if isDead {
		s.StopManager()
		f.mutex.Lock()
		f.isDead, f.etcdFaults = false, 0
		f.mutex.Unlock()
		s.StartManager()
	}
}

func (f *Faults) judge(call string) Fault {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.isDead {
		return Refused
	}
	f.counts[call]++
	write := Write{call, f.counts[call]}
	f.seen = append(f.seen, write)
	if len(f.storm) > 0 {
		return f.inStorm(write)
	}
	if write != f.target {
		return ""
	}
	f.isDead = f.fault == Killed
	return f.fault
}

// Wrap is for Site.Wrap.
func (f *Faults) Wrap(next http.RoundTripper) http.RoundTripper { return faulty{f, next} }

type faulty struct {
	*Faults
	next http.RoundTripper
}

// isWrite knows Kubernetes' requests and etcd's. Events, and the writes that only raise a revision, change nothing that counts.
func isWrite(request *http.Request) bool {
	service, call, isEtcd := strings.Cut(strings.TrimPrefix(request.URL.Path, "/etcdserverpb."), "/")
	isEtcd = isEtcd && service != ""
	if !isEtcd {
		return request.Method != http.MethodGet && !strings.Contains(request.URL.Path, "/events")
	}
	if call == "Watch" { // its request never ends
		return false
	}
	body, _ := io.ReadAll(request.Body) // a short one is then passed on
	request.Body = io.NopCloser(bytes.NewReader(body))
	isRead := call == "Range" || strings.HasSuffix(call, "Get") || strings.HasSuffix(call, "Status")
	return !isRead && !bytes.Contains(body, []byte("hangar/filler"))
}

func (f faulty) RoundTrip(request *http.Request) (*http.Response, error) {
	var fault Fault
	if isWrite(request) {
		fault = f.judge(request.Method + " " + request.URL.Path)
	}
	if fault == Refused {
		return nil, errInjected
	}
	response, err := f.next.RoundTrip(request)
	switch {
	case err != nil:
		return nil, err
	case fault != "":
		_, _ = io.Copy(io.Discard, response.Body) // the write has taken effect once its reply is whole
		return nil, errors.Join(errInjected, response.Body.Close())
	case request.URL.Query().Get("watch") != "":
		response.Body = &late{f.Faults, response.Body, time.Now()}
	}
	return response, nil
}

// late holds each burst of a watch back for up to a tenth of a second.
type late struct {
	*Faults
	io.ReadCloser
	last time.Time
}

func (l *late) Read(buffer []byte) (int, error) {
	count, err := l.ReadCloser.Read(buffer)
	if time.Since(l.last) > 5*time.Millisecond {
		l.mutex.Lock()
		delay := time.Duration(l.random.IntN(100)) * time.Millisecond
		l.mutex.Unlock()
		time.Sleep(delay)
	}
	l.last = time.Now()
	return count, err
}

// Intercept leads the manager's calls to an etcd through the faults. Every caller reaches it as root.
func (f *Faults) Intercept(s *Site, etcd *Server) {
	s.T.Helper()
	files, err := pki.Renew(nil, map[string]pki.Leaf{"root": {Issuer: etcd.CA, User: "root"}, "proxy": {Issuer: etcd.CA, User: "proxy", Hosts: []string{etcd.Address.Host}}}, time.Now())
	asRoot, rootErr := pki.Credential{CA: etcd.CA.Bundle(), Client: files.Pair("root")}.TLS()
	own, ownErr := tls.X509KeyPair(files.Pair("proxy").Cert, files.Pair("proxy").Key)
	s.Expect(errors.Join(err, rootErr, ownErr)).To(gomega.Succeed())
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: etcd.Address.String()})
	proxy.Transport, proxy.ErrorLog = f.Wrap(&http.Transport{TLSClientConfig: asRoot, ForceAttemptHTTP2: true}), log.New(io.Discard, "", 0)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", fmt.Sprint(int(codes.Unavailable)))
	}
	// An error comes as headers alone, which the proxy would send apart from the end of the stream.
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Header.Get("Grpc-Status") != "" {
			response.Trailer = http.Header{"Grpc-Status": response.Header["Grpc-Status"], "Grpc-Message": response.Header["Grpc-Message"]}
			response.Header.Del("Grpc-Status")
			response.Header.Del("Grpc-Message")
		}
		return nil
	}
	server := httptest.NewUnstartedServer(proxy)
	server.EnableHTTP2, server.TLS, server.Config.ErrorLog = true, &tls.Config{Certificates: []tls.Certificate{own}}, proxy.ErrorLog
	server.StartTLS()
	s.T.Cleanup(func() {
		s.StopManager()
		server.CloseClientConnections()
		server.Close()
	})
	address, _ := server.Listener.Addr().(*net.TCPAddr)
	s.Network.Route(etcd.Address.String(), address.Port)
}
