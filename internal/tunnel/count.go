package tunnel

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	agentsMetric = "konnectivity_network_proxy_server_ready_backend_connections "
	countTimeout = 2 * time.Second
	// longestMetrics bounds what is read from a pod. Its metrics take some 50 KiB.
	longestMetrics = 1 << 20
)

// CountAgents asks the tunnel's server at that pod address how many agents are connected to it. Without an answer, it returns Uncounted.
func CountAgents(ctx context.Context, network dial.Network, podIP string) int {
	if podIP == "" {
		return Uncounted
	}
	client := &http.Client{
		Transport:     &http.Transport{DialContext: network.DialContext, DisableKeepAlives: true},
		Timeout:       countTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, port := range []int32{plane.KonnectivityHealthPort, plane.KonnectivityAdminPort} {
		count := countAt(ctx, client, plane.Endpoint{Host: podIP, Port: port})
		if count != Uncounted {
			return count
		}
	}
	return Uncounted
}

func countAt(ctx context.Context, client *http.Client, address plane.Endpoint) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String()+"/metrics", nil)
	if err != nil {
		return Uncounted
	}
	response, err := client.Do(request)
	if err != nil {
		return Uncounted
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	lines := bufio.NewScanner(io.LimitReader(response.Body, longestMetrics))
	for lines.Scan() {
		value, isMetric := strings.CutPrefix(lines.Text(), agentsMetric)
		if count, err := strconv.Atoi(value); isMetric && err == nil && count >= 0 {
			return count
		}
	}
	return Uncounted
}
