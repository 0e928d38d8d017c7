package datastore

import "context"

// This file tells which control planes have a claim in a store.

// Summaries gives that of each claim, by its schema.
func (l *Ledger) Summaries(ctx context.Context) (map[string]Summary, error) {
	all := map[string]Summary{}
	return all, l.withEach(ctx, func(_ context.Context, entry Entry, held claim) error {
		all[entry.Schema] = held.summary()
		return nil
	})
}

// Tenants implements Claims.
func (l *Ledger) Tenants(ctx context.Context) (map[string]string, error) {
	claims, err := l.Summaries(ctx)
	tenants := make(map[string]string, len(claims))
	for schema, held := range claims {
		tenants[schema] = held.Name
	}
	return tenants, err
}

// HasTenant implements Claims. Every pass of a tenant may ask, so it lists the claims only if that one is not where it was.
func (l *Ledger) HasTenant(ctx context.Context, name string) (has bool, err error) {
	if known := l.schemas.Load(); known != nil && (*known)[name] != "" {
		err = l.with(ctx, (*known)[name], func(_ context.Context, _ Entry, held claim) error {
			has = held.Name == name
			return nil
		})
		if has || err != nil {
			return has, err
		}
	}
	tenants, err := l.Tenants(ctx)
	if err != nil {
		return false, err
	}
	schemas := make(map[string]string, len(tenants))
	for schema, tenant := range tenants {
		schemas[tenant] = schema
	}
	l.schemas.Store(&schemas)
	return schemas[name] != "", nil
}
