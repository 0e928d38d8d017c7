package storage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/task"
)

// This file has the tasks of a migration between etcds. It copies the keys at one revision while the API serves, and then, round after round,
// the changes since. Only the last round is made behind a fence.
// That one waits until the pods have gone: a fenced API server still tells its watchers how far the source's revision has come.

const (
	// shortRound is one after which the API may stop: the last will be about as short.
	shortRound = time.Second
	// mostRounds ends the chase of a cluster that writes as fast as its changes can be copied.
	mostRounds = 10
)

// copyWhileServing is the task of Following.
func (s step) copyWhileServing(ctx context.Context, progress *task.Progress) (outcome Outcome, err error) {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return outcome, err
	}
	from, err := openSource(ctx, source, s.tenant().Login())
	if err != nil {
		return outcome, err
	}
	defer from.Close()
	err = s.refillTarget(ctx, func(to destination) error {
		outcome.Followed, err = s.copyAtOneRevision(ctx, from, to, progress)
		if err != nil {
			return err
		}
		outcome.Followed, err = s.catchUp(ctx, from, to, outcome.Followed)
		return err
	})
	return outcome, err
}

// catchUp makes rounds until one is short. It returns the revision that the copy then has.
func (s step) catchUp(ctx context.Context, from *datastore.Keyspace, to destination, copied int64) (int64, error) {
	into, err := to.store.Open(ctx, to.login)
	if err != nil {
		return 0, err
	}
	defer into.Close()
	for range mostRounds {
		start := time.Now()
		copied, err = s.copyChanges(ctx, from, to, into, copied)
		if err != nil || time.Since(start) < shortRound {
			return copied, err
		}
		// The first round needs the history since the copy began. From here on, it is the tenant that sets the pace.
		from.IsUnhurried.Store(false)
	}
	log.FromContext(ctx).Info("The source changes as fast as it is followed, so the API stops for as long as a round takes", "rounds", mostRounds)
	return copied, nil
}

// copyLastChanges is the task of Copying. The manager may have been away for long since Following, or have been stopped in the middle of this.
func (s step) copyLastChanges(ctx context.Context, _ *task.Progress) (Outcome, error) {
	target, place, err := s.target(ctx)
	if err != nil {
		return Outcome{}, err
	}
	isWhole, err := target.HoldsWholeCopy(ctx, place)
	if err != nil {
		return Outcome{}, err
	}
	if !isWhole {
		return Outcome{IsCopyOutdated: true}, nil
	}
	from, err := s.openFencedSource(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer from.Close()
	err = s.refillTarget(ctx, func(to destination) error {
		into, err := to.store.Open(ctx, to.login)
		if err != nil {
			return err
		}
		defer into.Close()
		if _, err := s.copyChanges(ctx, from, to, into, s.placement().Transfer.Followed); err != nil {
			return err
		}
		return compareCount(ctx, from, into)
	})
	if errors.Is(err, etcd.ErrHistoryGone) {
		return Outcome{IsCopyOutdated: true}, nil
	}
	return Outcome{}, err
}

// copyChanges is one round: it brings a copy of that revision up to the present one, which it returns. It is safe to repeat.
// into has the destination's keys.
func (s step) copyChanges(ctx context.Context, from *datastore.Keyspace, to destination, into *datastore.Keyspace, copied int64) (int64, error) {
	present, err := from.Revision(ctx)
	if err != nil {
		return 0, err
	}
	log.FromContext(ctx).Info("Copying the changes", "dataStore", to.store.Name, "after", copied, "until", present)
	// This comes first, so that no object gets a resourceVersion that it has had before, or a lower one.
	if err := to.store.Etcd.Raise(ctx, s.floorFor(present)); err != nil {
		return 0, err
	}
	batches := datastore.Batcher{Send: func(batch datastore.Batch) error {
		if err := into.Write(ctx, batch); err != nil {
			return to.eraseIfFull(ctx, err)
		}
		return into.Verify(ctx, batch)
	}}
	if err := etcd.Changes(ctx, from, copied, present, batches.Add); err != nil {
		return 0, err
	}
	return present, batches.Flush()
}

// compareCount fails unless the copy has as many keys as the fenced source. The API is down meanwhile, so both stores count at once.
func compareCount(ctx context.Context, from, into *datastore.Keyspace) error {
	var wanted, found int64
	var counting errgroup.Group
	counting.Go(func() (err error) {
		wanted, err = from.CountLasting(ctx)
		return err
	})
	counting.Go(func() (err error) {
		found, err = into.CountLasting(ctx)
		return err
	})
	if err := counting.Wait(); err != nil {
		return err
	}
	if found != wanted {
		return fmt.Errorf("the source has %d keys, and its copy has %d", wanted, found)
	}
	return nil
}
