package task

import (
	"context"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// tasksAtOnce bounds the memory that tasks take.
	tasksAtOnce = 4
	// retriesAtOnce leaves turns to others, however many tasks wait for a server that is silent.
	retriesAtOnce  = 2
	attemptTimeout = 2 * time.Hour
	// longestKeptTurn frees a turn that no next task has come for.
	longestKeptTurn = 15 * time.Minute
)

// retryPauses are the pauses between a task's attempts.
var retryPauses = wait.Backoff{Duration: time.Second, Factor: 2, Cap: 2 * time.Minute, Steps: math.MaxInt}

// A Runner runs at most one task for each object, and a few in all, which namespaces take turns at. It is a source of events for the objects' controller,
// which it wakes after each attempt. Calls for one object must not overlap, as those of a reconciler do not.
type Runner[T any] struct {
	turns, retryTurns *turns

	mutex sync.Mutex
	// ctx and queue are the controller's. They are set before its first reconcile.
	ctx   context.Context
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	runs  map[types.NamespacedName]*run[T]
}

// A run is a task that has been started. The Runner's mutex guards all but its progress.
type run[T any] struct {
	task     Task[T]
	status   Status[T]
	progress Progress
	// triedInputs are those of the last attempt that has begun. isAttempting is true while that lasts.
	triedInputs  string
	isAttempting bool
	// keptTurn frees the turn of a task that has succeeded. Whoever stops it in time has the turn.
	keptTurn *time.Timer

	cancel context.CancelFunc
	ended  chan struct{}
}

// NewRunner makes a Runner.
func NewRunner[T any]() *Runner[T] {
	return &Runner[T]{
		turns:      newTurns(tasksAtOnce),
		retryTurns: newTurns(retriesAtOnce),
		runs:       map[types.NamespacedName]*run[T]{},
	}
}

// Start implements source.Source.
func (r *Runner[T]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.ctx, r.queue = ctx, queue
	return nil
}

// Run starts the task unless the object has it already, and says how it stands.
func (r *Runner[T]) Run(key types.NamespacedName, task Task[T]) Status[T] {
	if status, isSame := r.update(key, task); isSame {
		return status
	}
	hasTurn := r.stop(key)

	r.mutex.Lock()
	defer r.mutex.Unlock()
	logger := log.FromContext(r.ctx).WithValues("namespace", key.Namespace, "name", key.Name, "task", task.Name)
	ctx, cancel := context.WithCancel(log.IntoContext(r.ctx, logger))
	started := &run[T]{task: task, cancel: cancel, ended: make(chan struct{})}
	r.runs[key] = started
	go r.attemptUntilEnded(ctx, key, started, hasTurn)
	return Status[T]{}
}

// update gives the object's run the task's newest work, for its next attempt. It reports false if the task has to start anew.
func (r *Runner[T]) update(key types.NamespacedName, task Task[T]) (status Status[T], isSame bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	current := r.runs[key]
	if current == nil || current.task.ID != task.ID {
		return Status[T]{}, false
	}
	mayBeCorrected := current.status.Err != nil && !current.isAttempting && current.triedInputs != task.Inputs
	if mayBeCorrected {
		return Status[T]{}, false
	}
	current.task = task
	status = current.status
	status.Done = current.progress.Done.Load()
	status.Total = current.progress.Total.Load()
	return status, true
}

// Has says whether the object has a task, ended or not.
func (r *Runner[T]) Has(key types.NamespacedName) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.runs[key] != nil
}

// Stop returns once the object has no task.
func (r *Runner[T]) Stop(key types.NamespacedName) {
	hasTurn := r.stop(key)
	if hasTurn {
		r.turns.release(key.Namespace)
	}
}

// stop ends and forgets the object's task. It reports true if the caller now has the turn that the task had kept.
func (r *Runner[T]) stop(key types.NamespacedName) (hasTurn bool) {
	r.mutex.Lock()
	current := r.runs[key]
	delete(r.runs, key)
	r.mutex.Unlock()
	if current == nil {
		return false
	}
	current.cancel()
	<-current.ended
	return current.keptTurn != nil && current.keptTurn.Stop()
}

func (r *Runner[T]) attemptUntilEnded(ctx context.Context, key types.NamespacedName, current *run[T], hasTurn bool) {
	defer close(current.ended)
	pauses := retryPauses
	for isRetry := false; ; isRetry = true {
		if isRetry {
			if err := r.retryTurns.acquire(ctx, key.Namespace); err != nil {
				return
			}
		}
		hasEnded := r.attemptInTurn(ctx, key.Namespace, current, hasTurn && !isRetry)
		if isRetry {
			r.retryTurns.release(key.Namespace)
		}
		r.queue.Add(reconcile.Request{NamespacedName: key})
		if hasEnded {
			return
		}
		select {
		case <-time.After(pauses.Step()):
		case <-ctx.Done():
			return
		}
	}
}

// attemptInTurn waits for a turn unless it has one, runs the work once, and notes the outcome.
func (r *Runner[T]) attemptInTurn(ctx context.Context, namespace string, current *run[T], hasTurn bool) (hasEnded bool) {
	if !hasTurn {
		if err := r.turns.acquire(ctx, namespace); err != nil {
			return true
		}
	}
	r.mutex.Lock()
	task := current.task
	current.triedInputs = task.Inputs
	current.isAttempting = true
	r.mutex.Unlock()

	result, err := attempt(ctx, task, &current.progress)

	r.mutex.Lock()
	defer r.mutex.Unlock()
	current.isAttempting = false
	if err == nil && task.KeepsTurn {
		current.keptTurn = time.AfterFunc(longestKeptTurn, func() { r.turns.release(namespace) })
	} else {
		r.turns.release(namespace)
	}
	if ctx.Err() != nil {
		return true // it was stopped, which is no failure of the work
	}
	hasEnded = err == nil || !task.Retries || plane.VerdictOf(err).State == plane.Stalled
	current.status = Status[T]{HasEnded: hasEnded, Result: result, Err: err}
	return hasEnded
}

func attempt[T any](ctx context.Context, task Task[T], progress *Progress) (T, error) {
	logger := log.FromContext(ctx)
	limited, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	progress.Done.Store(0)
	logger.Info("A task begins")
	result, err := task.Work(limited, progress)
	switch {
	case ctx.Err() != nil:
		logger.Info("A task was stopped")
	case err != nil:
		logger.Error(err, "A task has failed")
	default:
		logger.Info("A task has succeeded")
	}
	return result, err
}
