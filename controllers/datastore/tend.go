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

func (r *Reconciler) runManaged(ctx context.Context, store *hangarv1.DataStore, report *status.StoreReport) {
	members := managed.For(store)
	expiry, err := members.Apply(ctx, r.Host, *store.Spec.Managed, r.Mirror, r.Now())
	report.Applied, report.Expiry = plane.Judge(err, plane.Succeed(plane.ReasonServing, "")), expiry
	if report.ReadyMembers, report.Serving = members.Observe(ctx, r.Host); report.ReadyMembers >= managed.Quorum {
		report.Serving = plane.Judge(r.tendManaged(ctx, store, report), plane.Succeed(plane.ReasonServing, "etcd has a quorum, and keeps its tenants apart."))
	} else if !report.Applied.IsDone() {
		report.Serving = report.Applied
	}
}

// tendManaged secures a store that has a quorum, and then looks after it. Only the first decides whether it serves.
func (r *Reconciler) tendManaged(ctx context.Context, store *hangarv1.DataStore, report *status.StoreReport) error {
	members := managed.For(store)
	opened, err := r.secure(ctx, store)
	if err != nil {
		return err
	}
	if err := cmp.Or(members.MarkFormed(ctx, r.Host), r.markServed(ctx, store)); err != nil {
		return err
	}
	admin, _ := opened.Store.(*etcd.Store)
	report.Healing = plane.VerdictOf(members.Heal(ctx, r.Host, admin))
	quota := managed.Quota(*store.Spec.Managed)
	err = errors.Join(r.Stores.Sweep(ctx, opened), r.measure(ctx, opened, quota, report))
	if report.ReadyMembers == managed.Members && report.Healing.State == plane.Unknown {
		err = errors.Join(err, admin.Reclaim(ctx, quota))
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot finish looking after the store")
	}
	return nil
}

// tendExternal checks a store that someone else runs.
func (r *Reconciler) tendExternal(ctx context.Context, store *hangarv1.DataStore, report *status.StoreReport) error {
	opened, err := r.secure(ctx, store)
	if err == nil && !metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation) {
		// Retained keys and Hangar's own kines go there.
		if err = managed.EnsureNamespace(ctx, r.Host); err == nil {
			err = r.markServed(ctx, store)
		}
	}
	if err != nil {
		return err
	}
	report.Access = opened.Access
	if err := errors.Join(r.Stores.Sweep(ctx, opened), r.measure(ctx, opened, 0, report)); err != nil {
		log.FromContext(ctx).Error(err, "Cannot finish looking after the store")
	}
	return nil
}

func (r *Reconciler) secure(ctx context.Context, store *hangarv1.DataStore) (catalog.Store, error) {
	opened, err := r.Stores.Open(ctx, store)
	if err != nil {
		return opened, err
	}
	return opened, opened.Secure(ctx)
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

// measure counts the tenants, and for etcd their keys and its size too.
func (r *Reconciler) measure(ctx context.Context, store catalog.Store, quota int64, report *status.StoreReport) error {
	tenants, err := store.Tenants(ctx)
	if err != nil {
		return err
	}
	report.Tenants = new(int32(len(tenants)))
	admin, isEtcd := store.Store.(*etcd.Store)
	if !isEtcd {
		return nil
	}
	space, err := admin.Space(ctx, quota)
	if err != nil {
		return err
	}
	report.Usage = &status.StoreUsage{Size: space.Size, Quota: space.Quota, IsTight: space.IsTight(), Alarm: space.Alarm}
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
