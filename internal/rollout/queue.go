package rollout

import (
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Key names a control plane.
type Key = types.NamespacedName

// A Queue hands out the turns for paced rollouts. It is safe for concurrent use.
//
// It lives in memory, and the passes refill it from the Deployments' notes. So after a restart it gives
// no turn until every control plane has had a pass, since any of them may hold one.
//
// A control plane goes through these states:
//
//	unseen   from Start, until Passed
//	waiting  from an Ask that is refused. The queue wakes it when a turn is free, or the reason changes.
//	rolling  from an Ask that is granted, or from Rolling. Once it has failed, no Ask is granted.
//	idle     from Finished, which vouches for its images, or from Leave, which does not
type Queue struct {
	limit int

	mutex     sync.Mutex
	isStarted bool
	wake      func(Key)
	unseen    sets.Set[Key]
	turns     map[Key]turn
	waiting   map[Key]waiter
	// awaitedStore has an entry for each DataStore that has had a pass.
	awaitedStore map[string]string
	// provenImages have run to the end of a paced rollout. It is empty until the first has ended.
	provenImages sets.Set[string]
}

type turn struct {
	newImages []string
	hasFailed bool
}

type waiter struct {
	Request
	// isCalled is true once it has been woken to take a free turn.
	isCalled bool
}

// A Request asks for a turn.
type Request struct {
	// Stores are the DataStores that the control plane uses.
	Stores []string
	// NewImages are those that its present pods do not have.
	NewImages []string
}

// NewQueue lets that many control planes roll at a time.
func NewQueue(limit int) *Queue {
	return &Queue{
		limit: limit, turns: map[Key]turn{}, waiting: map[Key]waiter{},
		awaitedStore: map[string]string{}, provenImages: sets.New[string](),
	}
}

// Start names the control planes that exist, before any has a pass. Wake asks for a pass, and must not block.
func (q *Queue) Start(fleet []Key, wake func(Key)) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.isStarted, q.unseen, q.wake = true, sets.New(fleet...), wake
}

// Ask returns nil if the control plane has a turn from now on. Otherwise it says what is awaited, and wakes the control plane when that changes.
func (q *Queue) Ask(key Key, request Request) error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if _, hasTurn := q.turns[key]; hasTurn {
		return nil
	}
	if err := q.obstacle(request); err != nil {
		q.waiting[key] = waiter{Request: request}
		return err
	}
	delete(q.waiting, key)
	q.turns[key] = turn{newImages: request.NewImages}
	q.wakeNext() // the limit may leave room for one more
	return nil
}

// AskToWake returns nil if a control plane without pods may start with those new images. It has no old pods to fall back on.
func (q *Queue) AskToWake(newImages []string) error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if err := q.halted(); err != nil {
		return err
	}
	if len(q.provenImages) == 0 || !q.provenImages.HasAll(newImages...) {
		return plane.Wait(v1alpha2.ReasonWaitingForTurn, "It wakes with the pods that it had, since no control plane has tried the new ones.")
	}
	return nil
}

// IsIdle says whether every control plane has had a pass, and none waits or rolls.
func (q *Queue) IsIdle() bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.isStarted && len(q.unseen)+len(q.waiting)+len(q.turns) == 0
}

// halted says why no control plane may take a new template unasked, if none may.
func (q *Queue) halted() error {
	if q.limit == 0 {
		return plane.Wait(v1alpha2.ReasonRolloutsOff, "The manager runs with --max-concurrent-rollouts=0.")
	}
	var failed []string
	for key, held := range q.turns {
		if held.hasFailed {
			failed = append(failed, key.String())
		}
	}
	if len(failed) == 0 {
		return nil
	}
	// Only the name is given. The cause may quote another team's spec.
	slices.Sort(failed)
	return plane.Wait(v1alpha2.ReasonRolloutsHalted, "No further rollout starts, since that of %s has failed.", strings.Join(failed, ", "))
}

