package task

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// turns is a semaphore that is fair between namespaces. None gets all of it, and a free turn goes to the one that holds the fewest.
type turns struct {
	total int

	mutex sync.Mutex
	// held counts each namespace's turns, and taken all.
	held  map[string]int
	taken int
	// waiting is in the order of arrival, but that a namespace goes to the back each time it gets a turn.
	waiting []*waiter
}

type waiter struct {
	namespace string
	granted   chan struct{}
}

func newTurns(total int) *turns { return &turns{total: total, held: map[string]int{}} }

// acquire waits for a turn.
func (t *turns) acquire(ctx context.Context, namespace string) error {
	own := &waiter{namespace: namespace, granted: make(chan struct{})}
	t.mutex.Lock()
	t.waiting = append(t.waiting, own)
	t.grant()
	t.mutex.Unlock()

	select {
	case <-own.granted:
		return nil
	case <-ctx.Done():
	}
	if wasWaiting := t.withdraw(own); !wasWaiting {
		t.release(namespace)
	}
	return ctx.Err()
}

func (t *turns) withdraw(own *waiter) (wasWaiting bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	at := slices.Index(t.waiting, own)
	if at >= 0 {
		t.waiting = slices.Delete(t.waiting, at, at+1)
	}
	return at >= 0
}

// release gives one of the namespace's turns back.
func (t *turns) release(namespace string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.taken--
	t.held[namespace]--
	if t.held[namespace] == 0 {
		delete(t.held, namespace)
	}
	t.grant()
}

// grant hands out the free turns. The caller holds the mutex.
func (t *turns) grant() {
	for t.taken < t.total && len(t.waiting) > 0 {
		next := slices.MinFunc(t.waiting, func(a, b *waiter) int { return cmp.Compare(t.held[a.namespace], t.held[b.namespace]) })
		if wouldHoldAll := t.held[next.namespace]+1 == t.total; wouldHoldAll {
			return
		}
		t.taken++
		t.held[next.namespace]++
		close(next.granted)

		var others, same []*waiter
		for _, one := range t.waiting {
			if one.namespace != next.namespace {
				others = append(others, one)
			} else if one != next {
				same = append(same, one)
			}
		}
		t.waiting = slices.Concat(others, same)
	}
}
