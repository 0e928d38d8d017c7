package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/status"
)

const (
	lookEvery = 300 * time.Millisecond
	// repeatEvery is how often a note that has not changed is said again, to show that the program is alive.
	repeatEvery = 30 * time.Second
	// patience is how long a failure that Hangar retries is followed. It may never end, and a script must not hang on it.
	patience = 5 * time.Minute
)

// A state is how a piece of work stands.
type state int

const (
	working state = iota
	// failing means that Hangar keeps trying.
	failing
	// stalled means that a person must act.
	stalled
	done
)

// A progress is what one look at an object has shown.
type progress struct {
	state state
	note  string
}

var unobserved = progress{working, "Waiting for Hangar's manager to take this up."}

// progressOf takes the note from a condition that is awaited.
func progressOf(condition metav1.Condition) progress {
	if status.IsFailure(condition) {
		return progress{failing, noteOf(condition)}
	}
	return progress{working, noteOf(condition)}
}

// progressOfRequest is for a Backup or an AccessRequest, which is done once the condition of that type holds.
func progressOfRequest(conditions []metav1.Condition, name string) progress {
	outcome := status.Find(conditions, name)
	switch {
	case outcome.Type == "":
		return unobserved
	case status.Holds(outcome):
		return progress{state: done}
	case status.Holds(status.Find(conditions, v1alpha2.StalledCondition)):
		return progress{stalled, noteOf(outcome)}
	default:
		return progressOf(outcome)
	}
}

func noteOf(condition metav1.Condition) string {
	if condition.Message == "" {
		return condition.Reason
	}
	return condition.Reason + ": " + condition.Message
}

// follow looks at an object until its work is done, and says how that goes. It returns the object as it then is.
// It asks again and again, and does not watch, so it needs only the right to get, and outlasts a restart of the API server.
func follow[T any, P kube.Object[T]](ctx context.Context, a *app, timeout time.Duration, object P, look func(P) progress) (P, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	start := time.Now()
	said, saidAt, lastWell := unobserved, start, start
	for {
		current, now, err := lookOnce(ctx, a, object, look)
		switch {
		case ctx.Err() != nil:
			return nil, exitError{exitUnfinished, "stopped waiting, and the work goes on. Last seen: " + said.note}
		case err != nil:
			return nil, err
		case now.state == done:
			return current, nil
		case now.state == stalled:
			return nil, errors.New(now.note)
		case now.state == working:
			lastWell = time.Now()
		case time.Since(lastWell) > patience:
			return nil, exitError{exitUnfinished, fmt.Sprintf("this has failed for %s, and Hangar keeps trying. %s", duration.HumanDuration(patience), now.note)}
		}
		if now != said || time.Since(saidAt) > repeatEvery {
			said, saidAt = now, time.Now()
			a.say("%6s  %s", time.Since(start).Round(time.Second), paint(a.ErrOut, map[state]colour{working: plain, failing: yellow}[now.state], oneLine(now.note)))
		}
		pause(ctx, lookEvery)
	}
}

// pause waits that long, and returns false if the context ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// lookOnce reads the object anew. Its error is final: one that may pass is a progress that fails.
func lookOnce[T any, P kube.Object[T]](ctx context.Context, a *app, object P, look func(P) progress) (P, progress, error) {
	ctx, cancel := context.WithTimeout(ctx, repeatEvery)
	defer cancel()
	current := P(new(T))
	err := a.client.Get(ctx, client.ObjectKeyFromObject(object), current)
	isReplaced := err == nil && current.GetUID() != object.GetUID()
	switch {
	case apierrors.IsNotFound(err) || isReplaced:
		return nil, progress{}, fmt.Errorf("%s has been deleted", nameOf(object))
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		return nil, progress{}, exitError{exitUnfinished, "the work goes on, and cannot be followed: " + err.Error()}
	case err != nil:
		return nil, progress{failing, "The management cluster does not answer: " + err.Error()}, nil
	default:
		return current, look(current), nil
	}
}
