package doors

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/waker"
)

const requestTimeout = 5 * time.Second

// A link is the manager's connection to one run of the waker. It lasts as long as the stream of calls.
type link struct {
	pod     types.UID
	address plane.Endpoint
	client  *http.Client
	end     context.CancelFunc
	// clusters are those that have a door there. The Doors' mutex guards them.
	clusters sets.Set[types.NamespacedName]
}

func newLink(network dial.Network, pod types.UID, ip string, login pki.Credential) (*link, error) {
	config, err := login.TLS()
	if err != nil {
		return nil, err
	}
	config.ServerName = waker.ServerName
	transport := &http.Transport{
		DialContext: network.DialContext, TLSClientConfig: config, TLSHandshakeTimeout: requestTimeout, ForceAttemptHTTP2: true,
		// Without a ping, a stream from a node that has died would stay open.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
	return &link{
		pod: pod, address: plane.Endpoint{Host: ip, Port: waker.ControlPort}, clusters: sets.New[types.NamespacedName](),
		client: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}, nil
}

// put opens the cluster's door, or renews its settings.
func (l *link) put(ctx context.Context, cluster types.NamespacedName, settings waker.Settings) (state waker.State, err error) {
	body, err := json.Marshal(settings)
	if err != nil {
		return state, err
	}
	reply, err := l.order(ctx, http.MethodPut, cluster, body)
	if err == nil {
		err = json.Unmarshal(reply, &state)
	}
	return state, err
}

// order makes one request about a cluster's door, and returns the reply.
func (l *link) order(ctx context.Context, method string, cluster types.NamespacedName, body []byte) ([]byte, error) {
	const largestReply = 1 << 10
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, l.address.URL()+waker.DoorsPath+cluster.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := l.client.Do(request)
	if err != nil {
		return nil, dial.Describe(l.address, err)
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	reply, err := io.ReadAll(io.LimitReader(response.Body, largestReply))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answers %d: %s", response.StatusCode, bytes.TrimSpace(reply))
	}
	return reply, err
}

// followCalls visits each cluster that the waker names, until the stream ends. Why it does is of no interest: the next put tells.
func (l *link) followCalls(ctx context.Context, visit func(types.NamespacedName)) {
	defer l.client.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.address.URL()+waker.CallsPath, nil)
	if err != nil {
		return
	}
	response, err := l.client.Do(request)
	if err != nil {
		return
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if name, err := cache.ParseObjectName(lines.Text()); err == nil {
			visit(name.AsNamespacedName())
		}
	}
}
