package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/quota"
)

// This file feeds a meter from the store.

// errLostCount is the end of a meter that has missed something. Only a new scan mends that.
var errLostCount = errors.New("the count of the tenants' bytes has to start again")

// scan makes a meter, by reading every tenant's keys as they are at one revision.
func (s *Store) scan(ctx context.Context) (*meter, error) {
	keys, err := s.Open(ctx, datastore.Login{})
	if err != nil {
		return nil, err
	}
	defer keys.Close()
	revision, err := s.Revision(ctx, datastore.Tenant{})
	if err != nil {
		return nil, err
	}
	claims, err := s.Summaries(ctx)
	if err != nil {
		return nil, err
	}
	counted := newMeter(revision)
	for schema, claim := range claims {
		owner := counted.open(schema, claim)
		keys.Prefix = dataPrefix(schema)
		err := keys.Scan(ctx, revision, func(record datastore.Record) error {
			owner.usage.Of(quota.IsVital(record.Key)).Live += datastore.SizeOf(record.Key, record.Value)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return counted, nil
}

// keepFollowing begins one watch after another, until the count is lost. One that fails goes on at the next member.
func (s *Store) keepFollowing(ctx context.Context, client *clientv3.Client, counted *meter) error {
	var writes writeRate
	nowAndThen := rate.Sometimes{Interval: time.Minute}
	return wait.PollUntilContextCancel(ctx, reaction, true, func(ctx context.Context) (bool, error) {
		err := s.follow(ctx, client, counted, &writes)
		if err == nil || errors.Is(err, errLostCount) || ctx.Err() != nil {
			return false, err
		}
		nowAndThen.Do(func() { log.FromContext(ctx).Error(err, "No tenant's writes are counted until the watch is back") })
		return false, nil
	})
}

// follow counts the store's writes from where the meter stands, until the watch fails, or is better begun again.
func (s *Store) follow(ctx context.Context, client *clientv3.Client, counted *meter, writes *writeRate) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	start := counted.revision // only this goroutine changes it
	// The one range holds the tenants' keys and the claims, so each claim comes before its keys.
	stream, err := watch(ctx, client, &etcdserverpb.WatchCreateRequest{
		Key: []byte("/"), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(claimPrefix)), StartRevision: start + 1, PrevKv: true, Fragment: true,
	})
	for isInFragment := false; err == nil; {
		var reply *etcdserverpb.WatchResponse
		reply, err = stream.Recv()
		switch {
		case err != nil && isInFragment:
			return errors.Join(errLostCount, err)
		case err != nil:
		case reply.Canceled, reply.Created && reply.Header.Revision < start:
			return errLostCount // it has been compacted past the meter, or has gone back in time
		default:
			isInFragment = reply.Fragment
			err = countAll(counted, reply.Events)
			writes.note(reply.Header.Revision, time.Now())
			hasCaughtUp := len(reply.Events) > 0 && !isInFragment && counted.revision >= reply.Header.Revision
			if err == nil && hasCaughtUp && writes.isWorthBatching() {
				return nil
			}
		}
	}
	return fmt.Errorf("watching the store: %w", err)
}

// A writeRate is how many revisions a store has lately made in a second.
type writeRate struct {
	perSecond float64
	// The measurement under way began at that time and revision.
	since    time.Time
	revision int64
}

func (w *writeRate) note(revision int64, now time.Time) {
	if passed := now.Sub(w.since); passed >= time.Second/4 {
		w.perSecond = float64(revision-w.revision) / passed.Seconds()
		w.since = now
		w.revision = revision
	}
}

// isWorthBatching says whether a watch should end as soon as it has caught up. etcd sends one that is up to date a message for each write,
// which costs a busy store much of its speed. To one that begins behind, it sends up to 1,000 in one message, but only ten times a second.
func (w *writeRate) isWorthBatching() bool { return w.perSecond >= 200 && w.perSecond <= 6000 }

// largestEvent allows for a value and the one that it replaces.
const largestEvent = 2 * datastore.LargestReply

func countAll(counted *meter, events []*mvccpb.Event) error {
	for _, event := range events {
		isNewKey := event.Type == mvccpb.PUT && event.Kv.Version == 1
		if !isNewKey && event.PrevKv == nil { // it has been compacted meanwhile
			return errLostCount
		}
		counted.count(event)
	}
	return nil
}

// forgetCompacted takes off the meter the history that the store no longer has. It asks, since etcd's own compaction leaves no note.
func (s *Store) forgetCompacted(ctx context.Context, counted *meter) error {
	for last := counted.oldestPeriod(); last > 1; last = counted.oldestPeriod() {
		isCompacted := false
		err := s.attempt(ctx, func(ctx context.Context) error {
			_, err := s.client.Get(ctx, compactionKey, clientv3.WithRev(last-1), clientv3.WithSerializable(), clientv3.WithCountOnly())
			isCompacted = errors.Is(err, rpctypes.ErrCompacted)
			return ignoring(err, rpctypes.ErrCompacted, rpctypes.ErrFutureRev)
		})
		if !isCompacted {
			return err
		}
		counted.dropOldestPeriod()
	}
	return nil
}
