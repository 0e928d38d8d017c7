package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Data that overfills an etcd stops the writes of all its tenants. So a restore begins only if its data fits.
// A migration's size is not known beforehand, so only its largest value is checked.

// A bulk is how much room some data takes. The zero value fits anywhere.
type bulk struct {
	bytes int64
	// largestKey has the largest value, of largestSize.
	largestKey  string
	largestSize int
}

func (b *bulk) add(record datastore.Record) {
	const overheadPerKey = 128 // the tenant's prefix, the revision, and the page's header
	b.bytes += int64(len(record.Key) + len(record.Value) + overheadPerKey)
	if len(record.Value) > b.largestSize {
		b.largestKey, b.largestSize = record.Key, len(record.Value)
	}
}

// needs allows for pages that are not full.
func (b bulk) needs() int64 { return b.bytes + b.bytes/4 }

// checkFit stalls if the target is an etcd that has no room for the data, or takes no value as large as one of it.
// The data that a restore replaces counts as in use, since deleted values stay until they are compacted.
func checkFit(ctx context.Context, target catalog.Store, data bulk) error {
	if target.Etcd == nil {
		return nil
	}
	space, err := target.Etcd.Space(ctx)
	if err != nil {
		return err
	}
	if room := space.Room(); space.Quota > 0 && data.needs() > room {
		return plane.Stall(v1alpha2.ReasonDoesNotFit, "The data needs about %s, which DataStore %s has no room for. Raise its size or its quota, or name another store.", mebibytes(data.needs()), target.Name)
	}
	takes, err := target.Etcd.Accepts(ctx, data.largestSize)
	if err == nil && !takes {
		return plane.Stall(v1alpha2.ReasonDoesNotFit, "The object %.300s has %d bytes, which is more than DataStore %s takes for one. Only an SQL store, or an etcd with a larger --max-request-bytes, can hold it.",
			data.largestKey, data.largestSize, target.Name)
	}
	return err
}

// recheckFit is for just before the erase: the target's other tenants may have taken the room since the plan.
func (s step) recheckFit(ctx context.Context, data bulk) error {
	target, _, err := s.target(ctx)
	if err == nil {
		err = checkFit(ctx, target, data)
	}
	if err != nil && plane.VerdictOf(err).Reason != v1alpha2.ReasonDoesNotFit {
		return asRetry(err)
	}
	return err
}

func mebibytes(bytes int64) *resource.Quantity {
	const mebibyte = 1 << 20
	return resource.NewQuantity((bytes+mebibyte-1)/mebibyte*mebibyte, resource.BinarySI)
}

// largestValueOfSource finds a value in an SQL store that an etcd may refuse. A migration that overfills its target is given up, and its copy erased.
func (s step) largestValueOfSource(ctx context.Context, target catalog.Store) (found bulk, err error) {
	source, err := s.Stores.Ready(ctx, s.placement().Store)
	if err != nil || source.SQL == nil || target.Etcd == nil {
		return found, err
	}
	found.largestKey, found.largestSize, err = source.SQL.LargestValue(ctx, s.tenant(), etcd.AlwaysAccepted)
	return found, err
}
