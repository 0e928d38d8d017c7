package readiness_test

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

var timedOut = plane.Retry(v1alpha2.ReasonTimedOut, "Silence.")

// A run is a series of passes, each of which starts from the status alone, as after a restart.
type run struct {
	kcp    v1alpha2.KamajiControlPlane
	served bool
	now    time.Time
	ready  time.Time
	asked  int
}

func newRun(maxAttempts int32) *run {
	r := &run{now: time.Unix(1e9, 0)}
	r.kcp.Spec.Readiness.MaxAttempts = maxAttempts
	return r
}

func (r *run) pass(after time.Duration, check string, outcome error) plane.Verdict {
	r.now = r.now.Add(after)
	attempts := readiness.Resume(&r.kcp, plane.Identify(&r.kcp, nil).Policy, r.served).WithPodsReadySince(r.ready)
	asked := readiness.Check{Condition: check, Address: "the.address:6443"}
	err := attempts.GivenUp(asked)
	if err == nil {
		r.asked++
		attempts, err = attempts.Count(asked, outcome, r.now)
	}
	r.kcp.Status.Readiness = attempts.Status(r.kcp.Generation)
	return plane.VerdictOr(err, plane.Succeed("Passed", ""))
}

func TestFailFastStopsUntilSomeoneAsksAgain(t *testing.T) {
	g, r := NewWithT(t), newRun(1)
	stalled := r.pass(0, "A", timedOut)
	g.Expect(stalled.State).To(Equal(plane.Stalled))
	g.Expect(stalled.Message).To(And(ContainSubstring("check A"), ContainSubstring("the.address:6443"), ContainSubstring("TimedOut: Silence.")))
	g.Expect(r.pass(time.Hour, "A", nil)).To(Equal(stalled))
	g.Expect(r.asked).To(Equal(1))

	r.kcp.Annotations = map[string]string{v1alpha2.RetryAnnotation: "1"}
	g.Expect(r.pass(0, "A", timedOut).State).To(Equal(plane.Stalled))
	g.Expect(r.pass(0, "A", nil).State).To(Equal(plane.Stalled), "a value acts once")
	r.kcp.Annotations = nil
	g.Expect(r.pass(0, "A", nil).State).To(Equal(plane.Stalled), "taking it away is no request")
	r.kcp.Generation++
	g.Expect(r.pass(0, "A", nil).State).To(Equal(plane.Done))
	g.Expect(r.kcp.Status.Readiness).To(BeZero())
}

func TestWaitsAreNotAttempts(t *testing.T) {
	g, r := NewWithT(t), newRun(1)
	r.ready = r.now
	for _, outcome := range []error{
		plane.Wait(v1alpha2.ReasonWaitingForDataStore, ""), errors.New("the management cluster failed"),
		plane.Retry(v1alpha2.ReasonConnectionRefused, ""), plane.Retry(v1alpha2.ReasonWaitingForSigner, ""),
	} {
		g.Expect(r.pass(time.Second, "A", outcome).State).NotTo(Equal(plane.Stalled))
	}
	g.Expect(r.pass(time.Minute, "A", plane.Retry(v1alpha2.ReasonConnectionRefused, "")).State).To(Equal(plane.Stalled))
}

func TestEachCheckStallsAtItsNthIntervalOfFailure(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 200 {
		limit := int32(random.IntN(5))
		r := newRun(limit)
		r.served = true // so that a check which has run out can recover
		counts, counted := map[string]int32{}, map[string]time.Time{}
		for range 60 {
			check, outcome := planetest.Pick(random, "A", "B"), planetest.Pick[error](random, nil, timedOut, timedOut, timedOut, timedOut)
			verdict := r.pass(time.Duration(random.IntN(4000))*time.Millisecond, check, outcome)
			if outcome == nil {
				counts[check], counted[check] = 0, time.Time{}
			} else if r.now.Sub(counted[check]) >= plane.DefaultInterval {
				counts[check], counted[check] = counts[check]+1, r.now
			}
			g.Expect(verdict.State == plane.Stalled).To(Equal(limit > 0 && counts[check] >= limit))
		}
		g.Expect(limit > 0 || len(r.kcp.Status.Readiness.Failures) == 0).To(BeTrue(), "the default policy writes no counts")
	}
}
