package datastore

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// reconcileExternal is the pass of a store that someone else runs.
func (r *Reconciler) reconcileExternal(ctx context.Context, store *hangarv1.DataStore) (pass outcome) {
	opened, err := r.secureExternal(ctx, store)
	pass.Serve = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, "The database answers, and keeps its tenants apart."))
	if err != nil {
		return pass
	}
	sweepErr := r.Stores.Sweep(ctx, opened)
	if opened.Etcd != nil {
		pass.Measure, _, err = r.measureEtcd(ctx, opened)
	} else {
		pass.Measure, err = r.maintainSQL(ctx, opened)
	}
	pass.Measure.Access = opened.Access
	pass.upkeepErr = errors.Join(sweepErr, err)
	return pass
}

func (r *Reconciler) secureExternal(ctx context.Context, store *hangarv1.DataStore) (catalog.Store, error) {
	opened, err := r.secure(ctx, store)
	if err != nil || metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation) {
		return opened, err
	}
	// Retained keys and Hangar's own kines go there.
	if err := managed.EnsureNamespace(ctx, r.Host); err != nil {
		return opened, err
	}
	return opened, r.markServed(ctx, store)
}

// maintainSQL counts the tenants, and gives their logins the limit on connections.
func (r *Reconciler) maintainSQL(ctx context.Context, store catalog.Store) (figures status.StoreFigures, err error) {
	tenants, err := store.Tenants(ctx)
	if err != nil {
		return figures, err
	}
	figures.Tenants = new(int32(len(tenants)))
	// The default limit is sized for today's pods, so it waits until the tenants have those.
	isChosen := store.Spec.SQL != nil && store.Spec.SQL.ConnectionLimit > 0
	if isChosen || r.Rollouts.IsIdle() {
		err = store.SQL.LimitLogins(ctx)
	}
	return figures, err
}
