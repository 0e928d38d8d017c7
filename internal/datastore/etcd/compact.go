package etcd

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

const (
	// usualHistory is how far back a watch can resume and a paged list can go on. It is Kubernetes' own default.
	usualHistory = 5 * time.Minute
	// shortHistory is kept while the store is nearly full.
	shortHistory = time.Minute
	// externalHistory is kept in an etcd that someone else runs. It is long, so that the owner's own compaction comes first, if there is one.
	externalHistory = time.Hour
	compactEvery    = time.Minute
	// readersPrefix has a key for each backup or migration that reads. It is in the store, since several managers may share that.
	readersPrefix = "hangar/readers/"
	// readerSeconds is how long such a key outlives a manager that has died.
	readerSeconds = 60
)

// A history remembers which revision the store had when.
type history struct {
	samples     []sample
	compactedAt time.Time
}

type sample struct {
	at       time.Time
	revision int64
}

// due notes the present revision, and returns the newest that is as old as keep, if a compaction is due.
func (h *history) due(now time.Time, revision int64, keep time.Duration) (old int64, isDue bool) {
	h.samples = append(h.samples, sample{now, revision})
	for len(h.samples) > 1 && now.Sub(h.samples[1].at) >= keep {
		h.samples = h.samples[1:]
	}
	oldest := h.samples[0]
	return oldest.revision, now.Sub(oldest.at) >= keep && now.Sub(h.compactedAt) >= compactEvery
}

// Compact drops old history, which tenants may not do. While a backup or a migration reads, it leaves that to etcd's own, later, compaction.
func (s *Store) Compact(ctx context.Context, space Space, now time.Time) error {
	keep := usualHistory
	if !s.isManaged {
		keep = externalHistory
	} else if space.IsTight() {
		keep = shortHistory
	}
	revision, isDue := s.history.due(now, space.Revision, keep)
	if !isDue {
		return nil
	}
	return s.attempt(ctx, func(ctx context.Context) error {
		readers, err := s.client.Get(ctx, readersPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err != nil || readers.Count > 0 {
			return err
		}
		s.history.compactedAt = now
		return s.compactTo(ctx, revision)
	})
}

// holdHistory keeps every manager from compacting until release is called. A full store takes no such note, and can be read all the same.
func (s *Store) holdHistory(ctx context.Context) (release func(), err error) {
	release = func() {}
	var lease *clientv3.LeaseGrantResponse
	err = s.attempt(ctx, func(ctx context.Context) (err error) {
		lease, err = s.client.Grant(ctx, readerSeconds)
		if err == nil {
			_, err = s.client.Put(ctx, fmt.Sprint(readersPrefix, lease.ID), "", clientv3.WithLease(lease.ID))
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
	return func() { _ = session.Close() }, nil // the lease runs out otherwise
}

// compactTo compacts, and tells the API servers.
func (s *Store) compactTo(ctx context.Context, revision int64, options ...clientv3.CompactOption) error {
	if _, err := s.client.Compact(ctx, revision, options...); err != nil {
		return wrapUnless(err, rpctypes.ErrCompacted, "compacting")
	}
	_, err := s.client.Put(ctx, compactionKey, strconv.FormatInt(revision, 10))
	return wrapUnless(err, rpctypes.ErrNoSpace, "noting the compacted revision")
}

func wrapUnless(err, harmless error, doing string) error {
	if ignoring(err, harmless) == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
