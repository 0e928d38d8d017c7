// Package task runs work that outlasts a reconcile, such as a backup or a copy between stores.
package task

import (
	"context"
	"sync/atomic"
)

// A Task is work for one object. It lives only in memory, so its work must be safe to run again from its start.
type Task[T any] struct {
	// Name says in the log what it does.
	Name string
	// ID tells it from the object's other tasks. Running one with a new ID stops the one before.
	ID string
	// Inputs is a digest of what a person could correct, such as a credential.
	// A change has a task that has failed tried again at once. It disturbs none that runs or has succeeded.
	Inputs string
	// Retries has it tried again after a failure, unless that is a Stalled verdict.
	Retries bool
	// KeepsTurn passes its turn on to the object's next task, if it succeeds. That one then does not queue.
	KeepsTurn bool
	// Work is one attempt.
	Work func(ctx context.Context, progress *Progress) (T, error)
}

// Progress is where work counts what it has done, and what there is to do.
type Progress struct{ Done, Total atomic.Int64 }

// A Status is how a task stands at one moment.
type Status[T any] struct {
	// HasEnded is true once it has succeeded, or is not tried again.
	HasEnded bool
	// Result is that of a task which has succeeded.
	Result T
	// Err is that of the last attempt.
	Err error
	// Done and Total are the Progress of the present attempt.
	Done, Total int64
}

// HasSucceeded says whether the task has its result.
func (s Status[T]) HasSucceeded() bool { return s.HasEnded && s.Err == nil }
