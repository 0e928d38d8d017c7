// Package waker is the program that stands in for the API servers of sleeping clusters, and tells the manager when a person calls.
//
// It faces the same network as they do, so it has as little as it can: no token for the management cluster, no CA's key, and no files but
// those with which the manager logs in at its control port. It logs nothing of a request. The package doors is the manager's side.
package waker

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/cert"
)

const (
	// Command is the argument that makes Hangar's program the waker.
	Command = "waker"
	// ControlPort is where it takes the manager's orders.
	ControlPort = 9443
	// ServerName is what its certificate there is for.
	ServerName = "waker"

	// DoorsPath is followed by a cluster's namespace and name. PUT takes Settings and gives a State. DELETE says that the cluster has woken.
	DoorsPath = "/doors/"
	// CallsPath gives a line with the namespace and name of each cluster whose State turns called, or already is. It never ends.
	CallsPath = "/calls"

	// After wakesAtOnce, wakes are wakeEvery apart. A start takes far more of a node than a cluster that runs.
	wakesAtOnce = 10
	wakeEvery   = 2 * time.Second
)

// The files in the waker's folder.
const (
	CAFile   = "ca.crt"
	CertFile = "waker.crt"
	KeyFile  = "waker.key"
)

// A waker has the doors, by their clusters' namespace/name.
type waker struct {
	// host is the address that they listen on. It is empty for all.
	host        string
	log         *slog.Logger
	wakes       *rate.Limiter
	connections atomic.Int64

	mutex sync.Mutex
	doors map[string]*door
	// called is closed, and replaced, whenever a door turns called.
	called chan struct{}
}

// Serve takes the manager's orders at the listener until the context ends. The doors listen on that host.
func Serve(ctx context.Context, control net.Listener, host string, files fs.FS, log *slog.Logger) error {
	config, err := controlTLS(files)
	if err != nil {
		return err
	}
	w := &waker{host: host, log: log, wakes: rate.NewLimiter(rate.Every(wakeEvery), wakesAtOnce), doors: map[string]*door{}, called: make(chan struct{})}
	routes := http.NewServeMux()
	routes.HandleFunc("PUT "+DoorsPath+"{cluster...}", w.putDoor)
	routes.HandleFunc("DELETE "+DoorsPath+"{cluster...}", w.releaseDoor)
	routes.HandleFunc("GET "+CallsPath, w.streamCalls)
	// The kubelet's probe only connects, which the server would log as a failed handshake.
	server := &http.Server{Handler: routes, TLSConfig: config, ReadHeaderTimeout: readTimeout, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug)}
	defer w.closeDoors()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // ServeTLS then returns
	if err := server.ServeTLS(control, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func controlTLS(files fs.FS) (*tls.Config, error) {
	ca, caErr := fs.ReadFile(files, CAFile)
	certificate, certificateErr := fs.ReadFile(files, CertFile)
	key, keyErr := fs.ReadFile(files, KeyFile)
	if err := errors.Join(caErr, certificateErr, keyErr); err != nil {
		return nil, err
	}
	managers, caErr := cert.NewPoolFromBytes(ca)
	pair, pairErr := tls.X509KeyPair(certificate, key)
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, ClientCAs: managers, ClientAuth: tls.RequireAndVerifyClientCert}
	return config, errors.Join(caErr, pairErr)
}

func (w *waker) putDoor(reply http.ResponseWriter, request *http.Request) {
	var settings Settings
	if err := json.NewDecoder(request.Body).Decode(&settings); err != nil {
		http.Error(reply, "the settings are not JSON", http.StatusBadRequest)
		return
	}
	state, err := w.open(request.PathValue("cluster"), settings)
	if err != nil {
		http.Error(reply, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(reply).Encode(state) // the manager asks again
}

// open makes the cluster's door, unless it has one, and gives it the settings.
func (w *waker) open(cluster string, settings Settings) (State, error) {
	certificate, known, err := settings.parse()
	if err != nil {
		return State{}, err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if d := w.doors[cluster]; d != nil {
		d.configure(settings.SleepID, certificate, known)
		return d.state(), nil
	}
	d, listener, err := listen(w.host, &w.connections)
	if err != nil {
		return State{}, fmt.Errorf("opening a port: %w", err)
	}
	d.expiry = time.AfterFunc(linger, func() { w.remove(cluster, d) })
	d.onCall = func(sleep string) {
		time.AfterFunc(w.wakes.Reserve().Delay(), func() { w.announce(cluster, d, sleep) })
	}
	d.configure(settings.SleepID, certificate, known)
	w.doors[cluster] = d
	go func() { _ = d.server.Serve(listener) }() // it ends when the door is removed
	return d.state(), nil
}

func (w *waker) releaseDoor(_ http.ResponseWriter, request *http.Request) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if d := w.doors[request.PathValue("cluster")]; d != nil {
		d.release()
	}
}

func (w *waker) remove(cluster string, d *door) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.doors[cluster] == d {
		delete(w.doors, cluster)
	}
	_ = d.server.Close() // its callers try again
}

// closeDoors has the clients whose requests are held try again, which leads them to the next waker.
func (w *waker) closeDoors() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	for _, d := range w.doors {
		d.release()
	}
	for _, d := range w.doors {
		_ = d.server.Shutdown(ctx) // the program ends anyway
	}
}

// announce tells the manager of a call whose turn has come.
func (w *waker) announce(cluster string, d *door, sleep string) {
	w.log.Info("A person has called a sleeping cluster", "controlPlane", cluster)
	d.markCalled(sleep)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	close(w.called)
	w.called = make(chan struct{})
}

func (w *waker) streamCalls(reply http.ResponseWriter, request *http.Request) {
	for {
		clusters, changed := w.calledClusters()
		for _, cluster := range clusters {
			_, _ = fmt.Fprintln(reply, cluster) // a failure ends the request's context
		}
		_ = http.NewResponseController(reply).Flush()
		select {
		case <-changed:
		case <-request.Context().Done():
			return
		}
	}
}

func (w *waker) calledClusters() (clusters []string, changed <-chan struct{}) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for cluster, d := range w.doors {
		if d.state().IsCalled {
			clusters = append(clusters, cluster)
		}
	}
	return clusters, w.called
}
