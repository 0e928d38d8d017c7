package datastore

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/datastore/sql"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// countEvery spaces out the counting of keys, which is one request for each tenant.
const countEvery = 2 * time.Minute

// runManaged returns the store that this one's tenants wait for, which is itself while its members are being replaced.
func (r *Reconciler) runManaged(ctx context.Context, store *hangarv1.DataStore, report *status.StoreReport) (awaited string) {
	members := managed.For(store)
	applied, awaited, err := r.applyInTurn(ctx, store)
	report.Applied, report.Expiry = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, "")), applied.Expiry
	ready, observed := members.Observe(ctx, r.Host)
	report.ReadyMembers = ready
	switch {
	case ready >= managed.Quorum:
		report.Serving = plane.VerdictOr(r.tendManaged(ctx, store, report), plane.Succeed(v1alpha2.ReasonServing, "etcd has a quorum, and keeps its tenants apart."))
		if hasStuckMember := observed.Reason != v1alpha2.ReasonPodsStarting; hasStuckMember {
			report.Healing = cmp.Or(report.Healing, observed)
		}
	case report.Applied.IsDone() || applied.IsOnTrial: // a trial is never why the members are down
		report.Serving = observed
	default:
		report.Serving = report.Applied
	}
	if applied.IsRolling || applied.IsOnTrial {
		return store.Name
	}
	return awaited
}

// applyInTurn gives a new default image to one store at a time, so that one which cannot serve costs one member in all.
// It names the store that goes first, if this one has to wait.
func (r *Reconciler) applyInTurn(ctx context.Context, store *hangarv1.DataStore) (applied managed.Applied, awaited string, err error) {
	members, spec := managed.For(store), *store.Spec.Managed
	running, err := members.Running(ctx, r.Host)
	if err != nil {
		return managed.Applied{}, "", err
	}
	hasNewDefault := spec.Image == "" && running.Image != "" && running.Image != r.Mirror.EtcdImage()
	// Members that are being replaced may be stuck, and the new image may be the correction.
	if hasNewDefault && !running.IsRolling {
		r.newImage.Lock()
		defer r.newImage.Unlock()
		if awaited, err = members.OtherRollingTo(ctx, r.Host, r.Mirror.EtcdImage()); err != nil {
			return managed.Applied{}, store.Name, err
		}
	}
	if awaited != "" {
		spec.Image = running.Image
	}
	applied, err = members.Apply(ctx, r.Host, spec, r.Mirror, r.Now())
	return applied, awaited, err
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
	sweepErr := r.Stores.Sweep(ctx, opened)
	space, err := r.measureEtcd(ctx, opened, admin, report)
	isMeasured := report.Usage != nil
	if isMeasured {
		err = errors.Join(err, admin.Compact(ctx, space, r.Now()))
	}
	if isMeasured && report.ReadyMembers == managed.Members && report.Healing.State == plane.Unknown {
		err = errors.Join(err, admin.Reclaim(ctx, space))
	}
	err = errors.Join(sweepErr, err)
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
	err = r.Stores.Sweep(ctx, opened)
	switch admin := opened.Store.(type) {
	case *etcd.Store:
		_, measureErr := r.measureEtcd(ctx, opened, admin, report)
		err = errors.Join(err, measureErr)
	case *sql.Store:
		_, countErr := countTenants(ctx, opened, report)
		err = errors.Join(err, countErr)
		// The default limit is sized for today's pods, so it waits until the tenants have those.
		if isChosen := store.Spec.SQL != nil && store.Spec.SQL.ConnectionLimit > 0; isChosen || r.Rollouts.IsIdle() {
			err = errors.Join(err, admin.LimitLogins(ctx))
		}
	}
	if err != nil {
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
		return kube.WriteError(err, store)
	}
	r.written.Note(marked)
	return nil
}

// countTenants returns the name of each tenant, by its schema.
func countTenants(ctx context.Context, store catalog.Store, report *status.StoreReport) (map[string]string, error) {
	tenants, err := store.Tenants(ctx)
	if err == nil {
		report.Tenants = new(int32(len(tenants)))
	}
	return tenants, err
}

// measureEtcd counts an etcd's tenants and their keys, and returns how full it is.
func (r *Reconciler) measureEtcd(ctx context.Context, store catalog.Store, admin *etcd.Store, report *status.StoreReport) (etcd.Space, error) {
	tenants, err := countTenants(ctx, store, report)
	if err != nil {
		return etcd.Space{}, err
	}
	space, err := admin.Space(ctx)
	if err != nil {
		return space, err
	}
	report.Usage = &status.StoreUsage{Size: space.Size, Quota: space.Quota, IsTight: space.IsTight(), Alarm: space.Alarm}
	metrics.StoreSize.WithLabelValues(store.Name).Set(float64(space.Size))
	metrics.StoreQuota.WithLabelValues(store.Name).Set(float64(space.Quota))
	return space, r.countKeys(ctx, store, admin, tenants)
}

func (r *Reconciler) countKeys(ctx context.Context, store catalog.Store, admin *etcd.Store, tenants map[string]string) error {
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
