package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// defragmentTimeout allows for a full database on a slow disk.
const defragmentTimeout = 90 * time.Second

// Space is how full a store, or one of its members, is.
type Space struct {
	// Size is the database file's, which the quota limits. InUse is what would be left after defragmenting.
	Size, InUse, Quota int64
	// Alarm is true while etcd refuses writes.
	Alarm bool
}

// IsTight says whether people should be warned.
func (s Space) IsTight() bool { return s.Quota > 0 && s.Size > s.Quota/10*8 }

// WorthDefragmenting weighs the space won against the pause of the member.
func (s Space) WorthDefragmenting() bool {
	free := s.Size - s.InUse
	return free > s.Quota/20 && (free > s.Size/2 || s.IsTight() || s.Alarm)
}

func (s *Store) space(ctx context.Context, endpoint string, quota int64) (space Space, revision int64, err error) {
	status, err := s.status(ctx, endpoint)
	if err != nil {
		return Space{}, 0, fmt.Errorf("asking %s for its size: %w", endpoint, err)
	}
	alarm := slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String()) })
	return Space{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: cmp.Or(status.DbSizeQuota, quota), Alarm: alarm}, status.Header.Revision, nil
}

// Space asks one member. The quota is for a release that does not tell its own.
func (s *Store) Space(ctx context.Context, quota int64) (space Space, err error) {
	err = s.attempt(ctx, func(ctx context.Context) (err error) {
		space, _, err = s.space(ctx, s.endpoints[0], quota)
		return err
	})
	return space, err
}

// Reclaim does the next thing that wins space back: under pressure it drops the history, then it defragments one member,
// and once all have room it ends an alarm. It must be called only while every member is ready, since it pauses one.
func (s *Store) Reclaim(ctx context.Context, quota int64) error {
	ctx, cancel := context.WithTimeout(ctx, defragmentTimeout)
	defer cancel()
	space, revision, err := s.space(ctx, s.endpoints[0], quota)
	if err != nil {
		return err
	}
	if space.IsTight() && s.scans.Load() == 0 || space.Alarm {
		if _, err := s.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); ignoring(err, rpctypes.ErrCompacted) != nil {
			return fmt.Errorf("compacting: %w", err)
		}
	}

	// Which member answered is chance, and it may be the one that has just been defragmented.
	if space.Size < space.Quota/20 && !space.Alarm && !s.defragmenting.Load() {
		return nil
	}
	members, err := s.Members(ctx)
	if err != nil {
		return err
	}
	hasRoom := true
	for _, member := range members {
		own, _, err := s.space(ctx, member.ClientURL, quota)
		if err != nil {
			return err
		}
		if s.defragmenting.Store(own.WorthDefragmenting()); own.WorthDefragmenting() {
			if _, err := s.client.Defragment(ctx, member.ClientURL); err != nil {
				return fmt.Errorf("defragmenting %s: %w", member.ClientURL, err)
			}
			return nil
		}
		hasRoom = hasRoom && own.Size < own.Quota/10*9
	}
	if !space.Alarm || !hasRoom {
		return nil
	}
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
