// Package gate holds and releases each Cluster's Machines. It never calls a tenant, so that no slow one can make it miss a timeout.
package gate

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=list;watch;patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinehealthchecks,verbs=list;watch

// Reconciler reconciles Clusters, which outlive their control planes, so that the Machines of a deleted one are dealt with too.
type Reconciler struct {
	Host kube.Host
	Now  func() time.Time
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cluster, err := kube.GetCached[clusterv1.Cluster](ctx, r.Host, request.NamespacedName)
	if cluster == nil || cluster.Spec.ControlPlaneRef.Kind != v1alpha2.Kind {
		return reconcile.Result{}, err
	}
	now := r.Now()
	g, ours, err := r.gateOf(ctx, cluster, now)
	if !ours {
		return reconcile.Result{}, err
	}
	next, err := gate.SyncMachines(ctx, r.Host, request.NamespacedName, g, now)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	if err != nil || next.IsZero() {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: next.Sub(now)}, nil
}

// gateOf returns the Cluster's gate, unless it is paused or another manager's.
func (r *Reconciler) gateOf(ctx context.Context, cluster *clusterv1.Cluster, now time.Time) (g gate.Gate, ours bool, err error) {
	key := types.NamespacedName{Namespace: cluster.Namespace, Name: cluster.Spec.ControlPlaneRef.Name}
	kcp, err := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, key)
	// Health checks go on while only the control plane is paused.
	if err != nil || annotations.IsPaused(cluster, cluster) {
		return g, false, err
	}
	if kcp != nil {
		// With a damaged record the gate counts as closed. The control plane's own conditions report the damage.
		record, _ := plane.ReadRecord(kcp.Annotations)
		g = gate.Of(kcp, record, now)
		g.IsDown, g.IsCutOff = gate.IsDown(cluster, kcp, record), gate.IsCutOff(cluster)
		return g, true, nil
	}
	// It has gone, or the cache holds only this manager's share. That is worth a request only if a Machine is held, or may have to be.
	machines, err := gate.MachinesOf(ctx, r.Host, client.ObjectKeyFromObject(cluster))
	mayBeDown := len(machines) > 0 && gate.IsCutOff(cluster)
	if !mayBeDown && !slices.ContainsFunc(machines, gate.IsHeld) {
		return g, false, err
	}
	kcp, err = kube.GetLive[v1alpha2.KamajiControlPlane](ctx, r.Host, key)
	return gate.Gate{IsDown: gate.IsDown(cluster, nil, plane.Record{})}, kcp == nil && err == nil, err
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr manager.Manager, options controller.Options) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.Machine{}, gate.ClusterIndex, func(machine client.Object) []string {
		return []string{clusterName(machine)}
	}); err != nil {
		return err
	}
	byCluster := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: clusterName(object)}}}
	})
	changed := builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, outageChanged))
	return builder.ControllerManagedBy(mgr).Named("gate").WithOptions(options).
		For(&clusterv1.Cluster{}, changed).
		Watches(&v1alpha2.KamajiControlPlane{}, byCluster, changed).
		Watches(&clusterv1.MachineHealthCheck{}, byCluster, changed).
		Watches(&clusterv1.Machine{}, byCluster).
		Complete(r)
}

// outageChanged passes the changes of a status that begin or end an outage.
var outageChanged = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	return outageSign(update.ObjectOld) != outageSign(update.ObjectNew)
}}

func outageSign(object client.Object) bool {
	switch object := object.(type) {
	case *clusterv1.Cluster:
		return gate.IsCutOff(object)
	case *v1alpha2.KamajiControlPlane:
		return meta.IsStatusConditionTrue(object.Status.Conditions, clusterv1.AvailableCondition) && !gate.FailsSoundWorkers(object)
	default:
		return false
	}
}

func clusterName(object client.Object) string {
	switch object := object.(type) {
	case *clusterv1.Machine:
		return object.Spec.ClusterName
	case *clusterv1.MachineHealthCheck:
		return object.Spec.ClusterName
	default:
		return plane.ClusterName(object)
	}
}

// Slim keeps of a cached Machine only what Hangar reads.
func Slim(object any) (any, error) {
	if machine, ok := object.(*clusterv1.Machine); ok {
		for i := range machine.Status.Conditions {
			machine.Status.Conditions[i].Message = ""
		}
		machine.ManagedFields = nil
		machine.Spec = clusterv1.MachineSpec{ClusterName: machine.Spec.ClusterName, Version: machine.Spec.Version}
		machine.Status = clusterv1.MachineStatus{NodeRef: machine.Status.NodeRef, Addresses: machine.Status.Addresses, Conditions: machine.Status.Conditions}
	}
	return object, nil
}
