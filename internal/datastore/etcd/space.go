package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// defragmentTimeout allows for a full database on a slow disk.
const defragmentTimeout = 90 * time.Second

// Space is how full a store, or one of its members, is.
type Space struct {
	// Size is the database file's, which the quota limits. InUse is what would be left after defragmenting.
	Size, InUse, Quota int64
	// Revision is the store's newest.
	Revision int64
	// Alarm is true while etcd refuses writes.
	Alarm bool
}

// IsTight says whether people should be warned.
func (s Space) IsTight() bool { return s.Quota > 0 && s.Size > s.Quota/10*8 }

// isFull says whether ending an alarm would only raise the next.
func (s Space) isFull() bool { return s.Size >= s.Quota/10*9 }

// Room is how many more bytes the store takes before it is full.
func (s Space) Room() int64 { return max(s.Quota/10*9-s.InUse, 0) }

// leastGain is the fewest bytes that are worth pausing a member for.
func (s Space) leastGain() int64 { return s.Quota / 20 }

// isWorthDefragmenting weighs the space won against the pause of the member.
func (s Space) isWorthDefragmenting() bool {
	free := s.Size - s.InUse
	return free > s.leastGain() && (free > s.Size/2 || s.IsTight() || s.Alarm)
}

// A probe is the last defragmentation that was made only to learn how much a full store holds.
type probe struct {
	revision int64
	// notBefore spaces them out, so that a store which stays full is not paused all the time.
	notBefore time.Time
}

func (s *Store) memberSpace(ctx context.Context, endpoint string) (Space, error) {
	status, err := s.status(ctx, endpoint)
	if err != nil {
		return Space{}, fmt.Errorf("asking %s for its size: %w", endpoint, err)
	}
	// The status has the alarms as text. Listing them would cost a write to the log, in every pass.
	alarm := slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String()) })
	return Space{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: status.DbSizeQuota, Revision: status.Header.Revision, Alarm: alarm}, nil
}

// Space asks the first member that answers. The quota is zero for etcd 3.5, which does not tell it.
func (s *Store) Space(ctx context.Context) (space Space, err error) {
	for _, endpoint := range s.endpoints {
		err = s.attempt(ctx, func(ctx context.Context) (err error) {
			space, err = s.memberSpace(ctx, endpoint)
			return err
		})
		if err == nil {
			break
		}
	}
	return space, err
}

// FreeSpace does the next thing that wins space back: it defragments one member, and once all have room it ends an alarm.
// It must be called only while every member is ready, since it pauses one.
func (s *Store) FreeSpace(ctx context.Context, space Space) error {
	// Which member gave that size is chance, and it may be the one that has just been defragmented.
	if space.Size < space.leastGain() && !space.Alarm && !s.defragmenting.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, defragmentTimeout)
	defer cancel()
	if space.Alarm { // no write can follow a watcher's revision, so no history is needed
		if err := s.compactTo(ctx, space.Revision, clientv3.WithCompactPhysical()); err != nil {
			return err
		}
	}
	members, err := s.Members(ctx)
	if err != nil {
		return err
	}
	spaces := make([]Space, len(members))
	for i, member := range members {
		spaces[i], err = s.memberSpace(ctx, member.ClientURL)
		if err != nil {
			return err
		}
	}

	action, index := nextSpaceAction(space, spaces, s.probe, time.Now())
	s.defragmenting.Store(action == defragmentMember)
	switch action {
	case defragmentMember:
		return s.defragment(ctx, members[index])
	case probeMember:
		return s.probeMember(ctx, members[index], space.Revision)
	case endAlarm:
		return s.endAlarm(ctx)
	default:
		return nil
	}
}

// A spaceAction is one step towards winning space back.
type spaceAction int

const (
	leaveAlone spaceAction = iota
	defragmentMember
	// probeMember defragments a member only to learn how much a full store holds.
	probeMember
	endAlarm
)

// nextSpaceAction decides what to do, and to which of the members.
func nextSpaceAction(store Space, members []Space, last probe, now time.Time) (action spaceAction, index int) {
	index, isWorthIt := nextToDefragment(members, store.Alarm)
	switch {
	case isWorthIt:
		return defragmentMember, index
	case !store.Alarm:
		return leaveAlone, 0
	case !slices.ContainsFunc(members, Space.isFull):
		return endAlarm, 0
	case store.Revision == last.revision || now.Before(last.notBefore):
		return leaveAlone, 0 // nothing has been deleted since the last look, or that was a moment ago
	default:
		return probeMember, 0
	}
}

// nextToDefragment returns the index of a member that is worth it.
//
// A member counts freed pages only after further writes, and under an alarm there are none. All hold the same data,
// so the lowest figure, which is that of a member just defragmented, then stands for all.
func nextToDefragment(members []Space, hasAlarm bool) (index int, isFound bool) {
	leastInUse := slices.MinFunc(members, func(a, b Space) int { return cmp.Compare(a.InUse, b.InUse) }).InUse
	index = slices.IndexFunc(members, func(own Space) bool {
		if hasAlarm {
			own.InUse = leastInUse
		}
		return own.isWorthDefragmenting()
	})
	return index, index >= 0
}

// probeMember defragments a member whose figures promise nothing, since under an alarm only that shows what was deleted.
func (s *Store) probeMember(ctx context.Context, member Member, revision int64) error {
	const restPerPause = 10
	start := time.Now()
	if err := s.defragment(ctx, member); err != nil {
		return err
	}
	s.probe = probe{revision: revision, notBefore: time.Now().Add(restPerPause * time.Since(start))}
	return nil
}

func (s *Store) defragment(ctx context.Context, member Member) error {
	log.FromContext(ctx).Info("Defragmenting a member", "member", member.ClientURL)
	if _, err := s.client.Defragment(ctx, member.ClientURL); err != nil {
		return fmt.Errorf("defragmenting %s: %w", member.ClientURL, err)
	}
	return nil
}

func (s *Store) endAlarm(ctx context.Context) error {
	alarms, err := s.client.AlarmList(ctx)
	if err != nil {
		return fmt.Errorf("listing alarms: %w", err)
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE { // an alarm for corruption is a person's to end
			if _, err := s.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
				return fmt.Errorf("ending the space alarm: %w", err)
			}
		}
	}
	return nil
}

// Keys counts one tenant's keys.
func (s *Store) Keys(ctx context.Context, schema string) (count int64, err error) {
	err = s.attempt(ctx, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, dataPrefix(schema), clientv3.WithPrefix(), clientv3.WithCountOnly(), clientv3.WithSerializable())
		if err == nil {
			count = reply.Count
		}
		return err
	})
	return count, err
}
