package datastore

import (
	"context"

	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pool"
	"github.com/hangar-capi/hangar/internal/status"
)

// drain advances the drain of a store that serves, if one is asked for.
func (r *Reconciler) drain(ctx context.Context, store *hangarv1.DataStore) (none status.StoreDrain, err error) {
	value, isAsked := store.Annotations[hangarv1.DrainAnnotation]
	if !isAsked {
		return none, nil
	}
	source, err := r.Stores.Open(ctx, store)
	if err != nil {
		return none, err
	}
	names, err := source.Tenants(ctx)
	if err != nil {
		return none, err
	}
	drain := pool.Drain{
		Store: store.Name, Value: value, Was: ptr.Deref(store.Status.Drain, hangarv1.DrainStatus{}), Tenants: map[string]*v1alpha2.KamajiControlPlane{},
	}
	for _, name := range names {
		drain.Tenants[name], err = r.controlPlane(ctx, name)
		if err != nil {
			return none, err
		}
	}
	drain.Mover, err = r.controlPlane(ctx, drain.Was.Moving)
	if err != nil {
		return none, err
	}
	if len(names) > 0 {
		drain.Candidates, err = r.targetsFor(ctx, source)
		if err != nil {
			return none, err
		}
	}
	next, verdict := drain.Advance()
	return status.StoreDrain{Verdict: verdict, Status: &next}, nil
}

// controlPlane returns the one of that namespace/name, or nil. One that the cache lacks may be another manager's.
func (r *Reconciler) controlPlane(ctx context.Context, name string) (*v1alpha2.KamajiControlPlane, error) {
	key, err := cache.ParseObjectName(name)
	if err != nil || key.Namespace == "" {
		return nil, err
	}
	if kcp, _ := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, key.AsNamespacedName()); kcp != nil { // a manager for one namespace cannot ask it about others
		return kcp, nil
	}
	return kube.GetLive[v1alpha2.KamajiControlPlane](ctx, r.Host, key.AsNamespacedName())
}

// targetsFor lists the stores, and marks the etcds whose revision is too far behind the source's. No migration into one of those could begin.
func (r *Reconciler) targetsFor(ctx context.Context, source catalog.Store) ([]pool.Candidate, error) {
	candidates, err := r.Stores.Candidates(ctx)
	if err != nil || source.Etcd == nil { // an SQL tenant has a revision of its own, which its migration checks
		return candidates, err
	}
	revision, err := source.Revision(ctx, datastore.Tenant{})
	if err != nil {
		return nil, err
	}
	for i, candidate := range candidates {
		target, err := r.Stores.Ready(ctx, candidate.Store.Name)
		var ceiling int64
		if err == nil {
			ceiling, err = target.Ceiling(ctx)
		}
		switch {
		case err != nil:
			candidates[i].Obstacle = "does not answer"
		case ceiling < revision && target.Spec.Managed != nil:
			candidates[i].Obstacle = "is too far behind in its revision: give it a new value for the annotation " + hangarv1.RaiseRevisionAnnotation + ", which restarts its tenants"
		case ceiling < revision:
			candidates[i].Obstacle = "is too far behind in its revision: have its owner raise that"
		}
	}
	return candidates, nil
}
