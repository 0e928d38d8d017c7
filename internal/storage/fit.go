package storage

import (
	"cmp"
	"context"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
)

// Data that overfills an etcd stops the writes of all its tenants. So a transfer begins only if its data fits,
// in the store and in the tenant's quota there.

// A bulk is how much room some data takes. The zero value fits anywhere.
type bulk struct {
	bytes int64
	// largestKey has the largest value, of largestSize.
	largestKey  string
	largestSize int
}

func (b *bulk) add(record datastore.Record) {
	b.bytes += datastore.SizeOf(record.Key, record.Value)
	if len(record.Value) > b.largestSize {
		b.largestKey, b.largestSize = record.Key, len(record.Value)
	}
}

// needs allows for pages that are not full.
func (b bulk) needs() int64 { return b.bytes + b.bytes/4 }

// checkFit stalls if the target has no room for the data, or is an etcd that takes no value as large as one of it.
// The data that a restore replaces counts as in use, since deleted values stay until they are compacted.
func (s step) checkFit(ctx context.Context, target catalog.Store, data bulk) error {
	return s.checkFitFor(ctx, s.tenant(), target, data)
}

func (r *Reconciler) checkFitFor(ctx context.Context, tenant datastore.Tenant, target catalog.Store, data bulk) error {
	shared := quota.Store{TenantQuota: target.TenantQuota()}
	if target.Etcd == nil {
		return CheckQuota(target.Name, shared.QuotaFor(0), data.bytes)
	}
	space, err := target.Etcd.Space(ctx)
	if err != nil {
		return err
	}
	if room := space.Room(); space.Quota > 0 && data.needs() > room {
		return plane.Stall(v1alpha2.ReasonDoesNotFit, "The data needs about %s, which DataStore %s has no room for. Raise its size or its quota, or name another store.", quota.Mebibytes(data.needs()), target.Name)
	}
	own, ownErr := target.Standing(ctx, tenant, shared.TenantQuota, r.Now())
	tenants, err := target.Tenants(ctx)
	if err := cmp.Or(ownErr, err); err != nil {
		return err
	}
	shared.Capacity, shared.InUse, shared.Tenants = space.Capacity(shared.TenantQuota), space.InUse, len(tenants)
	if err := CheckQuota(target.Name, shared.QuotaFor(own.Used), data.bytes); err != nil {
		return err
	}
	takes, err := target.Etcd.Accepts(ctx, data.largestSize)
	if err == nil && !takes {
		return plane.Stall(v1alpha2.ReasonDoesNotFit, "The object %.300s has %d bytes, which is more than DataStore %s takes for one. Only an SQL store, or an etcd with a larger --max-request-bytes, can hold it.",
			data.largestKey, data.largestSize, target.Name)
	}
	return err
}

// CheckQuota lets in data that is a little over the quota, so that a cluster can have its own backup back, and then delete.
func CheckQuota(store string, allowed quota.Quota, bytes int64) error {
	if allowed.Bytes == 0 || bytes <= allowed.Ceiling() {
		return nil
	}
	return plane.Stall(v1alpha2.ReasonDoesNotFit, "The data has about %s, which is well over the quota that the cluster would have in DataStore %s. "+
		"Have its owner give it more room or a higher spec.tenantQuota, or name another store.", quota.Mebibytes(bytes), store)
}

// recheckFit is for just before the erase: the target's other tenants may have taken the room since the plan.
func (s step) recheckFit(ctx context.Context, data bulk) error {
	target, _, err := s.target(ctx)
	if err == nil {
		err = s.checkFit(ctx, target, data)
	}
	if err != nil && plane.VerdictOf(err).Reason != v1alpha2.ReasonDoesNotFit {
		return plane.AsRetry(err)
	}
	return err
}

// bulkOfSource is the size that the store in use has last counted. Of an SQL store, it also has a value that an etcd may refuse.
// A migration that overfills its target all the same is given up, and its copy erased.
func (s step) bulkOfSource(ctx context.Context, target catalog.Store) (found bulk, err error) {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil {
		return found, err
	}
	standing, err := source.Standing(ctx, s.tenant(), source.TenantQuota(), s.Now())
	found.bytes = standing.Live
	if err != nil || source.SQL == nil || target.Etcd == nil {
		return found, err
	}
	found.largestKey, found.largestSize, err = source.SQL.LargestValue(ctx, s.tenant(), etcd.AlwaysAccepted)
	return found, err
}
