package readiness

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

const (
	// FirstMinorThatTellsItsAuthentication has loadedMetric.
	FirstMinorThatTellsItsAuthentication = 34
	loadedMetric                         = "apiserver_authentication_config_controller_last_config_info"
	// triesPerServer allows for a Service that picks one at random.
	triesPerServer = 4
)

var loadedLabels = regexp.MustCompile(`^` + loadedMetric + `\{apiserver_id_hash="([^"]*)",hash="([^"]*)"`)

// Authentication fails if one of the API servers has another authentication file than that. It reports true if it has heard from so many of them.
// One keeps its former file for as long as an issuer in the new one does not answer, and says so only in its log.
func Authentication(ctx context.Context, c *tenant.Client, file []byte, servers int) (hasHeardAll bool, err error) {
	wanted, heard := fmt.Sprintf("sha256:%x", sha256.Sum256(file)), sets.New[string]()
	for range servers * triesPerServer {
		server, loaded, err := askWhatIsLoaded(ctx, c)
		if err != nil {
			return false, err
		}
		if server == "" { // the metric has been turned off
			return true, nil
		}
		if loaded != wanted {
			return false, plane.Retry(v1alpha2.ReasonReloadingAuthentication, "An API server has yet to load spec.authentication. That takes up to three minutes. "+
				"It keeps the former issuers for as long as one of the present ones does not answer, and its log then says why.")
		}
		if heard.Insert(server).Len() == servers {
			return true, nil
		}
	}
	return false, nil
}

// askWhatIsLoaded asks over a new connection, which may lead to another pod. It reads the metrics only as far as it has to.
func askWhatIsLoaded(ctx context.Context, c *tenant.Client) (server, hash string, err error) {
	fresh, err := c.At(c.Endpoint)
	if err != nil {
		return "", "", err
	}
	defer fresh.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Endpoint.URL()+"/metrics", nil)
	if err != nil {
		return "", "", fmt.Errorf("making a request for %s: %w", c.Endpoint, err)
	}
	response, err := fresh.Do(request)
	if err != nil {
		return "", "", dial.Describe(c.Endpoint, err)
	}
	defer func() { _ = response.Body.Close() }() // the rest is not wanted
	if response.StatusCode != http.StatusOK {
		return "", "", plane.Retry(v1alpha2.ReasonNotReady, "%s answers /metrics with %s.", c.Endpoint, http.StatusText(response.StatusCode))
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if labels := loadedLabels.FindStringSubmatch(lines.Text()); labels != nil {
			return labels[1], labels[2], nil
		}
		name, isHeading := strings.CutPrefix(lines.Text(), "# TYPE ")
		name, _, _ = strings.Cut(name, " ")
		if isHeading && name > loadedMetric { // they are sorted
			break
		}
	}
	if err := lines.Err(); err != nil {
		return "", "", dial.Describe(c.Endpoint, err)
	}
	return "", "", nil
}
