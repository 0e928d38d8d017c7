package dial

import (
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
)

const (
	largestReply = 4 << 20
	// mostItems bounds what a reply decodes to: an empty item takes three bytes in a list, and a kilobyte as a Pod.
	mostItems = 10_000
)

var (
	errTooLong      = fmt.Errorf("the reply is longer than %d MiB", largestReply>>20)
	errTooManyItems = fmt.Errorf("the reply's lists hold more than %d items", mostItems)
)

// Bounded is for an API server that a user controls, and that is not trusted to answer briefly.
// Its clients must ask for JSON, in which items can be counted before they are decoded.
func Bounded(next http.RoundTripper) http.RoundTripper { return bounded{next} }

type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// client-go picks its decoder by this header, whatever it has asked for.
	if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); kind != "" && kind != "application/json" && !strings.HasPrefix(kind, "text/") {
		_ = response.Body.Close() // none of it is wanted
		return nil, fmt.Errorf("the reply is %.60q, and not JSON", kind)
	}
	response.Body = &boundedBody{ReadCloser: response.Body}
	return response, nil
}

// WrappedRoundTripper lets client-go close the idle connections.
func (b bounded) WrappedRoundTripper() http.RoundTripper { return b.next }

type boundedBody struct {
	io.ReadCloser
	size  int
	lists listCounter
}

func (b *boundedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	b.size += count
	if b.size > largestReply {
		return 0, errTooLong
	}
	b.lists.scan(buffer[:count])
	if b.lists.items > mostItems {
		return 0, errTooManyItems
	}
	return count, err
}

// A listCounter counts the items of all lists in a stream of JSON. An empty list counts as one.
type listCounter struct {
	items               int
	open                []byte
	inString, isEscaped bool
}

func (l *listCounter) scan(text []byte) {
	for _, c := range text {
		switch {
		case l.isEscaped:
			l.isEscaped = false
			continue
		case l.inString:
			l.isEscaped, l.inString = c == '\\', c != '"'
			continue
		case c == '"':
			l.inString = true
		case c == '[' || c == '{':
			l.open = append(l.open, c)
		case c == ']' || c == '}':
			l.open = l.open[:max(0, len(l.open)-1)]
		}
		if (c == '[' || c == ',') && len(l.open) > 0 && l.open[len(l.open)-1] == '[' {
			l.items++
		}
	}
}
