package snapshot

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
)

// The files of the keeper and of the filler. Each pair is a .crt and a .key.
const (
	// StoreCAFile verifies etcd, and RootPair is etcd's administrator.
	StoreCAFile = "ca.crt"
	RootPair    = "root"
	// PeerCAFile verifies the keeper and its clients. No tenant has a certificate of that CA.
	PeerCAFile = "peer-ca.crt"
	KeeperPair = "keeper"
	PeerPair   = "peer"
)

const (
	// retryAfter spaces out the tries while etcd is down.
	retryAfter = 3 * time.Second
	// answerTimeout is how long etcd may take to show that it has a quorum, and takeTimeout to send its data.
	answerTimeout = 5 * time.Second
	takeTimeout   = 30 * time.Minute
)

// A Report is what a keeper tells of itself.
type Report struct {
	// Names are those of its snapshots, newest first.
	Names []string `json:"names"`
	// Failure is why the last one could not be taken, if it could not.
	Failure string `json:"failure,omitempty"`
}

// A Keeper takes a snapshot at each interval, whether or not the manager runs.
type Keeper struct {
	// Dir holds the snapshots, and FilesDir the certificates. Those are read for each connection, so a renewal restarts nothing.
	Dir, FilesDir string
	// Endpoint is etcd's URL.
	Endpoint string
	Network  dial.Network
	Interval time.Duration
	Keep     int
	Log      *slog.Logger

	wake  chan struct{}
	mutex sync.Mutex
	// asked is a snapshot that the manager wants now. Room for it must not be made by removing the spared one.
	asked, spared string
	askedAt       time.Time
	failure       string
}

// Serve takes snapshots and answers requests until the context ends.
func (k *Keeper) Serve(ctx context.Context, listener net.Listener) error {
	k.wake = make(chan struct{}, 1)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /snapshots", k.report)
	routes.HandleFunc("GET /snapshots/{name}", k.send)
	routes.HandleFunc("PUT /snapshots/{name}", k.ask)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: answerTimeout, ErrorLog: slog.NewLogLogger(k.Log.Handler(), slog.LevelDebug)}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		k.takeWhenDue(ctx)
		return server.Close()
	})
	group.Go(func() error {
		err := server.Serve(tls.NewListener(listener, &tls.Config{GetConfigForClient: k.serverTLS, MinVersion: tls.VersionTLS13}))
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return err
	})
	return group.Wait()
}

func (k *Keeper) serverTLS(*tls.ClientHelloInfo) (*tls.Config, error) {
	credential, err := readCredential(k.FilesDir, PeerCAFile, KeeperPair)
	if err != nil {
		return nil, err
	}
	own, err := credential.TLS()
	if err != nil {
		return nil, err
	}
	return &tls.Config{Certificates: own.Certificates, ClientCAs: own.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13}, nil
}

func readCredential(dir, caFile, pair string) (pki.Credential, error) {
	ca, caErr := os.ReadFile(filepath.Join(dir, caFile))
	certificate, certificateErr := os.ReadFile(filepath.Join(dir, pair+".crt"))
	key, keyErr := os.ReadFile(filepath.Join(dir, pair+".key"))
	return pki.Credential{CA: ca, Client: pki.Pair{Cert: certificate, Key: key}}, errors.Join(caErr, certificateErr, keyErr)
}

func (k *Keeper) report(w http.ResponseWriter, _ *http.Request) {
	names, err := shelf(k.Dir).names()
	k.mutex.Lock()
	report := Report{Names: names, Failure: k.failure}
	k.mutex.Unlock()
	if err != nil {
		report.Failure = err.Error()
	}
	_ = json.NewEncoder(w).Encode(report) // the client has gone
}

func (k *Keeper) send(w http.ResponseWriter, request *http.Request) {
	name := request.PathValue("name")
	if !namePattern.MatchString(name) {
		http.NotFound(w, request)
		return
	}
	http.ServeFile(w, request, shelf(k.Dir).path(name))
}

func (k *Keeper) ask(w http.ResponseWriter, request *http.Request) {
	name := request.PathValue("name")
	if !namePattern.MatchString(name) {
		http.Error(w, "That is not a snapshot's name.", http.StatusBadRequest)
		return
	}
	k.mutex.Lock()
	k.asked, k.spared = name, request.URL.Query().Get("spare")
	k.askedAt = time.Now()
	k.mutex.Unlock()
	select {
	case k.wake <- struct{}{}:
	default: // it has been woken already
	}
}

func (k *Keeper) takeWhenDue(ctx context.Context) {
	for ctx.Err() == nil {
		err := k.takeIfDue(ctx)
		k.noteOutcome(err)
		select {
		case <-ctx.Done():
		case <-k.wake:
		case <-time.After(retryAfter):
		}
	}
}

func (k *Keeper) noteOutcome(err error) {
	var failure string
	if err != nil {
		failure = err.Error()
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if failure != "" && failure != k.failure {
		k.Log.Error("Cannot take a snapshot", "error", failure)
	}
	k.failure = failure
}

func (k *Keeper) takeIfDue(ctx context.Context) error {
	names, err := shelf(k.Dir).names()
	if err != nil {
		return err
	}
	k.mutex.Lock()
	asked, spared, askedAt := k.asked, k.spared, k.askedAt
	k.mutex.Unlock()
	switch {
	case asked != "" && !slices.Contains(names, asked):
		if err := k.take(ctx, asked, spared); err != nil {
			return err
		}
		k.forget(asked)
		return nil
	case len(names) == 0 || time.Since(TakenAt(names[0])) >= k.Interval:
		if time.Since(askedAt) > takeTimeout { // that rebuild has long had it
			spared = ""
		}
		return k.take(ctx, nameAt(time.Now()), spared)
	default:
		k.forget(asked)
		return nil
	}
}

// forget ends a request that has been met, or that snapshot would be taken again once it is pruned.
func (k *Keeper) forget(asked string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.asked == asked {
		k.asked = ""
	}
}

// take writes one snapshot. It removes none until etcd has shown that it has a quorum.
func (k *Keeper) take(ctx context.Context, name, spared string) error {
	credential, err := readCredential(k.FilesDir, StoreCAFile, RootPair)
	if err != nil {
		return err
	}
	client, err := etcd.Dial(k.Network, []string{k.Endpoint}, credential)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }() // every call has returned

	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	// After this read, the member at the other end of the connection has every write that was acknowledged.
	if _, err := client.Get(asking, "hangar/snapshot"); err != nil {
		return fmt.Errorf("etcd does not answer: %w", err)
	}
	member, err := client.Status(asking, k.Endpoint)
	if err != nil {
		return fmt.Errorf("asking etcd for its size: %w", err)
	}
	if err := shelf(k.Dir).prune(k.Keep, member.DbSize+member.DbSize/10, spared); err != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(ctx, takeTimeout)
	defer cancel()
	content, err := client.Snapshot(ctx)
	if err != nil {
		return fmt.Errorf("asking etcd for a snapshot: %w", err)
	}
	defer func() { _ = content.Close() }() // it has been read
	if err := shelf(k.Dir).add(name, content); err != nil {
		return fmt.Errorf("writing the snapshot: %w", err)
	}
	k.Log.Info("Took a snapshot", "name", name)
	return shelf(k.Dir).prune(k.Keep, 0, spared)
}
