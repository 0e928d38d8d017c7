package datastore

import (
	"context"

	"github.com/hangar-capi/hangar/internal/quota"
)

// KeyOverhead is what a store needs for each key beside its name and its value: the tenant's prefix, the revision, and a page's header.
const KeyOverhead = 128

// SizeOf is the room that one key takes. It is given without the tenant's prefix.
func SizeOf(key string, value []byte) int64 { return int64(len(key) + len(value) + KeyOverhead) }

// StoredStanding is the one in the tenant's claim. Only an SQL store keeps it there.
func (l *Ledger) StoredStanding(ctx context.Context, tenant Tenant) (standing quota.Standing, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, held claim) error {
		standing = held.Standing
		return nil
	})
	return standing, err
}

// SaveStanding replaces it.
func (l *Ledger) SaveStanding(ctx context.Context, tenant Tenant, standing quota.Standing) error {
	return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, held claim) error {
		if held.Holder != holderOf(tenant) {
			return Missing(tenant)
		}
		held.Standing = standing
		_, err := l.write(ctx, entry, held)
		return err
	})
}
