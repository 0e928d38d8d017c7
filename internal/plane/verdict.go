package plane

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// State is how far a step has come. From Done on, each is worse than the one before.
type State int

const (
	// Unknown means that the step could not be tried.
	Unknown State = iota
	// Done means that the step has its result.
	Done
	// Waiting means that a watched change will let the step go on.
	Waiting
	// Retrying means that the step depends on something that cannot be watched, and is tried again soon.
	Retrying
	// Stalled means that a person must act.
	Stalled
)

// A Verdict is the outcome of a step. It is an error too, so that a step can return early with one.
type Verdict struct {
	State   State
	Reason  v1alpha2.Reason
	Message string
	// IsUnexpected marks a verdict that was made from a plain error. The controller returns it, so that it is logged and counted.
	IsUnexpected bool
}

func (v Verdict) Error() string { return v.Message }

// IsDone says whether the step has its result.
func (v Verdict) IsDone() bool { return v.State == Done }

// IsUnmet says whether the step was tried, and waits or has failed.
func (v Verdict) IsUnmet() bool { return v.State > Done }

// Succeed is the verdict of a step that is done.
func Succeed(reason v1alpha2.Reason, format string, args ...any) Verdict {
	return Verdict{State: Done, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Wait is the verdict of a step that awaits a watched change.
func Wait(reason v1alpha2.Reason, format string, args ...any) Verdict {
	return Verdict{State: Waiting, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Retry is the verdict of a step that must be tried again.
func Retry(reason v1alpha2.Reason, format string, args ...any) Verdict {
	return Verdict{State: Retrying, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Stall is the verdict of a step that needs a person. Its message says what to do.
func Stall(reason v1alpha2.Reason, format string, args ...any) Verdict {
	return Verdict{State: Stalled, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Skip is the verdict of a step that was not tried.
func Skip(reason v1alpha2.Reason, format string, args ...any) Verdict {
	return Verdict{State: Unknown, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// VerdictOr turns the error of a step into its verdict. An error that holds no verdict is worth another try.
func VerdictOr(err error, success Verdict) Verdict {
	if err == nil {
		return success
	}
	if verdict, ok := errors.AsType[Verdict](err); ok {
		return verdict
	}
	return Verdict{State: Retrying, Reason: v1alpha2.ReasonRequestFailed, Message: err.Error(), IsUnexpected: true}
}

// VerdictOf is VerdictOr for a step that has nothing to say if it succeeds.
func VerdictOf(err error) Verdict { return VerdictOr(err, Verdict{}) }

// AsRetry keeps a failure from being final, where its cause can be mended without a change to the object that is worked on.
func AsRetry(err error) Verdict {
	verdict := VerdictOf(err)
	verdict.State = Retrying
	return verdict
}

// Worst returns the verdict in the worst state, and of equals the first. So a wait never hides a stall.
func Worst(verdicts ...Verdict) Verdict {
	var worst Verdict
	for _, verdict := range verdicts {
		if verdict.State > worst.State {
			worst = verdict
		}
	}
	return worst
}

// Unexpected joins the errors behind those of the verdicts that were made from one. It is nil if none was.
func Unexpected(verdicts ...Verdict) error {
	var failures []error
	seen := map[string]bool{}
	for _, verdict := range verdicts {
		if verdict.IsUnexpected && !seen[verdict.Message] {
			seen[verdict.Message] = true
			failures = append(failures, errors.New(verdict.Message))
		}
	}
	return errors.Join(failures...)
}

// Shorten cuts a message down to that many bytes.
func Shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-3] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
