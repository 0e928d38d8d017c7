package controlplane

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// release lets a deleted control plane go. Its objects follow by their owner references.
func (r *Reconciler) release(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) (reconcile.Result, error) {
	if !controllerutil.ContainsFinalizer(kcp, v1alpha2.Finalizer) {
		return reconcile.Result{}, nil
	}
	id, _ := plane.Identify(kcp, cluster) // deletion reads nothing from the record, so a damaged one does not stop it
	erase, err := r.isEndOfCluster(ctx, kcp)
	if erase {
		err = r.Engine.Release(ctx, id)
	}
	if err == nil {
		err = client.IgnoreNotFound(r.edit(ctx, kcp, func(kcp *v1alpha2.KamajiControlPlane) { controllerutil.RemoveFinalizer(kcp, v1alpha2.Finalizer) }))
	}
	if err == nil {
		return reconcile.Result{}, nil
	}

	why := plane.Judge(err, plane.Verdict{})
	why.Message = "The data cannot be erased yet. " + why.Message + " To give up and leave it in the store, remove the finalizer " + v1alpha2.Finalizer + "."
	if err := r.report(ctx, kcp, status.Deleting(kcp, why)); err != nil {
		return reconcile.Result{}, err
	}
	return r.next(client.ObjectKeyFromObject(kcp), status.Report{Upkeep: why}), nil
}

// isEndOfCluster tells the deletion of a cluster from a move, and from a slip that took only the control plane.
// The data depends on the answer, so it does not come from the cache.
func (r *Reconciler) isEndOfCluster(ctx context.Context, kcp *v1alpha2.KamajiControlPlane) (bool, error) {
	if _, moving := kcp.Annotations[clusterctlv1.DeleteForMoveAnnotation]; moving {
		return false, nil
	}
	// The label outlasts the owner reference, which a restore drops.
	name := ownerName(kcp)
	if name == "" {
		name = kcp.Labels[clusterv1.ClusterNameLabel]
	}
	if name == "" {
		return true, nil
	}
	cluster, err := kube.Fresh[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: kcp.Namespace, Name: name})
	if err != nil || cluster == nil || !cluster.DeletionTimestamp.IsZero() {
		return err == nil, err
	}
	namespace, err := kube.Fresh[corev1.Namespace](ctx, r.Host, types.NamespacedName{Name: kcp.Namespace})
	return namespace != nil && !namespace.DeletionTimestamp.IsZero(), err
}
