package controlplane

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
)

// This file says which changes of a DataStore start a pass, and of which control planes.

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func (r *Reconciler) byDataStore(ctx context.Context, store client.Object) []reconcile.Request {
	return r.byIndex(ctx, catalog.StoreIndex, store.GetName())
}

// storeChanged says whether all of a store's tenants need a pass. It leaves out its size and its count of tenants, or each new tenant would wake all the others.
func storeChanged(before, after client.Object) bool {
	was, _ := before.(*hangarv1.DataStore)
	is, _ := after.(*hangarv1.DataStore)
	isRaised := !was.Status.RevisionRaisedAt.Equal(is.Status.RevisionRaisedAt)
	return !equality.Semantic.DeepEqual(conditionsForTenants(was), conditionsForTenants(is)) || was.Status.Access != is.Status.Access || isRaised
}

func conditionsForTenants(store *hangarv1.DataStore) []metav1.Condition {
	ownersBusiness := []string{hangarv1.SnapshottedCondition, hangarv1.MembersApartCondition, hangarv1.DrainedCondition}
	return slices.DeleteFunc(slices.Clone(store.Status.Conditions), func(condition metav1.Condition) bool {
		return slices.Contains(ownersBusiness, condition.Type)
	})
}

// wakeNamedTenants wakes those that a store's status has begun or ceased to name.
func (r *Reconciler) wakeNamedTenants(_ context.Context, update event.UpdateEvent, _ requestQueue) {
	was, _ := update.ObjectOld.(*hangarv1.DataStore)
	is, _ := update.ObjectNew.(*hangarv1.DataStore)
	names := sets.New(was.Status.OverQuota...).SymmetricDifference(sets.New(is.Status.OverQuota...))
	before, after := ptr.Deref(was.Status.Drain, hangarv1.DrainStatus{}), ptr.Deref(is.Status.Drain, hangarv1.DrainStatus{})
	if before.Moving != after.Moving || before.To != after.To {
		names.Insert(before.Moving, after.Moving)
	}
	for name := range names {
		r.Wake(name)
	}
}

func (r *Reconciler) startWaking(_ context.Context, queue requestQueue) error {
	r.queue.Store(&queue)
	return nil
}

// Wake asks for a pass of the control plane of that namespace/name, if it is this manager's.
func (r *Reconciler) Wake(name string) {
	queue := r.queue.Load()
	key, err := cache.ParseObjectName(name)
	if queue == nil || err != nil {
		return
	}
	kcp, _ := kube.GetCached[v1alpha2.KamajiControlPlane](context.Background(), r.Host, key.AsNamespacedName()) // a manager for one namespace cannot ask it about others
	if kcp != nil {
		(*queue).Add(reconcile.Request{NamespacedName: key.AsNamespacedName()})
	}
}