func (q *Queue) obstacle(request Request) error {
	if err := q.halted(); err != nil {
		return err
	}
	for _, store := range request.Stores {
		if awaited := q.awaitedStore[store]; awaited != "" {
			return plane.Wait(v1alpha2.ReasonDataStoreRolling, "DataStore %s has to replace its members first, and its conditions say if that is stuck.", awaited)
		}
	}
	hasUnseenStore := slices.ContainsFunc(request.Stores, func(store string) bool {
		_, isSeen := q.awaitedStore[store]
		return !isSeen
	})
	// What has not had a pass may be rolling.
	isIncomplete := !q.isStarted || len(q.unseen) > 0 || hasUnseenStore
	if isIncomplete || len(q.turns) >= q.limit || q.awaitsTrial(request) {
		// The message names no other control plane, or each turn would rewrite the status of all that wait.
		return plane.Wait(v1alpha2.ReasonWaitingForTurn, "Control planes are rolled %d at a time, and the first with a new image goes alone.", q.limit)
	}
	return nil
}

// awaitsTrial says whether another control plane is the first to try what this one would get.
func (q *Queue) awaitsTrial(request Request) bool {
	if len(q.provenImages) == 0 {
		return len(q.turns) > 0
	}
	for _, held := range q.turns {
		for _, image := range held.newImages {
			if !q.provenImages.Has(image) && slices.Contains(request.NewImages, image) {
				return true
			}
		}
	}
	return false
}

// Rolling notes that the control plane's Deployment holds a turn. A failure stays until the turn ends, since a pod that crashes looks well in between.
func (q *Queue) Rolling(key Key, hasFailed bool) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	held := q.turns[key]
	isNewFailure := hasFailed && !held.hasFailed
	held.hasFailed = held.hasFailed || hasFailed
	q.turns[key] = held
	if isNewFailure {
		q.wakeAll()
	}
}

// Finished ends a turn whose pods, with those images, have replaced the old ones.
func (q *Queue) Finished(key Key, images []string) {
	q.mutex.Lock()
	q.provenImages.Insert(images...)
	q.mutex.Unlock()
	q.Leave(key)
}

// Leave is for a control plane that neither needs a turn nor holds one any more.
func (q *Queue) Leave(key Key) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	held, hadTurn := q.turns[key]
	delete(q.turns, key)
	delete(q.waiting, key)
	if held.hasFailed {
		q.wakeAll()
	} else if hadTurn {
		q.wakeNext()
	}
}

// Passed must follow each pass of a control plane. If that one was woken and took no turn, it lets the next try.
func (q *Queue) Passed(key Key) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.unseen.Delete(key)
	if q.waiting[key].isCalled {
		delete(q.waiting, key) // it asks again in its next pass that gets as far
	}
	q.wakeNext()
}

// SetStore notes which DataStore the tenants of one wait for: itself while it replaces its members, another that goes first, or "".
func (q *Queue) SetStore(name, awaited string) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	before, wasSeen := q.awaitedStore[name]
	q.awaitedStore[name] = awaited
	if !wasSeen || before != awaited {
		q.wakeAll()
	}
}

// wakeAll is for a change that gives the waiting control planes another reason.
func (q *Queue) wakeAll() {
	for key := range q.waiting {
		q.wake(key)
	}
}

// wakeNext wakes the first by name that would get a turn.
func (q *Queue) wakeNext() {
	if len(q.turns) >= q.limit || len(q.unseen) > 0 || q.halted() != nil {
		return
	}
	var next Key
	for key, waiting := range q.waiting {
		isEarlier := next == Key{} || key.String() < next.String()
		if isEarlier && q.obstacle(waiting.Request) == nil {
			next = key
		}
	}
	if next != (Key{}) {
		q.waiting[next] = waiter{Request: q.waiting[next].Request, isCalled: true}
		q.wake(next)
	}
}
