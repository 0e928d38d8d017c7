// Package hibernation decides when a cluster sleeps and when it wakes. It does no I/O.
package hibernation

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// defaultQuiet is how long a cluster stays awake after an interruption, unless idleSeconds says.
	defaultQuiet = 10 * time.Minute
	// promptly is how long the annotation may stop the pods under people who call. After that, whoever set it is no longer expecting it.
	promptly = time.Minute
	// longestWithWorkers interrupts the sleep of a cluster with workers. A kubelet renews its certificate through the API,
	// in the last tenth of its year at the latest. One that has expired never reports again, and its Machine is then deleted.
	longestWithWorkers = 7 * 24 * time.Hour
)

// Facts are what a pass has seen of a cluster.
type Facts struct {
	// Work says what needs the API server now. It is empty if nothing does.
	Work string
	// IsCalled is true if the waker has had a person's request during this sleep.
	IsCalled bool
	// HasWorkers is true if there is a Machine or a Node. Nodes are seen only while the API server answers.
	HasWorkers bool
	// Quiet is how long no person has called. It is zero unless the API server has been asked.
	Quiet Quiet
	// Unknown is unmet if one that answers has not told.
	Unknown plane.Verdict
}

// A Decision is the record that follows, and what to say of it.
type Decision struct {
	Record plane.SleepRecord
	// Verdict is Done while the cluster sleeps, and otherwise says why it does not.
	Verdict plane.Verdict
	// RecheckAt is when the decision can change with no event. It is zero if it cannot.
	RecheckAt time.Time
}

// A situation is all that one decision depends on.
type situation struct {
	Facts
	spec  *plane.Plane
	night night
	now   time.Time
}

// Decide gives the record that follows. The spec has been checked.
func Decide(spec *plane.Plane, record plane.SleepRecord, facts Facts, now time.Time) Decision {
	s := situation{Facts: facts, spec: spec, night: nightAt(spec.Spec.Hibernation.Schedules, now), now: now.UTC().Round(0)}
	record, isAskedToWake := s.withRequests(record)
	if record.IsAsleep() {
		record = s.whileAsleep(record, isAskedToWake)
	} else {
		record = s.whileAwake(record)
	}
	return Decision{Record: record, Verdict: s.explain(record), RecheckAt: plane.Earliest(s.night.changesAt, s.wakeForWorkersAt(record))}
}

// wakeForWorkersAt is when the kubelets next need the API. It is zero if the cluster is awake, or has none.
func (s situation) wakeForWorkersAt(record plane.SleepRecord) time.Time {
	if !record.IsAsleep() || !s.HasWorkers {
		return time.Time{}
	}
	return record.Since.Add(longestWithWorkers)
}

// withRequests acts on new values of the two annotations. Beside each other, waking wins.
func (s situation) withRequests(record plane.SleepRecord) (_ plane.SleepRecord, isAskedToWake bool) {
	if value := s.spec.Sleep; value != "" && value != record.SleepValue {
		record.SleepValue = value
		record.AskedToSleep = s.now
	}
	if value := s.spec.Wake; value != "" && value != record.WakeValue {
		record.WakeValue = value
		record.AskedToSleep = time.Time{}
		record.AskedToWake = s.now
		return record, true
	}
	return record, false
}

// standingCause is the reason for which the spec wants the cluster asleep now, whoever calls. It is empty if it does not.
func (s situation) standingCause(record plane.SleepRecord) v1alpha2.Reason {
	switch {
	case s.spec.Spec.Hibernation.Asleep:
		return v1alpha2.ReasonAskedToSleep
	case s.night.isOn() && s.night.began.After(record.AskedToWake):
		return v1alpha2.ReasonScheduled
	default:
		return ""
	}
}

func (s situation) whileAsleep(record plane.SleepRecord, isAskedToWake bool) plane.SleepRecord {
	standing := s.standingCause(record)
	isNeeded := s.Work != "" || s.IsCalled || isAskedToWake || s.specDigest() != record.SpecDigest
	workersAt := s.wakeForWorkersAt(record)
	switch {
	case isNeeded:
		return s.woken(record)
	case !workersAt.IsZero() && !s.now.Before(workersAt):
		interrupted := s.woken(record)
		interrupted.AskedToSleep = record.AskedToSleep
		return s.whileAwake(interrupted)
	case standing != "":
		record.Cause = standing
	case s.night.ended.After(record.Since): // a schedule's wake ends a sleep of any other cause too
		return s.woken(record)
	case record.IsByAnnotation():
		record.Cause = v1alpha2.ReasonAskedToSleep
	case record.Cause != v1alpha2.ReasonIdle || !s.isStillIdle():
		return s.woken(record)
	}
	return record
}

// isStillIdle is for a cluster that fell asleep for that. Its pods may have served on while the waker was awaited.
func (s situation) isStillIdle() bool {
	wasCalledSince := s.Quiet.IsKnown() && !s.Quiet.HasLasted(QuietPeriod(s.spec))
	return s.spec.Spec.Hibernation.IdleSeconds > 0 && !s.HasWorkers && !wasCalledSince
}

