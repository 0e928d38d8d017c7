// Package quota decides how much of a store each tenant may use, and what one that uses more is refused. It does no I/O.
package quota

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const mebibyte = 1 << 20

// VitalRanges are the keys, below a tenant's prefix, that it may still write while it is ReadOnly. With them its leaders and Nodes stay alive,
// its API servers can start, it can be told why it is refused, and a namespace can be marked for deletion.
var VitalRanges = []string{"leases/", "minions/", "ranges/", "validatingadmissionpolicies/", "validatingadmissionpolicybindings/", "namespaces/"}

// IsVital says whether a key, without the tenant's prefix, lies in one of the VitalRanges.
func IsVital(key string) bool {
	for _, start := range VitalRanges {
		if strings.HasPrefix(key, start) {
			return true
		}
	}
	return false
}

// Bytes are the room that some keys take.
type Bytes struct {
	// Live are those of their present values.
	Live int64 `json:"live,omitempty"`
	// History are those of earlier and deleted ones, which stay until the store is compacted.
	History int64 `json:"history,omitempty"`
}

// Total is both.
func (b Bytes) Total() int64 { return b.Live + b.History }

// A Usage is the room that one tenant takes.
type Usage struct{ Ordinary, Vital Bytes }

// Of is the part that such a key counts towards.
func (u *Usage) Of(isVital bool) *Bytes {
	if isVital {
		return &u.Vital
	}
	return &u.Ordinary
}

// Total is all of it.
func (u Usage) Total() int64 { return u.Ordinary.Total() + u.Vital.Total() }

func (u Usage) live() int64 { return u.Ordinary.Live + u.Vital.Live }

// Presses says whether history is about to bring the tenant over its quota, or keeps it there. The store should then be compacted sooner.
func (u Usage) Presses(q Quota) bool {
	history := u.Total() - u.live()
	return q.Bytes > 0 && u.Total() > q.Bytes/4*3 && history > q.littleHistory()
}

// A Store is what the tenants' quotas follow from.
type Store struct {
	// Capacity is the size at which it refuses all writes. It is zero for one that has none.
	Capacity int64
	// InUse is what all tenants take together, with the store's own overhead.
	InUse   int64
	Tenants int
	// TenantQuota is that of its spec, or zero.
	TenantQuota int64
}

const (
	// defaultCapacity is an etcd's, unless its flag says otherwise.
	defaultCapacity = 2 << 30
	// LargestCapacity is the most that etcd's makers advise.
	LargestCapacity = 8 << 30
)

// AssumedCapacity stands in for that of an etcd 3.5, which does not tell it. One that has outgrown the default without an alarm must have been given more.
func AssumedCapacity(size int64, hasAlarm bool) int64 {
	if size > defaultCapacity && !hasAlarm {
		return LargestCapacity
	}
	return defaultCapacity
}

// Shared is the part of a store's capacity that its tenants share. The rest absorbs the writes that are under way when one is stopped.
func Shared(capacity int64) int64 { return capacity / 4 * 3 }

// A Quota is what one tenant may use.
type Quota struct {
	// Bytes is zero if there is no bound.
	Bytes int64
	// IsFixed is true if it is the store's tenantQuota, and so does not follow what the others use.
	IsFixed bool
	// IsScarce is true while the store is over two thirds full, so that little of the shared part is left.
	IsScarce bool
}

// Ceiling is the size at which a tenant that goes on growing is stopped.
func (q Quota) Ceiling() int64 { return q.Bytes + q.Bytes/3 }

// allowedGrowth is how much a limited tenant may still grow, since deleting writes too.
func (q Quota) allowedGrowth() int64 { return q.Bytes / 8 }

// littleHistory is as much as counts as compacted.
func (q Quota) littleHistory() int64 { return q.Bytes / 16 }

// slack is as much as objects may grow by when they only change.
func (q Quota) slack() int64 { return q.Bytes / 256 }

// QuotaFor gives a tenant that uses so much half of the room which the others leave. So the largest are stopped first, and none can take the last of it.
func (s Store) QuotaFor(own int64) Quota {
	fixed := Quota{Bytes: s.TenantQuota, IsFixed: true}
	if s.Capacity == 0 {
		return fixed
	}
	others := max(s.InUse-own, 0)
	// However full the store is, a small tenant can go on. All such together take a tenth of it.
	least := s.Capacity / 10 / int64(max(s.Tenants, 1))
	share := max((Shared(s.Capacity)-others)/2, least)
	allowed := Quota{Bytes: share}
	if fixed.Bytes > 0 && fixed.Bytes <= share {
		allowed = fixed
	}
	allowed.IsScarce = s.InUse > s.Capacity/3*2
	return allowed
}

// Mebibytes rounds a size up, for people.
func Mebibytes(bytes int64) *resource.Quantity {
	return resource.NewQuantity((bytes+mebibyte-1)/mebibyte*mebibyte, resource.BinarySI)
}
