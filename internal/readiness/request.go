// Package readiness proves each claim of readiness with a real request, and paces the retries.
package readiness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// APIServer asks the API server whether it is ready, over verified TLS.
func APIServer(ctx context.Context, c *tenant.Client) error {
	_, err := get(ctx, c, "/readyz", "")
	return err
}

// get returns the body of a successful reply, and otherwise a verdict. The token is optional.
func get(ctx context.Context, c *tenant.Client, path, token string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Endpoint.URL()+path, nil)
	if err != nil {
		return nil, fmt.Errorf("making a request for %s: %w", c.Endpoint, err)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.Do(request)
	if err != nil {
		return nil, Describe(c.Endpoint, err)
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, Describe(c.Endpoint, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, plane.Retry(plane.ReasonNotReady, "%s answers %s with %d %s%s.",
			c.Endpoint, path, response.StatusCode, http.StatusText(response.StatusCode), failedChecks(string(body)))
	}
	return body, nil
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

// Describe says why a request got no answer. It leaves out what differs between tries, such as the local port.
func Describe(endpoint plane.Endpoint, err error) plane.Verdict {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return plane.Retry(plane.ReasonNoSuchHost, "The name %s does not resolve.", endpoint.Host)
	}
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause, _, _ := strings.Cut(failure.Err.Error(), ": current time")
		return plane.Retry(plane.ReasonWrongCertificate, "%s answers with a certificate that is not this cluster's (%s).", endpoint, cause)
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return plane.Retry(plane.ReasonTimedOut, "%s does not answer in time.", endpoint)
	}
	for _, refusal := range []error{syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EHOSTUNREACH, syscall.ENETUNREACH, io.EOF} {
		if errors.Is(err, refusal) {
			return plane.Retry(plane.ReasonConnectionRefused, "%s refuses the connection (%v).", endpoint, refusal)
		}
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return plane.Retry(plane.ReasonRequestFailed, "A request to %s failed: %v", endpoint, err)
}
