package keyring

import (
	"context"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// longestQueue ends a wait well before its pass would time out.
const longestQueue = 30 * time.Second

// A queue has keys made one set at a time. An RSA key takes a tenth of a second, and hundreds at once
// leave a manager that is short of CPU no time to renew its lease or to hear its datastore.
type queue chan struct{}

// keyMaking is shared, as the processor is.
var keyMaking = make(queue, 1)

func (q queue) run(ctx context.Context, generate func() (pki.Files, error)) (pki.Files, error) {
	select {
	case q <- struct{}{}:
		defer func() { <-q }()
		return generate()
	case <-time.After(longestQueue):
		return nil, plane.Retry(v1alpha2.ReasonKeysQueued, "The manager is making other control planes' keys first.")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
