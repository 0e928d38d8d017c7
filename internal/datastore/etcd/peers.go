package etcd

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	checkPeersEvery = 10 * time.Minute
	peerTimeout     = 2 * time.Second
)

// checkPeerPorts refuses an etcd whose peer port lets a tenant in. That port knows no users, and gives the whole database away.
// One that cannot be reached from here passes, since the tenants' pods are on the same network.
func (s *Store) checkPeerPorts(ctx context.Context) error {
	if time.Since(s.peersCheckedAt) < checkPeersEvery {
		return nil
	}
	members, err := s.Members(ctx)
	if err != nil {
		return err
	}
	stranger, err := s.strangersClient()
	if err != nil {
		return err
	}
	var asked errgroup.Group
	for _, member := range members {
		asked.Go(func() error {
			if !servesMembers(ctx, stranger, member.PeerURL) {
				return nil
			}
			return plane.Stall(v1alpha2.ReasonDataStoreUnsafe, "etcd's peer port lets a tenant in, and with that to all others' data. "+
				"Serve the peers over TLS, with --peer-client-cert-auth and a CA that signs no client's certificate.")
		})
	}
	if err := asked.Wait(); err != nil {
		return err
	}
	s.peersCheckedAt = time.Now()
	return nil
}

// strangersClient has a certificate like a tenant's.
func (s *Store) strangersClient() (*http.Client, error) {
	pair, err := pki.Leaf{Issuer: *s.access.Issuer, User: "hangar isolation check"}.Issue(time.Now())
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		return nil, err
	}
	// The peers' CA is not known here, and nothing secret is sent.
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, InsecureSkipVerify: true, MinVersion: tls.VersionTLS12}
	return &http.Client{
		Transport:     &http.Transport{DialContext: s.network.DialContext, TLSClientConfig: config, DisableKeepAlives: true},
		Timeout:       peerTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// servesMembers says whether the peer port answers the request with which a joining member begins.
func servesMembers(ctx context.Context, client *http.Client, peerURL string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close() // only the status is of interest
	return response.StatusCode == http.StatusOK
}
