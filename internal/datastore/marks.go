package datastore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file deals with a store that has gone back in time, as when its volumes or its database are restored.
// A watcher that has seen a later revision than the store's hears nothing, and no error. So the revision is raised, and the API servers restart.

// markPrefix starts the name of a mark, which is kept among the claims. No schema has a colon.
const markPrefix = "mark:"

// Where the highest revision is not known, this is the guess at how far it has come. A thousand idle tenants write less.
const (
	revisionsPerSecond = 1000
	// LeastMargin allows for the writes of a moment.
	LeastMargin = 10_000
)

// Margin is how many revisions a store may have made in that time.
func Margin(elapsed time.Duration) int64 {
	return max(LeastMargin, int64(elapsed/time.Second)*revisionsPerSecond)
}

// RevisionAt is ahead of every store that was started earlier, since none takes a million writes a second.
func RevisionAt(now time.Time) int64 { return now.UnixMicro() }

// ReadMark implements Marks.
func (l *Ledger) ReadMark(ctx context.Context, store types.UID) (mark Mark, err error) {
	err = l.backend.Attempt(ctx, func(ctx context.Context) error {
		own, err := l.backend.Read(ctx, markPrefix+string(store))
		mark.Count = own.Version
		if err != nil || mark.Count != 0 {
			return err
		}
		entries, err := l.backend.List(ctx)
		mark.HasOnlyOthers = slices.ContainsFunc(entries, func(entry Entry) bool { return strings.HasPrefix(entry.Schema, markPrefix) })
		return err
	})
	return mark, err
}

// AdvanceMark implements Marks. The count is the entry's version. A full store takes no write, and keeps the one that it has.
func (l *Ledger) AdvanceMark(ctx context.Context, store types.UID) (count int64, err error) {
	name := markPrefix + string(store)
	err = l.backend.Attempt(ctx, func(ctx context.Context) error {
		entry, err := l.backend.Read(ctx, name)
		if err != nil {
			return err
		}
		count, err = l.backend.Write(ctx, Entry{Schema: name, Text: []byte("{}"), Version: entry.Version})
		if errors.Is(err, ErrFull) {
			count = entry.Version
			return nil
		}
		if err == nil && count == 0 {
			return errors.New("the mark changed meanwhile")
		}
		return err
	})
	return count, err
}

// SetBehind implements Marks.
func (l *Ledger) SetBehind(ctx context.Context, floor int64) error {
	isDue := func(held claim) bool { return held.Stage == granted && held.Floor != floor }
	due, err := l.claimsWhere(ctx, isDue)
	if err != nil {
		return err
	}
	for schema := range due {
		err := l.inTurn(ctx, func() error {
			return l.with(ctx, schema, func(ctx context.Context, entry Entry, held claim) error {
				if !isDue(held) {
					return nil
				}
				err := l.setFloor(ctx, entry, held, floor)
				if errors.Is(err, ErrFull) {
					return plane.Retry(v1alpha2.ReasonSpaceAlarm, "The store's revision is being raised, and that waits until it takes writes. Give it room, or delete objects.")
				}
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("marking schema %s as behind: %w", schema, err)
		}
	}
	return nil
}

// setFloor gives a claim the floor. A shared revision is raised while the pods may still run, so they are locked out first.
func (l *Ledger) setFloor(ctx context.Context, entry Entry, held claim, floor int64) (err error) {
	if l.backend.IsRevisionShared() {
		held.Fenced = true
		entry, err = l.write(ctx, entry, held)
		if err != nil {
			return err
		}
		if err := l.revoke(ctx, held.login(), held.FormerLogin); err != nil {
			return err
		}
	}
	held.Floor = floor
	_, err = l.write(ctx, entry, held)
	return err
}

// FollowRevision implements Marks. An SQL tenant's database can be put back alone, which leaves the store's mark as it is.
func (l *Ledger) FollowRevision(ctx context.Context, tenant Tenant, now time.Time) error {
	return l.applyOwnRevision(ctx, tenant, func(held claim, revision int64) claim { return held.following(revision, now) })
}

// NoteRevision implements Marks.
func (l *Ledger) NoteRevision(ctx context.Context, tenant Tenant) error {
	return l.applyOwnRevision(ctx, tenant, func(held claim, revision int64) claim {
		held.Reached = max(held.Reached, revision)
		return held
	})
}

// applyOwnRevision changes the claim by the tenant's revision, if it has one of its own. It fails if the claim then has a floor.
func (l *Ledger) applyOwnRevision(ctx context.Context, tenant Tenant, change func(held claim, revision int64) claim) error {
	revision, err := l.backend.OwnRevision(ctx, tenant.Login())
	if revision == 0 || err != nil {
		return err
	}
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if held.Holder != holderOf(tenant) {
			return Missing(tenant)
		}
		changed := change(held, revision)
		if changed != held {
			if _, err := l.write(ctx, entry, changed); err != nil {
				return err
			}
		}
		if changed.Floor != 0 {
			return wentBack()
		}
		return nil
	})
}

// following is the claim once its place has been seen at that revision.
func (c claim) following(revision int64, now time.Time) claim {
	if revision >= c.Reached {
		c.Reached = revision
		return c
	}
	c.Floor = max(RevisionAt(now), c.Reached+LeastMargin)
	if revision < c.Filled { // the data is from before the last restore
		c.Restored = ""
	}
	return c
}

// wentBack is the verdict on a claim that has a floor.
func wentBack() plane.Verdict {
	return plane.Wait(v1alpha2.ReasonWentBack, "The store's revision has been raised, because its data has gone back in time or its owner asked for that. "+
		"The pods stop, and then start again, so that every watcher lists anew.")
}

// CatchUp implements Claims. It leaves the fence up, for the next Claim to take down.
func (l *Ledger) CatchUp(ctx context.Context, place Place) error {
	login := Login{Tenant: place.Tenant, Fence: rand.Text()}
	if err := l.take(ctx, request{Place: place, fence: login.Fence, mustExist: true, mayBeBehind: true}); err != nil {
		return err
	}
	return l.with(ctx, place.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if err := l.backend.Pass(ctx, login, held.Floor); err != nil {
			return err
		}
		held.Floor = 0
		_, err := l.write(ctx, entry, held)
		return err
	})
}
