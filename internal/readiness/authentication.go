package readiness

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// An API server keeps its former authentication file for as long as an issuer in the new one does not answer. Only its log and its metrics tell.

const (
	reloadMetrics = "apiserver_authentication_config_controller_"
	// firstMinorWithLoadedHash says which file it has. Earlier ones only say when a reload has last succeeded, and failed.
	firstMinorWithLoadedHash = 34
	// longestRetry is the most time between two failures of one reload.
	longestRetry = 150 * time.Second
	// triesPerServer allows for a Service that picks one at random.
	triesPerServer = 4
)

var (
	loadedHash = regexp.MustCompile(`^` + reloadMetrics + `last_config_info\{apiserver_id_hash="([^"]*)",hash="([^"]*)"`)
	reloadTime = regexp.MustCompile(`^` + reloadMetrics + `automatic_reload_last_timestamp_seconds\{apiserver_id_hash="([^"]*)",status="(\w+)"} (\S+)`)
)

// ReloadDelay is how long after a change to the file Authentication can first tell.
func ReloadDelay(version plane.Version) time.Duration {
	if version.Minor < firstMinorWithLoadedHash {
		return 4 * time.Minute // the kubelet brings the file, and the API server tries it for a minute
	}
	return 0
}

// Authentication fails if one of the API servers, of which there are so many, has another file than that. It reports true if none can have.
func Authentication(ctx context.Context, c *tenant.Client, file []byte, servers int, now time.Time) (isProven bool, err error) {
	heard, hasNameless := sets.New[string](), false
	for range servers * triesPerServer {
		loaded, err := askWhatIsLoaded(ctx, c)
		if err != nil {
			return false, err
		}
		if loaded.lacks(file, now) {
			return false, plane.Retry(v1alpha2.ReasonReloadingAuthentication, "An API server has yet to load spec.authentication. That takes up to three minutes. "+
				"It keeps the former issuers for as long as one of the present ones does not answer, and its log then says why.")
		}
		hasNameless = hasNameless || loaded.server == ""
		if heard.Insert(loaded.server).Len() == servers {
			return true, nil
		}
	}
	return hasNameless, nil // those cannot be counted, and would be asked for ever
}

// loaded is what one API server says of its file. An older one that has never reloaded says nothing.
type loaded struct {
	server, hash      string
	succeeded, failed time.Time
}

func (l loaded) lacks(file []byte, now time.Time) bool {
	if l.hash != "" {
		return l.hash != fmt.Sprintf("sha256:%x", sha256.Sum256(file))
	}
	return l.failed.After(l.succeeded) && now.Sub(l.failed) < longestRetry
}

// askWhatIsLoaded asks over a new connection, which may lead to another pod.
func askWhatIsLoaded(ctx context.Context, c *tenant.Client) (loaded, error) {
	fresh, err := c.At(c.Endpoint)
	if err != nil {
		return loaded{}, err
	}
	defer fresh.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Endpoint.URL()+"/metrics", nil)
	if err != nil {
		return loaded{}, fmt.Errorf("making a request for %s: %w", c.Endpoint, err)
	}
	response, err := fresh.Do(request)
	if err != nil {
		return loaded{}, dial.Describe(c.Endpoint, err)
	}
	defer func() { _ = response.Body.Close() }() // the rest is not wanted
	if response.StatusCode != http.StatusOK {
		return loaded{}, plane.Retry(v1alpha2.ReasonNotReady, "%s answers /metrics with %s.", c.Endpoint, http.StatusText(response.StatusCode))
	}
	found, err := readLoaded(response.Body)
	if err != nil {
		return loaded{}, dial.Describe(c.Endpoint, err)
	}
	return found, nil
}

// readLoaded reads the metrics only as far as it has to, since all of them would pass the bound on a reply. They are sorted by name.
func readLoaded(metrics io.Reader) (found loaded, err error) {
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		line := lines.Text()
		if parts := loadedHash.FindStringSubmatch(line); parts != nil {
			found.server, found.hash = parts[1], parts[2]
		}
		if parts := reloadTime.FindStringSubmatch(line); parts != nil {
			seconds, _ := strconv.ParseFloat(parts[3], 64) // anything else is long ago
			found.server = parts[1]
			if parts[2] == "success" {
				found.succeeded = time.Unix(int64(seconds), 0)
			} else {
				found.failed = time.Unix(int64(seconds), 0)
			}
		}
		name, isHeading := strings.CutPrefix(line, "# TYPE ")
		if isHeading && name > reloadMetrics && !strings.HasPrefix(name, reloadMetrics) {
			break
		}
	}
	return found, lines.Err()
}
