package etcd

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hangar-capi/hangar/internal/datastore"
)

// A backup or a migration reads one revision, which must not be compacted meanwhile. So it notes itself in the store, where every manager looks.

const (
	readersPrefix = "hangar/readers/"
	// readerSeconds is how long a reader's key outlives a manager that has died.
	readerSeconds = 60
	// slowReader is the value of the key of one that has moved less than fastRate bytes a second, in the last ratePeriod.
	slowReader = "slow"
	fastRate   = 1 << 20
	ratePeriod = 10 * time.Second
)

// holdHistory keeps every manager from compacting past the present revision until release is called.
// A full store takes no such note, and can be read all the same.
func (s *Store) holdHistory(ctx context.Context, keys *datastore.Keyspace) (release func(), err error) {
	release = func() {}
	var lease *clientv3.LeaseGrantResponse
	note := func(ctx context.Context, value string) error {
		_, err := s.client.Put(ctx, fmt.Sprint(readersPrefix, lease.ID), value, clientv3.WithLease(lease.ID))
		return err
	}
	err = s.attempt(ctx, func(ctx context.Context) (err error) {
		lease, err = s.client.Grant(ctx, readerSeconds)
		if err == nil {
			err = note(ctx, "")
		}
		return wrapUnless(err, rpctypes.ErrNoSpace, "noting a reader")
	})
	if err != nil || lease == nil {
		return release, err
	}
	session, err := concurrency.NewSession(s.client, concurrency.WithLease(lease.ID), concurrency.WithTTL(readerSeconds))
	if err != nil {
		return release, fmt.Errorf("renewing a reader's lease: %w", err)
	}
	go func() {
		var before int64
		_ = wait.PollUntilContextCancel(session.Ctx(), ratePeriod, false, func(ctx context.Context) (bool, error) { // it ends with the reader
			pace := ""
			if moved := keys.Moved() - before; moved < fastRate*int64(ratePeriod/time.Second) && !keys.IsUnhurried.Load() {
				pace = slowReader
			}
			before = keys.Moved()
			_ = note(ctx, pace) // the next period notes it again
			return false, nil
		})
	}()
	return func() { _ = session.Close() }, nil // the lease runs out otherwise
}

// heldBack lowers the revision of a compaction to that of the oldest reader. While the room is needed, a slow one does not count.
func (s *Store) heldBack(ctx context.Context, revision int64, needsRoom bool) (int64, error) {
	readers, err := s.client.Get(ctx, readersPrefix, clientv3.WithPrefix())
	if err != nil {
		return 0, fmt.Errorf("listing the readers: %w", err)
	}
	for _, reader := range readers.Kvs {
		if isSlow := string(reader.Value) == slowReader; !isSlow || !needsRoom {
			revision = min(revision, reader.CreateRevision)
		}
	}
	return revision, nil
}