func (s situation) whileAwake(record plane.SleepRecord) plane.SleepRecord {
	standing := s.standingCause(record)
	if s.night.ended.After(record.AskedToSleep) {
		record.AskedToSleep = time.Time{}
	}
	isPutOff := record.IsByAnnotation() && s.now.Sub(record.AskedToSleep) > promptly
	// Work is followed by a quiet too: a Node that has just joined has yet to get its pods.
	record.IsInterrupted = standing != "" && (record.IsInterrupted || s.Work != "")
	// Kubelets call seldom after a long outage, and their requests end no quiet.
	isTooSoonForKubelets := s.HasWorkers && s.now.Sub(record.Since) < defaultQuiet
	isQuiet := s.Quiet.HasLasted(QuietPeriod(s.spec)) && !isTooSoonForKubelets
	switch {
	case s.Work != "":
		return record
	case record.IsByAnnotation() && (!isPutOff || isQuiet):
		return s.asleep(record, v1alpha2.ReasonAskedToSleep)
	case standing != "" && (!record.IsInterrupted || isQuiet):
		return s.asleep(record, standing)
	case s.spec.Spec.Hibernation.IdleSeconds > 0 && !s.HasWorkers && isQuiet:
		return s.asleep(record, v1alpha2.ReasonIdle)
	default:
		return record
	}
}

func (s situation) asleep(record plane.SleepRecord, cause v1alpha2.Reason) plane.SleepRecord {
	record.Cause = cause
	record.Since = s.now
	record.SpecDigest = s.specDigest()
	record.IsInterrupted = false
	return record
}

func (s situation) specDigest() string {
	return kube.Digest([]byte(s.spec.Version.Text), []byte(s.spec.RotateCertificates))
}

func (s situation) woken(record plane.SleepRecord) plane.SleepRecord {
	record.Cause = ""
	record.Since = s.now
	record.SpecDigest = ""
	record.AskedToSleep = time.Time{}
	record.IsInterrupted = s.standingCause(record) != ""
	return record
}

// QuietPeriod is how long no person may have called before a cluster sleeps for that, or sleeps on.
func QuietPeriod(spec *plane.Plane) time.Duration {
	return cmp.Or(time.Duration(spec.Spec.Hibernation.IdleSeconds)*time.Second, defaultQuiet)
}

// explain gives the verdict on the record that has been decided.
func (s situation) explain(record plane.SleepRecord) plane.Verdict {
	settings := s.spec.Spec.Hibernation
	if record.IsAsleep() {
		return s.explainSleep(record)
	}
	switch {
	case s.Work != "":
		return plane.Wait(v1alpha2.ReasonWorkUnderWay, "%s", s.Work)
	case !record.AwaitsQuiet() && settings.IdleSeconds == 0:
		return plane.Wait(v1alpha2.ReasonAwake, "Nothing asks it to sleep now.%s", s.nextNight())
	case !record.AwaitsQuiet() && s.HasWorkers:
		return plane.Wait(v1alpha2.ReasonHasWorkers, "A cluster with a Machine or a Node is never idle, since its pods need the API.%s", s.nextNight())
	case s.Unknown.IsUnmet():
		return plane.Retry(v1alpha2.ReasonActivityUnknown, "It stays awake while Hangar cannot tell whether people call. %s", s.Unknown.Message)
	case s.Quiet.SampledAt.After(s.Quiet.Since):
		return plane.Wait(v1alpha2.ReasonNotIdle, "No person has called since %s. It sleeps at %s, unless one does.",
			timeText(s.Quiet.Since), timeText(s.Quiet.Since.Add(QuietPeriod(s.spec))))
	default:
		return plane.Wait(v1alpha2.ReasonNotIdle, "It sleeps once no person has called for %s.", QuietPeriod(s.spec))
	}
}

func (s situation) explainSleep(record plane.SleepRecord) plane.Verdict {
	var why string
	switch {
	case record.Cause == v1alpha2.ReasonScheduled:
		why = fmt.Sprintf("A schedule has it sleep until %s.", timeText(s.night.endsAt))
	case record.Cause == v1alpha2.ReasonIdle:
		why = fmt.Sprintf("No person had called for %s.", QuietPeriod(s.spec))
	case s.spec.Spec.Hibernation.Asleep:
		why = "spec.hibernation.asleep is true."
	default:
		why = "It was asked to sleep."
	}
	if s.spec.Spec.Hibernation.WakeOnRequest {
		return plane.Succeed(record.Cause, "%s A person's request wakes it.", why)
	}
	return plane.Succeed(record.Cause, "%s To wake it, run kubectl hangar wake %s.", why, s.spec.Name)
}

func (s situation) nextNight() string {
	if s.night.nextBegins.IsZero() {
		return ""
	}
	return fmt.Sprintf(" The next scheduled sleep is at %s.", timeText(s.night.nextBegins))
}

func timeText(moment time.Time) string { return moment.UTC().Format(time.RFC3339) }
