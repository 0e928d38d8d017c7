package readiness

import (
	"errors"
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

// Attempts applies the retry policy to the checks of one pass. The counts live in the status, so they survive a restart.
type Attempts struct {
	policy plane.Policy
	// served keeps the checks running after they have run out, since a cluster's conditions must go on following the truth.
	served    bool
	retry     string
	failures  []v1alpha2.CheckFailure
	now       func() time.Time
	settledAt time.Time
}

// Resume takes up the counts in a control plane's status, unless its spec or its retry annotation has changed since.
func Resume(kcp *v1alpha2.KamajiControlPlane, id plane.Identity, now func() time.Time) *Attempts {
	a := &Attempts{policy: id.Policy, served: id.Record.Served, retry: kcp.Annotations[v1alpha2.RetryAnnotation], now: now}
	kept := kcp.Status.Readiness
	if a.retry == "" {
		a.retry = kept.Retry // taking the annotation away asks for nothing
	}
	if kept.Generation == kcp.Generation && kept.Retry == a.retry {
		a.failures = slices.Clone(kept.Failures)
	}
	return a
}

// Status is what Resume reads.
func (a *Attempts) Status(generation int64) v1alpha2.ReadinessStatus {
	if len(a.failures) == 0 {
		return v1alpha2.ReadinessStatus{}
	}
	return v1alpha2.ReadinessStatus{Generation: generation, Retry: a.retry, Failures: a.failures}
}

// PodsReadySince tells when the pods that the next checks ask became ready.
func (a *Attempts) PodsReadySince(since time.Time) { a.settledAt = since.Add(settling) }

// Run runs a check, unless its attempts have run out. Only a Retrying verdict is a failed attempt, and only one in each interval.
func (a *Attempts) Run(check, address string, run func() error) error {
	i := slices.IndexFunc(a.failures, func(failure v1alpha2.CheckFailure) bool { return failure.Check == check })
	if i >= 0 && a.exhausted(a.failures[i]) && !a.served {
		return giveUp(a.failures[i], address)
	}
	err := run()
	if err == nil && i >= 0 {
		a.failures = slices.Delete(a.failures, i, i+1)
	}
	verdict, _ := errors.AsType[plane.Verdict](err)
	if verdict.State != plane.Retrying || a.policy.MaxAttempts == 0 || a.isSettling(verdict) || verdict.Reason == v1alpha2.ReasonDataStoreBusy {
		return err
	}

	if i < 0 {
		i, a.failures = len(a.failures), append(a.failures, v1alpha2.CheckFailure{Check: check})
	}
	failure, now := &a.failures[i], a.now()
	if !a.exhausted(*failure) && now.Sub(failure.LastAttempt.Time) >= a.policy.Interval {
		failure.Attempts++
		failure.LastAttempt = metav1.NewMicroTime(now.Truncate(time.Microsecond))
		failure.LastError = plane.Shorten(string(verdict.Reason)+": "+verdict.Message, longestError)
	}
	if a.exhausted(*failure) {
		return giveUp(*failure, address)
	}
	return err
}

func (a *Attempts) exhausted(failure v1alpha2.CheckFailure) bool {
	return a.policy.MaxAttempts > 0 && failure.Attempts >= a.policy.MaxAttempts
}

func (a *Attempts) isSettling(verdict plane.Verdict) bool {
	return a.now().Before(a.settledAt) &&
		slices.Contains([]v1alpha2.Reason{v1alpha2.ReasonConnectionRefused, v1alpha2.ReasonNotReady, v1alpha2.ReasonWaitingForSigner}, verdict.Reason)
}

func giveUp(failure v1alpha2.CheckFailure, address string) error {
	return plane.Stall(v1alpha2.ReasonAttemptsExhausted,
		"The check %s of %s has used up its attempts (%d). The last error was %s Nothing has been deleted. To start again, change the spec, or give the annotation %s a new value.",
		failure.Check, address, failure.Attempts, failure.LastError, v1alpha2.RetryAnnotation)
}
