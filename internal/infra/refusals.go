package infra

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/plane"
)

// refusalLife is how long a refused write is not tried again, unless the object or the endpoint changes.
// It ends, because the remedy may be a new permission or a changed webhook, and neither is watched.
const refusalLife = 20 * time.Second

// refusals keeps each pass from repeating a write that was just turned down.
type refusals struct {
	mutex sync.Mutex
	known map[attempt]refusal
}

type attempt struct {
	object     types.UID
	generation int64
	endpoint   plane.Endpoint
}

type refusal struct {
	verdict plane.Verdict
	at      time.Time
}

func attemptOn(infra *Object, endpoint plane.Endpoint) attempt {
	return attempt{infra.object.GetUID(), infra.object.GetGeneration(), endpoint}
}

func (r *refusals) note(infra *Object, endpoint plane.Endpoint, verdict plane.Verdict) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.known == nil {
		r.known = map[attempt]refusal{}
	}
	maps.DeleteFunc(r.known, func(_ attempt, old refusal) bool { return time.Since(old.at) > refusalLife })
	r.known[attemptOn(infra, endpoint)] = refusal{verdict, time.Now()}
}

func (r *refusals) recall(infra *Object, endpoint plane.Endpoint) (plane.Verdict, bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	known, ok := r.known[attemptOn(infra, endpoint)]
	return known.verdict, ok && time.Since(known.at) <= refusalLife
}
