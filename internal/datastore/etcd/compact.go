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
	// shortHistory is kept while the store is nearly full, or a tenant nearly over its quota.
	shortHistory = time.Minute
	// externalHistory is kept in an etcd that someone else runs. It is long, so that the owner's own compaction comes first, if there is one.
	externalHistory = time.Hour
	compactEvery    = time.Minute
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

// Compact drops old history, which tenants may not do. It keeps less while the store, or one of its tenants, needs the room.
func (s *Store) Compact(ctx context.Context, space Space, now time.Time) error {
	report := s.guard.report.Load()
	needsRoom := s.isManaged && space.IsTight() || report != nil && report.IsPressed
	revision, isDue := s.history.due(now, space.Revision, s.historyToKeep(needsRoom))
	if !isDue {
		return nil
	}
	return s.attempt(ctx, func(ctx context.Context) error {
		allowed, err := s.heldBack(ctx, revision, needsRoom)
		if err != nil {
			return err
		}
		if allowed == revision {
			s.history.compactedAt = now
		}
		return s.compactTo(ctx, allowed)
	})
}

func (s *Store) historyToKeep(needsRoom bool) time.Duration {
	switch {
	case needsRoom:
		return shortHistory
	case s.isManaged:
		return usualHistory
	default:
		return externalHistory
	}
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
