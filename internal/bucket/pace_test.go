package bucket

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

// A link moves that many bytes in each second, both ways. It answers with a body of replySize.
type link struct{ rate, replySize int }

func (l link) RoundTrip(request *http.Request) (*http.Response, error) {
	for request.Body != nil {
		if err := second(request.Context()); err != nil {
			return nil, err
		}
		if _, err := io.CopyN(io.Discard, request.Body, int64(l.rate)); err != nil {
			break
		}
	}
	return &http.Response{Body: io.NopCloser(io.LimitReader(trickle{request.Context(), l.rate}, int64(l.replySize)))}, nil
}

type trickle struct {
	ctx  context.Context
	rate int
}

func (t trickle) Read(buffer []byte) (int, error) { return min(t.rate, len(buffer)), second(t.ctx) }

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) { return len(buffer), nil }

func second(ctx context.Context) error {
	time.Sleep(time.Second)
	return context.Cause(ctx)
}

// transfer sends that much, and reads the reply with that pause after each read.
func transfer(t *testing.T, through *pacer, sent int64, pause time.Duration) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "https://store.example", io.LimitReader(zeros{}, sent))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	response, err := through.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	for buffer := make([]byte, 1<<20); err == nil; time.Sleep(pause) {
		_, err = response.Body.Read(buffer)
	}
	return err
}

func TestATransferBelowTheLeastRateEnds(t *testing.T) {
	const large = 100 << 20
	for name, tt := range map[string]struct {
		link  link
		sent  int64
		pause time.Duration
		want  error
	}{
		"a reply that trickles":            {link: link{1, large}, want: errTooSlow},
		"a reply at half the rate":         {link: link{leastRate / 2, large}, want: errTooSlow},
		"an upload at half the rate":       {link: link{leastRate / 2, 0}, sent: large, want: errTooSlow},
		"a long transfer above the rate":   {link: link{2 * leastRate, large}, sent: large, want: io.EOF},
		"a reader that is slow on its own": {link: link{2 * leastRate, 1 << 20}, pause: time.Hour, want: io.EOF},
	} {
		synctest.Test(t, func(t *testing.T) {
			NewWithT(t).Expect(transfer(t, &pacer{next: tt.link}, tt.sent, tt.pause)).To(MatchError(tt.want), name)
		})
	}
}

func TestManySlowRequestsAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, through := NewWithT(t), &pacer{next: link{1, 20}}
		g.Expect(transfer(t, through, 0, 0)).To(MatchError(io.EOF))
		g.Expect(transfer(t, through, 0, 0)).To(MatchError(io.EOF))
		g.Expect(transfer(t, through, 0, 0)).To(MatchError(errTooSlow))
	})
}
