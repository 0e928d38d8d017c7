// Package pacing decides when each object is worked on again, and how many at once.
package pacing

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const shortestPause = 100 * time.Millisecond

// A Pace times the retries of many objects. The zero value is ready for use.
type Pace struct {
	mutex sync.Mutex
	waits map[types.NamespacedName]wait
}

type wait struct {
	reason v1alpha2.Reason
	since  time.Time
}

// Pause is how long to wait before trying again: a quarter of the time that the reason has lasted, within bounds.
// So a wait that ends soon is seen at once, and a long one costs little.
func (p *Pace) Pause(key types.NamespacedName, reason v1alpha2.Reason, now time.Time, longest time.Duration) time.Duration {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.waits == nil {
		p.waits = map[types.NamespacedName]wait{}
	}
	if p.waits[key].reason != reason {
		p.waits[key] = wait{reason, now}
	}
	return min(max(now.Sub(p.waits[key].since)/4, shortestPause), longest)
}

// Forget ends an object's wait.
func (p *Pace) Forget(key types.NamespacedName) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.waits, key)
}
