// Package scrape fetches the metrics of a tenant's API server for Prometheus.
// Each tenant has a CA and a client certificate of its own, and a PodMonitor can name only one. So all scrapes go through the manager.
package scrape

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Path is where the manager serves them. It takes the parameters namespace and pod.
const Path = "/tenant-metrics"

const (
	timeLimit = 30 * time.Second
	// sizeLimit is on the bytes that are passed on, which are usually compressed.
	sizeLimit = 64 << 20
)

var errNoSuchPod = errors.New("no control plane of this manager's has that pod running")

// A Handler serves Path. It reads only from the cache, and holds no answer in memory.
type Handler struct{ Host kube.Host }

func (h Handler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), timeLimit)
	defer cancel()
	query := request.URL.Query()
	address, credential, err := h.find(ctx, types.NamespacedName{Namespace: query.Get("namespace"), Name: query.Get("pod")})
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	response, err := h.fetch(ctx, address, credential, request.Header)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	if response.StatusCode != http.StatusOK {
		http.Error(w, fmt.Sprintf("the API server answers %d", response.StatusCode), http.StatusBadGateway)
		return
	}
	copyHeaders(w.Header(), response.Header, "Content-Type", "Content-Encoding")
	if count, err := io.Copy(w, io.LimitReader(response.Body, sizeLimit)); err != nil || count == sizeLimit {
		panic(http.ErrAbortHandler) // this cuts the connection, so that a part does not pass for the whole
	}
}

// find gives the address of a pod's API server, and the credential that may read its metrics and nothing else.
func (h Handler) find(ctx context.Context, key types.NamespacedName) (plane.Endpoint, pki.Credential, error) {
	pod, _ := kube.GetCached[corev1.Pod](ctx, h.Host, key) // a manager for one namespace cannot ask it about others
	if pod == nil || pod.Labels[plane.PodLabel] == "" || pod.Status.PodIP == "" {
		return plane.Endpoint{}, pki.Credential{}, errNoSuchPod
	}
	id := plane.Identity{Namespace: pod.Namespace, Name: pod.Labels[plane.PodLabel]}
	secret, _ := kube.GetCached[corev1.Secret](ctx, h.Host, id.Key(id.MonitoringSecret()))
	if secret == nil {
		return plane.Endpoint{}, pki.Credential{}, errNoSuchPod
	}
	files := pki.Files(secret.Data)
	return plane.Endpoint{Host: pod.Status.PodIP, Port: plane.APIServerPort}, pki.Credential{CA: files["ca.crt"], Client: files.Pair("tls")}, nil
}

// fetch passes on only the headers that choose a format. The scraper's token must not reach a tenant.
func (h Handler) fetch(ctx context.Context, address plane.Endpoint, credential pki.Credential, asked http.Header) (*http.Response, error) {
	config, err := credential.TLS()
	if err != nil {
		return nil, err
	}
	config.ServerName = "kubernetes"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.URL()+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	copyHeaders(request.Header, asked, "Accept", "Accept-Encoding")
	transport := &http.Transport{
		DialContext: h.Host.Network.DialContext, TLSClientConfig: config,
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
	}
	return transport.RoundTrip(request)
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}
