// Package schedule reads cron expressions, and finds their times.
package schedule

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // Hangar's image has no files but its programs

	"github.com/robfig/cron/v3"
)

// A Schedule is a cron expression in a time zone.
type Schedule struct {
	cron cron.Schedule
	zone *time.Location
}

// Parse reads five cron fields, or a word such as @daily. Its times are in UTC.
func Parse(text string) (Schedule, error) {
	// The library would panic on a time zone with nothing after it, and @every has no fixed times.
	if !strings.Contains(text, "=") && !strings.HasPrefix(text, "@every") {
		if parsed, err := cron.ParseStandard(text); err == nil && !parsed.Next(time.Unix(0, 0).UTC()).IsZero() {
			return Schedule{cron: parsed, zone: time.UTC}, nil
		}
	}
	return Schedule{}, errors.New("must be a cron expression of five fields that has a next time, with no time zone")
}

// ParseZone reads the name of a time zone. An empty one is UTC.
func ParseZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(strings.TrimSpace(name))
	if err != nil || zone == time.Local {
		return nil, errors.New("must be a time zone as the IANA database spells it, capitals included, such as Europe/Berlin")
	}
	return zone, nil
}

// In gives the schedule by that zone's clocks.
func (s Schedule) In(zone *time.Location) Schedule {
	s.zone = zone
	return s
}

// Around gives the last time due, which may be now, and the next.
// A time that the clocks skip is due an hour off, and one that they repeat is due once.
func (s Schedule) Around(now time.Time) (last, next time.Time) {
	const longestGap = 20 * 365 * 24 * time.Hour
	// The library would drop a time that is skipped. So it counts in UTC, which stands for the face of the zone's clock.
	face := sameFace(now.In(s.zone), time.UTC)
	// It looks only forward, so it starts from ever further back.
	for back := 2 * time.Hour; last.IsZero() && back < longestGap; back *= 2 {
		for due := s.cron.Next(face.Add(-back)); !due.IsZero(); due = s.cron.Next(due) {
			next = sameFace(due, s.zone)
			if next.After(now) {
				break
			}
			last = next
		}
	}
	return last, next
}

// sameFace is the time at which that zone's clocks show what the moment's own do.
func sameFace(moment time.Time, zone *time.Location) time.Time {
	return time.Date(moment.Year(), moment.Month(), moment.Day(), moment.Hour(), moment.Minute(), moment.Second(), 0, zone)
}
