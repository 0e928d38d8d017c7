package nodeproxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
)

// The values of the label route.
const (
	apiRoute    = "api"
	tunnelRoute = "tunnel"
)

// Metrics count what a proxy carries.
type Metrics struct {
	registry    *prometheus.Registry
	open        *prometheus.GaugeVec
	connections *prometheus.CounterVec
	bytes       *prometheus.CounterVec
}

// NewMetrics starts them at zero.
func NewMetrics() *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		open: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "hangar_node_proxy_open_connections", Help: "Connections that are open now.",
		}, []string{"route"}),
		connections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "hangar_node_proxy_connections_total", Help: "Connections that were carried, that failed to be led on, or that were refused at the limit.",
		}, []string{"route", "result"}),
		bytes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "hangar_node_proxy_bytes_total", Help: "Bytes of the inner sessions.",
		}, []string{"route", "direction"}),
	}
	m.registry.MustRegister(m.open, m.connections, m.bytes)
	return m
}

type routeMetrics struct {
	open                        prometheus.Gauge
	carried, failed, refused    prometheus.Counter
	requestBytes, responseBytes prometheus.Counter
}

func (m *Metrics) of(route string) routeMetrics {
	return routeMetrics{
		open:          m.open.WithLabelValues(route),
		carried:       m.connections.WithLabelValues(route, "carried"),
		failed:        m.connections.WithLabelValues(route, "failed"),
		refused:       m.connections.WithLabelValues(route, "refused"),
		requestBytes:  m.bytes.WithLabelValues(route, "request"),
		responseBytes: m.bytes.WithLabelValues(route, "response"),
	}
}

// Serve answers GET /metrics until the context ends.
func (m *Metrics) Serve(ctx context.Context, listener net.Listener) error {
	const timeout, mostScrapers = 10 * time.Second, 16
	paths := http.NewServeMux()
	paths.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true}))
	server := &http.Server{Handler: paths, ReadTimeout: timeout, WriteTimeout: timeout}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // a scrape that is cut off is made again
	if err := server.Serve(netutil.LimitListener(listener, mostScrapers)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
