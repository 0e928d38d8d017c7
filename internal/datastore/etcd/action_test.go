package etcd

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestNextSpaceAction(t *testing.T) {
	now := time.Unix(1000, 0)
	member := func(size, inUse int64) Space { return Space{Size: size, InUse: inUse, Quota: 100} }
	calm, alarmed := Space{Revision: 7}, Space{Revision: 7, Alarm: true}
	full := []Space{member(99, 99), member(99, 99)}
	for name, tt := range map[string]struct {
		store   Space
		members []Space
		last    probe
		action  spaceAction
		index   int
	}{
		"little would be won":                   {store: calm, members: []Space{member(50, 40), member(8, 4)}},
		"half of a file is free":                {store: calm, members: []Space{member(50, 40), member(50, 20)}, action: defragmentMember, index: 1},
		"less will do when it is tight":         {store: calm, members: []Space{member(85, 70)}, action: defragmentMember},
		"in an alarm, the lowest figure counts": {store: alarmed, members: []Space{member(10, 10), member(99, 99)}, action: defragmentMember, index: 1},
		"all have room again":                   {store: alarmed, members: []Space{member(10, 10), member(10, 10)}, action: endAlarm},
		"all are full, and keys may have gone":  {store: alarmed, members: full, last: probe{revision: 6}, action: probeMember},
		"nothing has gone since the last probe": {store: alarmed, members: full, last: probe{revision: 7}},
		"the last probe was only a moment ago":  {store: alarmed, members: full, last: probe{revision: 6, notBefore: now.Add(time.Second)}},
	} {
		action, index := nextSpaceAction(tt.store, tt.members, tt.last, now)
		NewWithT(t).Expect([]int{int(action), index}).To(Equal([]int{int(tt.action), tt.index}), name)
	}
}
