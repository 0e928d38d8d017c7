// Package readiness proves each claim of readiness with a real request, and counts the attempts.
package readiness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// APIServer asks the API server whether it is ready, over verified TLS.
func APIServer(ctx context.Context, c *tenant.Client) error {
	// A pod that is being replaced says that it is shutting down, and serves all the same.
	_, err := get(ctx, c, "/readyz?exclude=shutdown", "")
	return err
}

// Endpoint asks whether the public address leads to the same API server as the client does.
// The certificate does not settle that: clusters may share a CA.
func Endpoint(ctx context.Context, inside *tenant.Client, endpoint plane.Endpoint, timeout time.Duration) error {
	outside, err := inside.At(endpoint)
	if err != nil {
		return err
	}
	defer outside.Close()
	return isSameCluster(ctx, inside, outside, timeout)
}

func isSameCluster(ctx context.Context, inside, outside *tenant.Client, timeout time.Duration) error {
	want, err := identity(ctx, inside)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	got, err := identity(ctx, outside)
	if err == nil && got != want {
		return plane.Retry(v1alpha2.ReasonWrongCluster, "%s answers as another cluster that has the same CA.", outside.Endpoint)
	}
	return err
}

// identity is the UID of kube-system, which each cluster makes for itself.
func identity(ctx context.Context, c *tenant.Client) (types.UID, error) {
	body, err := get(ctx, c, "/api/v1/namespaces/"+metav1.NamespaceSystem, "")
	if err != nil {
		return "", err
	}
	var namespace metav1.PartialObjectMetadata
	if json.Unmarshal(body, &namespace) != nil || namespace.UID == "" {
		return "", plane.Retry(v1alpha2.ReasonNotReady, "%s does not answer as an API server.", c.Endpoint)
	}
	return namespace.UID, nil
}

// get returns the body of a successful reply, and otherwise a verdict. The token is optional.
func get(ctx context.Context, c *tenant.Client, path, token string) ([]byte, error) {
	header := http.Header{}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	status, body, err := send(ctx, c, path, header)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, plane.Retry(v1alpha2.ReasonNotReady, "%s answers %s with %d %s%s.", c.Endpoint, path, status, http.StatusText(status), failedChecks(string(body)))
	}
	return body, nil
}

// send makes a GET request. The error is a verdict on why there was no reply.
func send(ctx context.Context, c *tenant.Client, path string, header http.Header) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Endpoint.URL()+path, nil)
	if err != nil {
		return 0, nil, fmt.Errorf("making a request for %s: %w", c.Endpoint, err)
	}
	request.Header = header
	response, err := c.Do(request)
	if err != nil {
		return 0, nil, dial.Describe(c.Endpoint, err)
	}
	body, err = io.ReadAll(response.Body)
	err = errors.Join(err, response.Body.Close())
	if err != nil {
		return 0, nil, dial.Describe(c.Endpoint, err)
	}
	return response.StatusCode, body, nil
}

// failedChecks picks the names of the first few failing checks out of a health report.
func failedChecks(report string) string {
	const most, longest = 5, 80
	var names []string
	for line := range strings.Lines(report) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed && len(names) < most {
			name, _, _ := strings.Cut(strings.TrimSpace(check), " ")
			names = append(names, name[:min(len(name), longest)])
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", failing " + strings.Join(names, ", ")
}
