package plane

import "time"

// Earliest is the first of those times. A zero one stands for none.
func Earliest(times ...time.Time) (first time.Time) {
	for _, one := range times {
		if first.IsZero() || !one.IsZero() && one.Before(first) {
			first = one
		}
	}
	return first
}

// Later is the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
