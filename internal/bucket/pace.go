package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// leastRate is the fewest bytes in a second for which a transfer keeps its turn.
	leastRate = 128 << 10
	// patience is how far a store may fall behind that rate. So it is also the longest that one may be silent.
	patience = time.Minute
)

var errTooSlow = fmt.Errorf("the object store is slower than %d KiB/s, so the transfer has given up its turn", leastRate>>10)

// A pacer fails a bucket's requests once its store has fallen behind the least rate. Only the time spent waiting for the store counts.
type pacer struct {
	next http.RoundTripper

	mutex sync.Mutex
	// lag is how far the store is behind, as of the last time that anything happened. It is never negative: speed cannot be saved up.
	lag  time.Duration
	asOf time.Time
	// waits counts the calls that wait for the store now.
	waits int
}

// note adds the time that has been waited since its last call, and takes off what the bytes are worth. It returns the patience that is left.
func (p *pacer) note(bytes, waits int) time.Duration {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	now := time.Now()
	if p.waits > 0 {
		p.lag += now.Sub(p.asOf)
	}
	p.lag = max(0, p.lag-time.Duration(bytes)*time.Second/leastRate)
	p.asOf = now
	p.waits += waits
	return patience - p.lag
}

// RoundTrip implements http.RoundTripper.
func (p *pacer) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	go p.watch(ctx, cancel)
	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = sentBody{request.Body, p}
	}
	p.note(0, +1)
	response, err := p.next.RoundTrip(request)
	p.note(0, -1)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Body = receivedBody{response.Body, p, cancel}
	return response, nil
}

// watch ends a request when the patience has run out.
func (p *pacer) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	for left := p.note(0, 0); left > 0; left = p.note(0, 0) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(left, time.Second)):
		}
	}
	cancel(errTooSlow)
}

type sentBody struct {
	io.ReadCloser
	pacer *pacer
}

func (b sentBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	b.pacer.note(count, 0)
	return count, err
}

type receivedBody struct {
	io.ReadCloser
	pacer  *pacer
	cancel context.CancelCauseFunc
}

func (b receivedBody) Read(buffer []byte) (int, error) {
	b.pacer.note(0, +1)
	count, err := b.ReadCloser.Read(buffer)
	b.pacer.note(count, -1)
	return count, err
}

func (b receivedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
