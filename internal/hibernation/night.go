package hibernation

import (
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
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
			n.began = plane.Later(n.began, lastSleep)
			n.endsAt = plane.Later(n.endsAt, nextWake)
		}
		n.ended = plane.Later(n.ended, lastWake)
		n.nextBegins = plane.Earliest(n.nextBegins, nextSleep)
		n.changesAt = plane.Earliest(n.changesAt, nextSleep, nextWake)
	}
	return n
}
