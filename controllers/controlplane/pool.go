package controlplane

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/pool"
)

// turnedAway are the reasons for which a new control plane's store has given it no place, so that another may be picked.
var turnedAway = []v1alpha2.Reason{v1alpha2.ReasonDataStoreFull, v1alpha2.ReasonDataStoreNotFound, v1alpha2.ReasonNamespaceNotAllowed}

// chooseStore returns the spec with the store that its selector has led to. The verdict is unmet while there is none.
func (s *pass) chooseStore(ctx context.Context, spec *plane.Plane) (*plane.Plane, plane.Verdict) {
	if spec.Spec.DataStoreSelector == nil {
		return spec, plane.Verdict{}
	}
	chosen := s.record.Chosen
	if chosen == "" && s.record.Served { // the selector has replaced a name, which moves nothing
		chosen = s.kcp.Status.DataStoreName
	}
	if chosen == "" {
		return s.pickFirstStore(ctx, spec)
	}
	if s.isTurnedAway() {
		if other, err := s.pickStore(ctx, spec); err == nil {
			chosen = other
		}
	}
	if target := s.drainTarget(ctx, chosen); target != "" {
		return spec.WithDrainTarget(target), plane.Verdict{}
	}
	return spec.WithStore(chosen), plane.Verdict{}
}

// pickFirstStore waits for a store only if the control plane has no keys. Keys that were retained or restored say where the data is.
func (s *pass) pickFirstStore(ctx context.Context, spec *plane.Plane) (*plane.Plane, plane.Verdict) {
	name, noFit := s.pickStore(ctx, spec)
	if noFit == nil {
		return spec.WithStore(name), plane.Verdict{}
	}
	keys, err := kube.GetLive[corev1.Secret](ctx, s.Host, spec.Key(spec.KeysSecret()))
	if keys != nil || s.record.Served {
		return spec, plane.Verdict{}
	}
	return spec, plane.VerdictOf(cmp.Or(err, noFit))
}

func (s *pass) pickStore(ctx context.Context, spec *plane.Plane) (string, error) {
	return s.Builtin.Stores.Choose(ctx, spec.Self(), pool.Want{Namespace: spec.Namespace, Selector: spec.Spec.DataStoreSelector, IsHosted: spec.Hosting != nil})
}

func (s *pass) isTurnedAway() bool {
	claim := meta.FindStatusCondition(s.kcp.Status.Conditions, v1alpha2.DataStoreReadyCondition)
	return !s.record.HasData() && claim != nil && slices.Contains(turnedAway, v1alpha2.Reason(claim.Reason))
}

// drainTarget is the store that a drain of this one wants the data in now. It is empty while it is another tenant's turn.
func (s *pass) drainTarget(ctx context.Context, name string) string {
	store, _ := kube.GetCached[hangarv1.DataStore](ctx, s.Host, types.NamespacedName{Name: name}) // the cache does not fail
	if store == nil || store.Status.Drain == nil || store.Status.Drain.Moving != s.id.Self().String() {
		return ""
	}
	return store.Status.Drain.To
}
