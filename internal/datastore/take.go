package datastore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has the steps by which a Ledger meets a request for a place.

// longestQueue bounds the wait for a turn at the logins.
const longestQueue = 30 * time.Second

// inTurn waits before the work's deadline starts, or a queue of new tenants would pass for a store that does not answer.
func (l *Ledger) inTurn(ctx context.Context, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, longestQueue)
	defer cancel()
	if err := l.logins.Acquire(waiting, 1); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return plane.Retry(v1alpha2.ReasonDataStoreBusy, "The store is busy with other control planes' logins.")
	}
	defer l.logins.Release(1)
	return work()
}

// take meets a request. It queues only if the login has to change, which in most passes it does not.
func (l *Ledger) take(ctx context.Context, r request) error {
	if err := l.checkPlace(ctx, r); err != nil {
		return err
	}
	r.login = l.backend.LoginOf(r.Tenant)
	needsTurn := false
	err := l.with(ctx, r.Schema, func(ctx context.Context, entry Entry, have claim) error {
		if err := mayTake(r, have, l.owners.Home()); err != nil {
			return err
		}
		needsTurn = changesLogin(r, have)
		if needsTurn {
			return nil
		}
		return l.grant(ctx, r, entry, have)
	})
	if err != nil || !needsTurn {
		return err
	}
	return l.inTurn(ctx, func() error {
		return l.with(ctx, r.Schema, func(ctx context.Context, entry Entry, have claim) error {
			if err := mayTake(r, have, l.owners.Home()); err != nil {
				return err
			}
			return l.grant(ctx, r, entry, have)
		})
	})
}

func (l *Ledger) checkPlace(ctx context.Context, r request) error {
	if err := l.backend.CheckNames(r.Tenant); err != nil {
		return err
	}
	if !r.mustExist {
		return nil
	}
	isLost, err := l.backend.IsLost(ctx, r.Tenant)
	if isLost {
		return Missing(r.Tenant)
	}
	return err
}

func changesLogin(r request, have claim) bool {
	return have.Stage != granted || have.Fenced || r.fence != "" || have.login() != r.login
}

// grant brings the login and the claim to what a request that mayTake has passed asks for.
func (l *Ledger) grant(ctx context.Context, r request, entry Entry, have claim) (err error) {
	want := r.claim(have, l.owners.Home())
	if have == want && !want.Fenced {
		return nil
	}
	if err := l.refuseCopy(ctx, r.Tenant, have); err != nil {
		return err
	}
	if changesLogin(r, have) {
		entry, err = l.prepare(ctx, r, entry, have)
		if err != nil {
			return err
		}
		if err := l.backend.Grant(ctx, Login{Tenant: r.Tenant, Fence: r.fence}); err != nil {
			return err
		}
	}
	for _, login := range []string{have.login(), have.FormerLogin} {
		if isKept := login == want.Login || login == want.FormerLogin; !isKept {
			if err := l.revoke(ctx, login); err != nil {
				return err
			}
		}
	}
	_, err = l.write(ctx, entry, want)
	return err
}

// refuseCopy keeps two control planes with the same keys from sharing data, which the deletion of either would erase.
func (l *Ledger) refuseCopy(ctx context.Context, tenant Tenant, have claim) error {
	if have.Owner == "" || have.Owner == tenant.Owner {
		return nil
	}
	gone, err := l.owners.Gone(ctx, map[types.UID]string{have.Owner: have.Name})
	if err == nil && len(gone) == 0 {
		return plane.Stall(v1alpha2.ReasonStorageTaken, "The control plane %s has the same keys, and serves this data. To clone a cluster, restore a backup of it.", have.Name)
	}
	return err
}

// prepare writes down what Grant is about to do. A schema is not reserved if someone who made no claim uses its names or its keys.
func (l *Ledger) prepare(ctx context.Context, r request, entry Entry, have claim) (Entry, error) {
	if entry.Version != 0 {
		if r.fence == "" || have.Fenced {
			return entry, nil
		}
		have.Fenced = true
		return l.write(ctx, entry, have)
	}
	if err := l.checkRoom(ctx); err != nil {
		return entry, err
	}
	inUse, err := l.backend.InUse(ctx, r.Tenant)
	if err == nil && !strings.HasPrefix(r.User, plane.GeneratedPrefix) {
		err = l.each(ctx, func(_ Entry, other claim) error {
			inUse = inUse || strings.EqualFold(other.User, r.User)
			return nil
		})
	}
	if err != nil {
		return entry, fmt.Errorf("checking that schema %s is free: %w", r.Schema, err)
	}
	if inUse {
		return entry, plane.Stall(v1alpha2.ReasonStorageTaken, "The user %s or the schema %s is taken, in this store or in one with the same CA.", r.User, r.Schema)
	}
	reservation := r.claim(have, l.owners.Home())
	reservation.Stage = reserved
	return l.write(ctx, entry, reservation)
}

// checkRoom stalls if the store has all the tenants that it may.
func (l *Ledger) checkRoom(ctx context.Context) error {
	most := l.maxTenants.Load()
	if most == 0 {
		return nil
	}
	var claims int32
	err := l.each(ctx, func(Entry, claim) error {
		claims++
		return nil
	})
	if claims >= most {
		return plane.Stall(v1alpha2.ReasonDataStoreFull, "The store has the %d tenants that its spec.maxTenants allows. Have its owner raise that, or use another store.", most)
	}
	return err
}
