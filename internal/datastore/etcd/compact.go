package etcd

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// usualHistory is how far back a watch can resume and a paged list can go on. It is Kubernetes' own default.
	usualHistory = 5 * time.Minute
	// shortHistory is kept while the store is nearly full.
	shortHistory = time.Minute
	compactEvery = time.Minute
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
	if space.IsTight() {
		keep = shortHistory
	}
	revision, isDue := s.history.due(now, space.Revision, keep)
	if !isDue || s.scans.Load() > 0 {
		return nil
	}
	s.history.compactedAt = now
	return s.attempt(ctx, func(ctx context.Context) error { return s.compactTo(ctx, revision) })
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
