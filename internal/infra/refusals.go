package infra

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/plane"
)

// refusalLife is how long a refused write is not tried again, unless the object or the endpoint changes.
// It ends, because the remedy may be a new permission or a changed webhook, and neither is watched.
const refusalLife = 20 * time.Second

// An attempt is one write of an endpoint to an InfraCluster. It is the key under which a refusal is remembered.
type attempt struct {
	object     types.UID
	generation int64
	endpoint   plane.Endpoint
}

func attemptOn(infra *Object, endpoint plane.Endpoint) attempt {
	return attempt{infra.object.GetUID(), infra.object.GetGeneration(), endpoint}
}

// recallRefusal returns the verdict on the same write, if that was just turned down. It keeps each pass from repeating it.
func (r *Publisher) recallRefusal(infra *Object, endpoint plane.Endpoint) (plane.Verdict, bool) {
	known, _ := r.refusals.Get(attemptOn(infra, endpoint))
	refusal, stands := known.(plane.Verdict)
	return refusal, stands
}
