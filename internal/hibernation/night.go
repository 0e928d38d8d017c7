package hibernation

import (
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/schedule"
)

// A night is how all the schedules stand at one moment. It follows from their last times, so one that the manager has missed does no harm.
// A time that does not apply is zero.
type night struct {
	// began is the latest start, and endsAt the latest end, of the sleeps that last now.
	began, endsAt time.Time
	// ended is when one last ended, and nextBegins when one next begins.
	ended, nextBegins time.Time
	// changesAt is the next time of any kind.
	changesAt time.Time
}

func (n night) isOn() bool { return !n.began.IsZero() }

func nightAt(schedules []v1alpha2.HibernationSchedule, now time.Time) (n night) {
	for _, one := range schedules {
		// They have been checked.
		zone, _ := schedule.ParseZone(one.TimeZone)
		sleeps, _ := schedule.Parse(one.Sleep)
		wakes, _ := schedule.Parse(one.Wake)

		lastSleep, nextSleep := sleeps.In(zone).Around(now)
		lastWake, nextWake := wakes.In(zone).Around(now)
		if lastSleep.After(lastWake) {
			n.began = later(n.began, lastSleep)
			n.endsAt = later(n.endsAt, nextWake)
		}
		n.ended = later(n.ended, lastWake)
		n.nextBegins = earlier(n.nextBegins, nextSleep)
		n.changesAt = earlier(n.changesAt, earlier(nextSleep, nextWake))
	}
	return n
}

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
