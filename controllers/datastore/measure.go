package datastore

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/status"
)

// countEvery spaces out the counting of keys, which is one request for each tenant.
const countEvery = 2 * time.Minute

// measureEtcd keeps an etcd's guard running, counts its tenants and their keys, and finds how full it is. With an error, the figures hold what it did find.
func (r *Reconciler) measureEtcd(ctx context.Context, store catalog.Store) (figures status.StoreFigures, space etcd.Space, err error) {
	if report := store.Etcd.Guard(ctx, etcd.GuardSettings{TenantQuota: store.TenantQuota(), Now: r.Now, Announce: r.WakeTenant}); report != nil {
		figures.OverQuota, figures.HasCounted = report.Limited, true
	}
	tenants, err := store.Tenants(ctx)
	if err != nil {
		return figures, space, err
	}
	figures.Tenants = new(int32(len(tenants)))
	space, err = store.Etcd.Space(ctx)
	if err != nil {
		return figures, space, err
	}
	figures.Usage = &status.StoreUsage{Size: space.Size, Quota: space.Quota, IsTight: space.IsTight(), Alarm: space.Alarm}
	metrics.StoreSize.WithLabelValues(store.Name).Set(float64(space.Size))
	metrics.StoreQuota.WithLabelValues(store.Name).Set(float64(space.Quota))
	return figures, space, r.countKeys(ctx, store, tenants)
}

// countKeys exports the number of each tenant's keys, now and then.
func (r *Reconciler) countKeys(ctx context.Context, store catalog.Store, tenants map[string]string) error {
	if last, ok := r.counted.Load(store.UID); ok && r.Now().Sub(last.(time.Time)) < countEvery {
		return nil
	}
	r.counted.Store(store.UID, r.Now())
	counts := map[string]int64{}
	for schema, name := range tenants {
		count, err := store.Etcd.Keys(ctx, schema)
		if err != nil {
			return err
		}
		counts[name] += count
	}
	metrics.TenantKeys.DeletePartialMatch(prometheus.Labels{"datastore": store.Name})
	for name, count := range counts {
		metrics.TenantKeys.WithLabelValues(store.Name, name).Set(float64(count))
	}
	return nil
}
