package dial

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Describe says why a request got no answer. It leaves out what differs between tries, such as the local port.
func Describe(endpoint plane.Endpoint, err error) plane.Verdict {
	if failure, ok := errors.AsType[*net.DNSError](err); ok && !failure.IsNotFound {
		return plane.Retry(v1alpha2.ReasonNoSuchHost, "The name server gives no answer for %s.", endpoint.Host)
	} else if ok {
		return plane.Retry(v1alpha2.ReasonNoSuchHost, "The name %s does not resolve.", endpoint.Host)
	}
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause, _, _ := strings.Cut(failure.Err.Error(), ": current time")
		return plane.Retry(v1alpha2.ReasonWrongCertificate, "%s answers with a certificate that is not the expected one (%s).", endpoint, cause)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
		return plane.Retry(v1alpha2.ReasonWrongCertificate, "%s answers, but not with TLS.", endpoint)
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return plane.Retry(v1alpha2.ReasonTimedOut, "%s does not answer in time.", endpoint)
	}
	for _, refusal := range []error{syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EHOSTUNREACH, syscall.ENETUNREACH, io.EOF} {
		if errors.Is(err, refusal) {
			return plane.Retry(v1alpha2.ReasonConnectionRefused, "%s refuses the connection (%v).", endpoint, refusal)
		}
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return plane.Retry(v1alpha2.ReasonRequestFailed, "A request to %s failed: %v", endpoint, err)
}
