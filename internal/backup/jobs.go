// Package backup moves one tenant's keys in bulk: into a backup, out of one, or to another store.
package backup

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// jobsAtOnce bounds the memory that jobs take.
	jobsAtOnce = 4
	// retriesAtOnce leaves slots to others, however many jobs wait for a server that is silent.
	retriesAtOnce = 2
	jobTimeout    = 2 * time.Hour
	// A job that has failed is run again after a pause, which doubles up to the longest.
	firstPause, longestPause = time.Second, 2 * time.Minute
)

// Jobs run work that outlasts a reconcile, one job for each object. They are a source of events for its controller.
// A job lives only in memory, so each is written to be run again from its start.
type Jobs struct {
	mutex             sync.Mutex
	slots, retrySlots chan struct{}
	byKey             map[types.NamespacedName]*Job
	start             func(key types.NamespacedName, job *Job, work Work)
}

// Work is what a job does. A Stalled verdict ends it for good.
type Work func(context.Context, *Job) (Result, error)

// A Result is that of a job which has succeeded.
type Result struct {
	archive.Summary
	Size int64
}

// A Job is work under way, or done.
type Job struct {
	// Keys and Total are its progress.
	Keys, Total atomic.Int64

	id      string
	retries bool
	cancel  context.CancelFunc
	wake    func()
	ended   chan struct{}
	result  Result
	failure atomic.Pointer[error]

	// wantsStop is set once the work needs the pods gone, and stopped is closed once they are.
	wantsStop atomic.Bool
	stopped   chan struct{}
	proceed   func()
}

// Start implements source.Source.
func (j *Jobs) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.slots, j.retrySlots, j.byKey = make(chan struct{}, jobsAtOnce), make(chan struct{}, retriesAtOnce), map[types.NamespacedName]*Job{}
	j.start = func(key types.NamespacedName, job *Job, work Work) {
		ctx, cancel := context.WithCancel(log.IntoContext(ctx, log.FromContext(ctx).WithValues("job", key)))
		job.cancel, job.wake = cancel, func() { queue.Add(reconcile.Request{NamespacedName: key}) }
		go j.run(ctx, job, work)
	}
	return nil
}

// Run returns the object's job of that id, and starts it if need be, once any other has ended.
func (j *Jobs) Run(key types.NamespacedName, id string, retries bool, work Work) *Job {
	if job := j.of(key); job != nil && job.id == id {
		return job
	}
	j.Stop(key)
	job := &Job{id: id, retries: retries, ended: make(chan struct{}), stopped: make(chan struct{})}
	job.proceed = sync.OnceFunc(func() { close(job.stopped) })
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.byKey[key] = job
	j.start(key, job, work)
	return job
}

// Stop returns once the object has no job.
func (j *Jobs) Stop(key types.NamespacedName) {
	if job := j.of(key); job != nil {
		job.cancel()
		<-job.ended
		j.mutex.Lock()
		defer j.mutex.Unlock()
		delete(j.byKey, key)
	}
}

func (j *Jobs) of(key types.NamespacedName) *Job {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.byKey[key]
}

func (j *Jobs) run(ctx context.Context, job *Job, work Work) {
	defer job.wake()
	defer close(job.ended)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		var err error
		job.result, err = j.attempt(ctx, job, work)
		if job.failure.Store(&err); err == nil || !job.retries || plane.VerdictOf(err).State == plane.Stalled {
			return
		}
		job.wake()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (j *Jobs) attempt(ctx context.Context, job *Job, work Work) (Result, error) {
	needs := []chan struct{}{j.slots}
	if job.failure.Load() != nil {
		needs = []chan struct{}{j.retrySlots, j.slots}
	}
	for _, slots := range needs {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return Result{}, ctx.Err()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	job.Keys.Store(0)
	return work(ctx, job)
}

// Outcome gives the result once the job has ended. Before that, the error is that of the last attempt.
func (j *Job) Outcome() (result Result, hasEnded bool, err error) {
	select {
	case <-j.ended:
		result, hasEnded = j.result, true
	default:
	}
	if failure := j.failure.Load(); failure != nil {
		err = *failure
	}
	return result, hasEnded, err
}
