// Package scrape fetches the metrics or the health of one pod's API server, for Hangar and for Prometheus.
// Each tenant has a CA and a client certificate of its own, and a PodMonitor can name only one. So all scrapes go through the manager.
package scrape

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/kube"
)

// Path is where the manager serves them. It takes the parameters namespace and pod.
const Path = "/tenant-metrics"

const (
	timeLimit = 30 * time.Second
	// SizeLimit is on the bytes of one scrape as they are sent.
	SizeLimit = 64 << 20
)

// A Handler serves Path. It reads only from the cache, and holds no answer in memory.
type Handler struct{ Host kube.Host }

func (h Handler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), timeLimit)
	defer cancel()
	query := request.URL.Query()
	// Only the headers that choose a format are passed on. The scraper's token must not reach a tenant.
	format := http.Header{}
	copyHeaders(format, request.Header, "Accept", "Accept-Encoding")
	response, err := Get(ctx, h.Host, types.NamespacedName{Namespace: query.Get("namespace"), Name: query.Get("pod")}, "/metrics", format)
	if errors.Is(err, errNoSuchPod) {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	copyHeaders(w.Header(), response.Header, "Content-Type", "Content-Encoding")
	if count, err := io.Copy(w, io.LimitReader(response.Body, SizeLimit)); err != nil || count == SizeLimit {
		panic(http.ErrAbortHandler) // this cuts the connection, so that a part does not pass for the whole
	}
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}
