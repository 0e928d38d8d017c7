package datastore

import (
	"cmp"
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// countEvery spaces out the counting of keys, which is one request for each tenant.
const countEvery = 2 * time.Minute

// tend secures a store that has a quorum, and then looks after it. Only the first decides whether it serves.
func (r *Reconciler) tend(ctx context.Context, store *hangarv1.DataStore, report *status.StoreReport) error {
	members := managed.For(store)
	admin, err := r.Stores.Etcd(ctx, store)
	if err != nil {
		return err
	}
	if err := admin.Secure(ctx); err != nil {
		return err
	}
	if err := cmp.Or(members.MarkFormed(ctx, r.Host), r.markServed(ctx, store)); err != nil {
		return err
	}

	report.Healing = plane.Judge(members.Heal(ctx, r.Host, admin), plane.Verdict{})
	err = errors.Join(r.Stores.Sweep(ctx, catalog.Store{Store: admin, UID: store.UID}), r.measure(ctx, store, admin, report))
	if report.ReadyMembers == managed.Members && report.Healing.State == plane.Unknown {
		err = errors.Join(err, admin.Reclaim(ctx, managed.Quota(*store.Spec.Managed)))
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot finish looking after the store")
	}
	return nil
}

func (r *Reconciler) markServed(ctx context.Context, store *hangarv1.DataStore) error {
	if metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation) {
		return nil
	}
	marked := store.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, hangarv1.ServedAnnotation, "true")
	if err := r.Host.Client.Patch(ctx, marked, client.MergeFrom(store)); err != nil {
		return kube.Explain(err, store)
	}
	r.written.Note(marked)
	return nil
}

func (r *Reconciler) measure(ctx context.Context, store *hangarv1.DataStore, admin *etcd.Store, report *status.StoreReport) error {
	space, err := admin.Space(ctx, managed.Quota(*store.Spec.Managed))
	tenants, tenantsErr := admin.Tenants(ctx)
	if err = errors.Join(err, tenantsErr); err != nil {
		return err
	}
	report.Usage = &status.StoreUsage{Size: space.Size, Quota: space.Quota, IsTight: space.IsTight(), Alarm: space.Alarm, Tenants: int32(len(tenants))}
	metrics.StoreSize.WithLabelValues(store.Name).Set(float64(space.Size))
	metrics.StoreQuota.WithLabelValues(store.Name).Set(float64(space.Quota))

	if last, ok := r.counted.Load(store.UID); ok && r.Now().Sub(last.(time.Time)) < countEvery {
		return nil
	}
	r.counted.Store(store.UID, r.Now())
	counts := map[string]int64{}
	for schema, name := range tenants {
		count, err := admin.Keys(ctx, schema)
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
