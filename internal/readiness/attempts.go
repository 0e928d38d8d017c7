package readiness

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// settling is how long after a pod turns ready its Service may not lead to it, and its controllers and caches may lag.
	// A failure of those kinds is then a wait for the pod, and no attempt.
	settling = 20 * time.Second
	// longestError bounds what a tenant's reply can put into the status.
	longestError = 1000
)

// Attempts are the failed attempts of each check, under the retry policy. The counts live in the status, so they survive a restart.
// It is a value: Count returns the next one.
type Attempts struct {
	policy plane.Policy
	// hasServed keeps the checks running after they have run out, since a cluster's conditions must go on following the truth.
	hasServed bool
	retry     string
	failures  []v1alpha2.CheckFailure
	settledAt time.Time
}

// A Check is one of the things whose attempts are counted.
type Check struct {
	// Condition is the one that it decides.
	Condition string
	// Address is what it asks, for people to read.
	Address string
}

// Resume takes up the counts in a control plane's status, unless its spec or its retry annotation has changed since.
func Resume(kcp *v1alpha2.KamajiControlPlane, policy plane.Policy, hasServed bool) Attempts {
	kept := kcp.Status.Readiness
	retry := cmp.Or(kcp.Annotations[v1alpha2.RetryAnnotation], kept.Retry) // taking the annotation away asks for nothing
	attempts := Attempts{policy: policy, hasServed: hasServed, retry: retry}
	if kept.Generation == kcp.Generation && kept.Retry == retry {
		attempts.failures = kept.Failures
	}
	return attempts
}

// Status is what Resume reads.
func (a Attempts) Status(generation int64) v1alpha2.ReadinessStatus {
	if len(a.failures) == 0 {
		return v1alpha2.ReadinessStatus{}
	}
	return v1alpha2.ReadinessStatus{Generation: generation, Retry: a.retry, Failures: a.failures}
}

// WithPodsReadySince notes when the pods that the next checks ask became ready.
func (a Attempts) WithPodsReadySince(since time.Time) Attempts {
	a.settledAt = since.Add(settling)
	return a
}

// GivenUp returns a stall if the check is not to be run any more, and otherwise nil.
func (a Attempts) GivenUp(check Check) error {
	i := a.indexOf(check)
	if i < 0 || a.hasServed || !a.isExhausted(a.failures[i]) {
		return nil
	}
	return giveUp(a.failures[i], check.Address)
}

// Count notes the outcome of a check. It returns that outcome, or a stall if the attempts have run out.
// Only a Retrying verdict is a failed attempt, and only one in each interval.
func (a Attempts) Count(check Check, outcome error, now time.Time) (Attempts, error) {
	i := a.indexOf(check)
	a.failures = slices.Clone(a.failures)
	if outcome == nil && i >= 0 {
		a.failures = slices.Delete(a.failures, i, i+1)
	}
	verdict := plane.VerdictOf(outcome)
	if !a.counts(verdict, now) {
		return a, outcome
	}

	if i < 0 {
		i = len(a.failures)
		a.failures = append(a.failures, v1alpha2.CheckFailure{Check: check.Condition})
	}
	failure := &a.failures[i]
	if !a.isExhausted(*failure) && now.Sub(failure.LastAttempt.Time) >= a.policy.Interval {
		failure.Attempts++
		failure.LastAttempt = metav1.NewMicroTime(now.Truncate(time.Microsecond))
		failure.LastError = plane.Shorten(string(verdict.Reason)+": "+verdict.Message, longestError)
	}
	if a.isExhausted(*failure) {
		return a, giveUp(*failure, check.Address)
	}
	return a, outcome
}

func (a Attempts) indexOf(check Check) int {
	return slices.IndexFunc(a.failures, func(failure v1alpha2.CheckFailure) bool { return failure.Check == check.Condition })
}

func (a Attempts) isExhausted(failure v1alpha2.CheckFailure) bool {
	return a.policy.MaxAttempts > 0 && failure.Attempts >= a.policy.MaxAttempts
}

// counts says whether a verdict is a failed attempt. A fault of the manager's own, or a queue in it, is none.
func (a Attempts) counts(verdict plane.Verdict, now time.Time) bool {
	whileSettling := []v1alpha2.Reason{v1alpha2.ReasonConnectionRefused, v1alpha2.ReasonNotReady, v1alpha2.ReasonWaitingForSigner}
	isSettling := now.Before(a.settledAt) && slices.Contains(whileSettling, verdict.Reason)
	isManagers := verdict.IsUnexpected || verdict.Reason == v1alpha2.ReasonDataStoreBusy
	return a.policy.MaxAttempts > 0 && verdict.State == plane.Retrying && !isSettling && !isManagers
}

func giveUp(failure v1alpha2.CheckFailure, address string) error {
	return plane.Stall(v1alpha2.ReasonAttemptsExhausted,
		"The check %s of %s has used up its attempts (%d). The last error was %s Nothing has been deleted. To start again, change the spec, or give the annotation %s a new value.",
		failure.Check, address, failure.Attempts, failure.LastError, v1alpha2.RetryAnnotation)
}
