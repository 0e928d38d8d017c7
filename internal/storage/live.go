package storage

import (
	"context"
	"errors"
	"fmt"
	"time"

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
		from.IsUnhurried.Store(false) // from here on, it is the tenant that sets the pace
		for round := 0; err == nil && round < mostRounds; round++ {
			start := time.Now()
			outcome.Followed, err = s.copyChanges(ctx, from, to, outcome.Followed)
			if time.Since(start) < shortRound {
				break
			}
		}
		return err
	})
	return outcome, err
}

// copyLastChanges is the task of Copying. The manager may have been away for long since Following, or have been stopped in the middle of this.
func (s step) copyLastChanges(ctx context.Context, _ *task.Progress) (Outcome, error) {
	target, place, err := s.target(ctx)
	if err != nil {
		return Outcome{}, err
	}
	isWhole, err := target.HoldsWholeCopy(ctx, place)
	if !isWhole {
		return Outcome{IsCopyOutdated: true}, err
	}
	from, err := s.openFencedSource(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer from.Close()
	err = s.refillTarget(ctx, func(to destination) error {
		if _, err := s.copyChanges(ctx, from, to, s.placement().Transfer.Followed); err != nil {
			return err
		}
		return to.compareCount(ctx, from)
	})
	if errors.Is(err, etcd.ErrHistoryGone) {
		return Outcome{IsCopyOutdated: true}, nil
	}
	return Outcome{}, err
}

// copyChanges is one round: it brings a copy of that revision up to the present one, which it returns. It is safe to repeat.
func (s step) copyChanges(ctx context.Context, from *datastore.Keyspace, to destination, copied int64) (int64, error) {
	present, _, err := from.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	log.FromContext(ctx).Info("Copying the changes", "dataStore", to.store.Name, "after", copied, "until", present)
	// This comes first, so that no object gets a resourceVersion that it has had before, or a lower one.
	if err := to.store.Etcd.Raise(ctx, s.floorFor(present)); err != nil {
		return 0, err
	}
	into, err := to.store.Open(ctx, to.login)
	if err != nil {
		return 0, err
	}
	defer into.Close()

	var batch datastore.Batch
	send := func() error {
		full := batch
		batch = datastore.Batch{}
		if err := into.Write(ctx, full); err != nil {
			return to.eraseIfFull(ctx, err)
		}
		return into.Verify(ctx, full)
	}
	err = etcd.Changes(ctx, from, copied, present, func(change datastore.Change) error {
		if !batch.HasRoomFor(change.Record) {
			if err := send(); err != nil {
				return err
			}
		}
		batch.Add(change)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return present, send()
}

// compareCount fails unless the place has as many keys as the fenced source.
func (d destination) compareCount(ctx context.Context, from *datastore.Keyspace) error {
	into, err := d.store.Open(ctx, d.login)
	if err != nil {
		return err
	}
	defer into.Close()
	wanted, sourceErr := from.CountLasting(ctx)
	found, targetErr := into.CountLasting(ctx)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return err
	}
	if found != wanted {
		return fmt.Errorf("the source has %d keys, and its copy has %d", wanted, found)
	}
	return nil
}
