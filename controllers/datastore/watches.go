package datastore

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=datastores,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=pods,verbs=create;delete
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=datastores/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=create
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=create
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=apps,resources=statefulsets,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=scheduling.k8s.io,resources=priorityclasses,verbs=list;watch;create
// +kubebuilder:rbac:groups=storage.k8s.io,resources=storageclasses,verbs=list;watch

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	owned := handler.EnqueueRequestsFromMapFunc(byOwnerLabel)
	// A fleet that is deleted at once is counted in a few passes, and not in one for each.
	deletions := handler.Funcs{DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		for _, store := range r.everyStore(ctx, nil) {
			queue.AddAfter(store, time.Second)
		}
	}}
	if err := mgr.Add(manager.RunnableFunc(r.releaseOnStop)); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named("datastore").WithOptions(options).
		For(&hangarv1.DataStore{}, builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}, predicate.AnnotationChangedPredicate{}))).
		Watches(&storagev1.StorageClass{}, handler.EnqueueRequestsFromMapFunc(r.everyStore)).
		Watches(&clusterv1.Cluster{}, deletions).
		Watches(&v1alpha2.KamajiControlPlane{}, deletions).
		Watches(&appsv1.StatefulSet{}, owned).
		Watches(&appsv1.Deployment{}, owned, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Pod{}, owned).
		Watches(&corev1.Secret{}, owned).
		Watches(&corev1.Service{}, owned).
		Watches(&corev1.PersistentVolumeClaim{}, owned).
		Watches(&policyv1.PodDisruptionBudget{}, owned, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&networkingv1.NetworkPolicy{}, owned).
		WatchesRawSource(r.Stores.SecretWatcher).
		Complete(r)
}

func byOwnerLabel(_ context.Context, object client.Object) []reconcile.Request {
	if object.GetNamespace() != hangarv1.StorageNamespace {
		return nil
	}
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: object.GetLabels()[plane.OwnerLabel]}}}
}

func (r *Reconciler) everyStore(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var stores hangarv1.DataStoreList
	if err := r.Host.Client.List(ctx, &stores); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list DataStores")
	}
	for _, store := range stores.Items {
		requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Name: store.Name}})
	}
	return requests
}
