package pacing

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// slowAfter tells a pass that waits for something from one that works.
	slowAfter = time.Second
	// WorkersPerTurn is how many workers a controller needs for each turn of its Lanes. Half may be taken by objects that are known to be slow.
	WorkersPerTurn = 10
)

// Lanes keep objects that wait for a dead server from delaying the others. A pass needs a turn, which bounds the work
// done at once, and gives it up when it starts to wait. An object whose last pass waited in vain takes none: it goes in a lane of its own.
type Lanes struct {
	turns, slowLane chan struct{}
	slow            sync.Map
}

// NewLanes has that many turns.
func NewLanes(turns int) *Lanes {
	return &Lanes{turns: make(chan struct{}, turns), slowLane: make(chan struct{}, turns*WorkersPerTurn/2)}
}

// A Turn is one pass's place in a lane.
type Turn struct {
	// Yield is for a pass whose remaining work is mostly waiting.
	Yield func()
	// End must be called. A pass that took long for a sound reason does not make its object slow.
	End func(gotNoAnswer bool)
}

// Enter waits for a turn. It is refused at once if the object is slow and that lane is full.
func (l *Lanes) Enter(ctx context.Context, key types.NamespacedName) (turn Turn, ok bool) {
	leave := func() {}
	if _, isSlow := l.slow.Load(key); isSlow {
		select {
		case l.slowLane <- struct{}{}:
			turn.Yield, leave = func() {}, func() { <-l.slowLane }
		default:
			return turn, false
		}
	} else {
		select {
		case l.turns <- struct{}{}:
			turn.Yield = sync.OnceFunc(func() { <-l.turns })
		case <-ctx.Done():
			return turn, false
		}
	}
	overdue := time.AfterFunc(slowAfter, turn.Yield)
	turn.End = func(gotNoAnswer bool) {
		if overdue.Stop() || !gotNoAnswer {
			l.slow.Delete(key)
		} else {
			l.slow.Store(key, true)
		}
		turn.Yield()
		leave()
	}
	return turn, true
}
