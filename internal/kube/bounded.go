package kube

import (
	"errors"
	"io"
	"net/http"
)

const largestReply = 4 << 20

var errReplyTooLong = errors.New("the reply is longer than 4 MiB")

// Bounded is for a server that a user controls, and that is not trusted to answer briefly.
func Bounded(next http.RoundTripper) http.RoundTripper { return bounded{next} }

type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil {
		response.Body = &boundedBody{ReadCloser: response.Body, left: largestReply}
	}
	return response, err
}

// WrappedRoundTripper lets client-go close the idle connections.
func (b bounded) WrappedRoundTripper() http.RoundTripper { return b.next }

type boundedBody struct {
	io.ReadCloser
	left int
}

func (b *boundedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if b.left -= count; b.left < 0 {
		return 0, errReplyTooLong
	}
	return count, err
}
