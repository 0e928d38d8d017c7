package etcd

import (
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// etcd tells no size for a range of keys. So a meter reads each tenant's keys once, and from then on follows the store's writes.

// mostPeriods bounds a meter's memory, however long the store keeps its history.
const mostPeriods = 32

// A meter counts the bytes of each tenant of one store. It is safe for concurrent use.
type meter struct {
	mutex sync.Mutex
	// accounts are by schema. Keys without a claim are not counted.
	accounts map[string]*account
	// periods hold the history that has not been compacted, oldest first. The last is still open.
	periods []period
	// revision is the newest that has been counted.
	revision int64
	// written counts the bytes since the last reading, and hasNewAccount is true if a claim has been made since.
	written       int64
	hasNewAccount bool
}

// An account is one claim's. A claim that is erased and made again gets a new one.
type account struct {
	schema string
	// The rest is the meter's to change.
	name  string
	usage quota.Usage
	// isBeingFilled is true while a restore or a migration writes its keys.
	isBeingFilled bool
}

// A period has the values that were replaced or deleted up to its last revision. They go once the store is compacted to that.
type period struct {
	lastRevision int64
	history      map[*account]replaced
	// length is the number of periods that have been joined into it.
	length int
}

type replaced struct{ ordinary, vital int64 }

func newMeter(revision int64) *meter {
	return &meter{accounts: map[string]*account{}, periods: []period{newPeriod()}, revision: revision, hasNewAccount: true}
}

func newPeriod() period { return period{history: map[*account]replaced{}, length: 1} }

// open makes the account of a claim, unless it exists. The caller holds the mutex, or is alone.
func (m *meter) open(schema string, claim datastore.Summary) *account {
	if m.accounts[schema] == nil {
		m.accounts[schema] = &account{schema: schema}
		m.hasNewAccount = true
	}
	m.accounts[schema].name = claim.Name
	m.accounts[schema].isBeingFilled = claim.IsPartial
	return m.accounts[schema]
}

// count adds a change. Unless it makes a new key, it must have the value that it replaces.
func (m *meter) count(event *mvccpb.Event) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.revision = event.Kv.ModRevision
	path := string(event.Kv.Key)
	if schema, isClaim := strings.CutPrefix(path, claimPrefix); isClaim {
		entry := datastore.Entry{Text: event.Kv.Value, Version: event.Kv.ModRevision}
		if claim, isReadable := entry.Summary(); isReadable {
			m.open(schema, claim)
		} else {
			delete(m.accounts, schema)
		}
		return
	}
	schema, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	owner := m.accounts[schema]
	if owner == nil || !strings.HasPrefix(path, "/") {
		return
	}

	size, history := datastore.SizeOf(key, event.Kv.Value), int64(0)
	m.written += size
	bytes := owner.usage.Of(quota.IsVital(key))
	if event.Type == mvccpb.DELETE {
		history = size // the note of the deletion
	} else {
		bytes.Live += size
	}
	if event.PrevKv != nil {
		before := datastore.SizeOf(key, event.PrevKv.Value)
		bytes.Live -= before
		history += before
	}
	bytes.History += history
	m.periods[len(m.periods)-1].add(owner, history, quota.IsVital(key))
}

func (p period) add(owner *account, bytes int64, isVital bool) {
	sum := p.history[owner]
	if isVital {
		sum.vital += bytes
	} else {
		sum.ordinary += bytes
	}
	p.history[owner] = sum
}

// closePeriod begins a new period. If there are too many, the two shortest neighbours become one.
func (m *meter) closePeriod() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	open := &m.periods[len(m.periods)-1]
	if len(open.history) == 0 {
		return
	}
	open.lastRevision = m.revision
	if len(m.periods) == mostPeriods {
		m.joinShortest()
	}
	m.periods = append(m.periods, newPeriod())
}

func (m *meter) joinShortest() {
	lengthAt := func(i int) int { return m.periods[i].length + m.periods[i+1].length }
	at := 0
	for i := range len(m.periods) - 1 {
		if lengthAt(i) < lengthAt(at) {
			at = i
		}
	}
	earlier, later := m.periods[at], &m.periods[at+1]
	for owner, sum := range earlier.history {
		later.add(owner, sum.ordinary, false)
		later.add(owner, sum.vital, true)
	}
	later.length += earlier.length
	m.periods = slices.Delete(m.periods, at, at+1)
}

// oldestPeriod gives the last revision of the oldest closed period. It is zero if there is none.
func (m *meter) oldestPeriod() (lastRevision int64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.periods[0].lastRevision
}

// dropOldestPeriod takes its history off the accounts.
func (m *meter) dropOldestPeriod() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for owner, sum := range m.periods[0].history {
		owner.usage.Ordinary.History -= sum.ordinary
		owner.usage.Vital.History -= sum.vital
	}
	m.periods = slices.Delete(m.periods, 0, 1)
}

// hasNews says whether enough has happened to read the meter before its time.
func (m *meter) hasNews() bool {
	const muchWritten = 256 << 10
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.hasNewAccount || m.written > muchWritten
}

// read copies each account.
func (m *meter) read() map[*account]account {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.written, m.hasNewAccount = 0, false
	copies := make(map[*account]account, len(m.accounts))
	for _, one := range m.accounts {
		copies[one] = *one
	}
	return copies
}
