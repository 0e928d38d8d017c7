package keyring

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// longestQueue ends a wait well before its pass would time out.
const longestQueue = 30 * time.Second

// A queue has keys made one set at a time. An RSA key takes a tenth of a second, and hundreds at once
// leave a manager that is short of CPU no time to renew its lease or to hear its datastore.
type queue struct{ turn *semaphore.Weighted }

func newQueue() queue { return queue{semaphore.NewWeighted(1)} }

// keyMaking is shared, as the processor is.
var keyMaking = newQueue()

func (q queue) run(ctx context.Context, generate func() (pki.Files, error)) (pki.Files, error) {
	waiting, cancel := context.WithTimeout(ctx, longestQueue)
	defer cancel()
	if err := q.turn.Acquire(waiting, 1); err != nil {
		return nil, plane.Retry(v1alpha2.ReasonKeysQueued, "The manager is making other control planes' keys first.")
	}
	defer q.turn.Release(1)
	return generate()
}
