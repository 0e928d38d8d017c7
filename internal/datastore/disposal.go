package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// This file has what becomes of a place that its control plane no longer uses: it is erased, left to its Cluster, or let go.

// Drop implements Claims.
func (l *Ledger) Drop(ctx context.Context, place Place) error {
	return l.eraseIf(ctx, place.Schema, func(have claim) bool {
		// A place that has held the tenant's data goes only if a transfer has fenced it off.
		isLive := have.Stage == granted && have.Purpose == ForData && !have.Fenced
		isOwn := have.Holder == holderOf(place.Tenant) && !have.isHeldElsewhere(place.Tenant, l.owners.Home())
		return isOwn && have.Purpose == place.Purpose && !isLive
	})
}

// DropImports implements Claims.
func (l *Ledger) DropImports(ctx context.Context, owner types.UID) error {
	_, err := l.eraseWhere(ctx, func(held claim) bool { return held.Owner == owner && held.Purpose == ForImport })
	return err
}

// Release implements Claims.
func (l *Ledger) Release(ctx context.Context, owner types.UID) (hasErased bool, err error) {
	return l.eraseWhere(ctx, func(held claim) bool { return held.Owner == owner && !held.IsInherited })
}

// eraseWhere says whether it has erased the data that a cluster served from.
func (l *Ledger) eraseWhere(ctx context.Context, isDue func(claim) bool) (hasErased bool, err error) {
	due, err := l.claimsWhere(ctx, isDue)
	if err != nil {
		return false, err
	}
	for schema, held := range due {
		if err := l.eraseIf(ctx, schema, isDue); err != nil {
			return false, err
		}
		hasErased = hasErased || held.Purpose == ForData
	}
	return hasErased, nil
}

// LetGo implements Claims. Data that is kept for a Cluster stays held, since that Cluster is still here.
func (l *Ledger) LetGo(ctx context.Context) error {
	isHeldHere := func(held claim) bool {
		return held.Home != "" && held.Home == l.owners.Home() && held.KeptFor == KeptFor{}
	}
	here, err := l.claimsWhere(ctx, isHeldHere)
	if err != nil {
		return err
	}
	names := map[types.UID]string{}
	for _, held := range here {
		names[held.Owner] = held.Name
	}
	gone, err := l.owners.Gone(ctx, names)
	if len(gone) == 0 {
		return err
	}
	return l.withEach(ctx, func(ctx context.Context, entry Entry, held claim) (err error) {
		if isHeldHere(held) && slices.Contains(gone, held.Owner) {
			held.Home = ""
			_, err = l.write(ctx, entry, held)
		}
		return err
	})
}

// Leave implements Claims.
func (l *Ledger) Leave(ctx context.Context, owner types.UID, cluster KeptFor) error {
	return l.withEach(ctx, func(ctx context.Context, entry Entry, held claim) (err error) {
		if held.Owner == owner && held.KeptFor != cluster {
			held.KeptFor = cluster
			_, err = l.write(ctx, entry, held)
		}
		return err
	})
}

// Left implements Claims.
func (l *Ledger) Left(ctx context.Context) (map[types.UID]KeptFor, error) {
	kept, err := l.claimsWhere(ctx, func(held claim) bool { return held.KeptFor.Cluster != "" })
	left := map[types.UID]KeptFor{}
	for _, held := range kept {
		left[held.Owner] = held.KeptFor
	}
	return left, err
}

// eraseIf reads the claim once it has its turn, so that it is judged as it then stands.
func (l *Ledger) eraseIf(ctx context.Context, schema string, isDue func(claim) bool) error {
	return l.inTurn(ctx, func() error {
		return l.with(ctx, schema, func(ctx context.Context, entry Entry, held claim) error {
			if entry.Version == 0 || !isDue(held) {
				return nil
			}
			held.Stage = erasing
			_, err := l.write(ctx, entry, held)
			if err != nil && !errors.Is(err, ErrFull) {
				return err
			}
			if err := l.revoke(ctx, held.FormerLogin); err != nil {
				return err
			}
			if err := l.backend.Erase(ctx, schema, held.User, held.login()); err != nil {
				return fmt.Errorf("erasing schema %s: %w", schema, err)
			}
			return nil
		})
	})
}
