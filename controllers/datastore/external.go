package datastore

import (
	"context"
	"errors"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// reconcileExternal is the pass of a store that someone else runs.
func (r *Reconciler) reconcileExternal(ctx context.Context, store *hangarv1.DataStore, held *tenure) (pass outcome) {
	opened, err := r.secure(ctx, store)
	if err == nil {
		err = r.markServed(ctx, store)
	}
	pass.Serve = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonServing, "The database answers, and keeps its tenants apart."))
	if err != nil {
		return pass
	}
	isRaised, markErr := r.followExternal(ctx, store, opened, held)
	if isBehind := held.mark.Floor != 0; isBehind {
		pass.Serve = plane.VerdictOf(markErr)
		return pass
	}
	if isRaised {
		pass.RaisedAt = r.Now()
	}
	letGoErr := opened.LetGo(ctx)
	if opened.Etcd != nil {
		pass.Measure, err = r.maintainEtcd(ctx, opened, false)
	} else {
		pass.Measure, err = r.maintainSQL(ctx, opened)
	}
	pass.Measure.Access = opened.Access
	pass.upkeepErr = errors.Join(markErr, letGoErr, err)
	return pass
}

// maintainSQL erases what no one is left to claim, counts the tenants, and gives their logins the limit on connections.
func (r *Reconciler) maintainSQL(ctx context.Context, store catalog.Store) (figures status.StoreFigures, err error) {
	sweepErr := r.Stores.Sweep(ctx, store)
	tenants, err := store.Tenants(ctx)
	if err != nil {
		return figures, errors.Join(sweepErr, err)
	}
	figures.Tenants = new(int32(len(tenants)))
	// The default limit is sized for today's pods, so it waits until the tenants have those.
	isChosen := store.Spec.SQL != nil && store.Spec.SQL.ConnectionLimit > 0
	if isChosen || r.Rollouts.IsIdle() {
		err = store.SQL.LimitLogins(ctx)
	}
	return figures, errors.Join(sweepErr, err)
}
