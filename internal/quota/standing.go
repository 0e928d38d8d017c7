package quota

import (
	"time"
)

// A Limit is what a tenant is refused.
//
//	None -> NoNewObjects -> ReadOnly -> Closed
//
// It steps on while the tenant grows. A store cannot take deletions alone, so the last two go back to NoNewObjects
// once their history has been compacted. Each ends when the tenant is below its quota.
type Limit string

// The limits.
const (
	None Limit = ""
	// NoNewObjects is up to the tenant's API server. Its administrator can get round it.
	NoNewObjects Limit = "NoNewObjects"
	// ReadOnly has the store refuse writes, but for those to the VitalRanges.
	ReadOnly Limit = "ReadOnly"
	// Closed has it refuse those too.
	Closed Limit = "Closed"
)

// RefusesWrites says whether the store does.
func (l Limit) RefusesWrites() bool { return l == ReadOnly || l == Closed }

const (
	// shortestClosure doubles with each strike, up to mostStrikes, which makes it three days.
	shortestClosure = 30 * time.Second
	mostStrikes     = 13
	// quotaLag is how long the shown quota of a tenant far below it may be too high. Otherwise each burst of one tenant would rewrite every status.
	quotaLag = 15 * time.Minute
)

// A Standing is how a tenant stands against its quota. The store keeps it. Its times are in Unix seconds.
type Standing struct {
	// Used and Quota are for people. They hold still through small changes.
	Used  int64 `json:"used,omitempty"`
	Quota int64 `json:"quota,omitempty"`
	// QuotaAt is when Quota was last changed.
	QuotaAt int64 `json:"quotaAt,omitempty"`
	// Live is the part of Used that a copy would take.
	Live int64 `json:"live,omitempty"`

	Limit Limit `json:"limit,omitempty"`
	// LeastTotal is the smallest size that it has had under NoNewObjects. Growth counts from there.
	LeastTotal int64 `json:"leastTotal,omitempty"`
	// ClosedAt is when the store began to refuse writes, and VitalAtClosing what its vital keys took then.
	ClosedAt       int64 `json:"closedAt,omitempty"`
	VitalAtClosing Bytes `json:"vitalAtClosing,omitzero"`
	// Peak is the size of its objects when it was last reopened above its ceiling, and Strikes counts how often that has risen.
	// Each reopening lets a few writes through, so these keep a tenant from filling the store step by step.
	Peak    int64 `json:"peak,omitempty"`
	Strikes int   `json:"strikes,omitempty"`
}

// LooksLike says whether people see no difference between the two.
func (s Standing) LooksLike(other Standing) bool {
	return s.Used == other.Used && s.Quota == other.Quota && s.Limit == other.Limit
}

// RoomToRewrite is how much a tenant may rewrite at once, and stay within its quota. It is zero if there is no bound.
func (s Standing) RoomToRewrite() int64 {
	mostUsed := s.Used + s.Used/8 // see isOff
	return max((s.Quota-mostUsed)/2, s.Quota/64, 0)
}

// Next is the standing of a tenant that has just been measured.
func (s Standing) Next(use Usage, q Quota, now time.Time) Standing {
	next := s.nextLimit(use, q, now)
	hasNewLimit := next.Limit != s.Limit
	if hasNewLimit || isOff(s.Used, use.Total()) {
		next.Used = Mebibytes(max(use.Total(), 1)).Value()
		next.Live = use.live()
	}
	matters := use.Total() > q.Bytes/2 || q.Bytes > s.Quota || now.Sub(time.Unix(s.QuotaAt, 0)) > quotaLag
	switch {
	case q.IsFixed:
		next.Quota = q.Bytes
	case hasNewLimit || matters && isOff(s.Quota, q.Bytes):
		next.Quota = Mebibytes(q.Bytes).Value()
	}
	if next.Quota != s.Quota {
		next.QuotaAt = now.Unix()
	}
	return next
}

// isOff says whether a figure that is shown has to follow the real one.
func isOff(shown, actual int64) bool {
	difference := max(shown-actual, actual-shown)
	return shown == 0 || difference > max(2*mebibyte, shown/8)
}

func (s Standing) nextLimit(use Usage, q Quota, now time.Time) Standing {
	total := use.Total()
	isWellBelow := q.Bytes == 0 || total <= q.Bytes/10*9
	switch {
	case isWellBelow:
		return Standing{Used: s.Used, Quota: s.Quota, QuotaAt: s.QuotaAt, Live: s.Live}
	case s.Limit == None && total > q.Bytes:
		s.Limit = NoNewObjects
		s.LeastTotal = total
	case s.Limit == NoNewObjects:
		s.LeastTotal = min(s.LeastTotal, total)
		hasGrown := total > max(q.Ceiling(), s.LeastTotal+q.allowedGrowth())
		hasGrownAgain := s.Peak > 0 && s.isPastPeak(use, q)
		if hasGrown || hasGrownAgain {
			s.Limit = ReadOnly
			s.ClosedAt = now.Unix()
			s.VitalAtClosing = use.Vital
		}
	case s.Limit == ReadOnly && s.haveVitalKeysGrown(use, q):
		s.Limit = Closed
		s.ClosedAt = now.Unix()
	case s.Limit.RefusesWrites():
		return s.reopenedIfDue(use, q, now)
	}
	return s
}

// haveVitalKeysGrown allows less for new ones with each strike, so that all closures together allow twice as much as the first.
func (s Standing) haveVitalKeysGrown(use Usage, q Quota) bool {
	forNewKeys := max(q.allowedGrowth()>>s.Strikes, q.slack())
	return use.Vital.Total() > s.VitalAtClosing.Total()+q.allowedGrowth() || use.Vital.Live > s.VitalAtClosing.Live+forNewKeys
}

func (s Standing) isPastPeak(use Usage, q Quota) bool {
	return use.live() > max(q.Ceiling(), s.Peak+q.slack())
}

func (s Standing) reopenedIfDue(use Usage, q Quota, now time.Time) Standing {
	// The vital keys of a large cluster always have some history.
	history := use.Ordinary.History
	if s.Limit == Closed {
		history += use.Vital.History
	}
	if history > q.littleHistory() || now.Sub(time.Unix(s.ClosedAt, 0)) < s.closure(use, q) {
		return s
	}
	if s.isPastPeak(use, q) {
		s.Peak = use.live()
		s.Strikes++
	}
	s.Limit = NoNewObjects
	s.LeastTotal = use.Total()
	return s
}

// closure is the least time for which the store refuses the tenant's writes. It is long only for one that was reopened, and grew again.
func (s Standing) closure(use Usage, q Quota) time.Duration {
	switch {
	case s.Strikes == 0 || !s.isPastPeak(use, q):
		return shortestClosure
	case q.IsScarce:
		return shortestClosure << mostStrikes
	default:
		return shortestClosure << min(s.Strikes, mostStrikes)
	}
}
