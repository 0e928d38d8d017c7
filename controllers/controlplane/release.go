package controlplane

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// release lets a deleted control plane go, or says why not yet. Its objects follow by their owner references.
func (r *Reconciler) release(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) (why plane.Verdict, isGone bool) {
	id, _ := plane.Identify(kcp, cluster) // a damaged record does not stop a deletion
	engines := []engine.Engine{r.Engines.Builtin, r.Engines.Kamaji}
	holder := slices.IndexFunc(engines, func(e engine.Engine) bool { return controllerutil.ContainsFinalizer(kcp, e.Finalizer(id)) })
	if holder < 0 {
		return why, true
	}
	finalizer := engines[holder].Finalizer(id)
	err := r.settleData(ctx, engines[holder], kcp, id)
	if err == nil {
		err = client.IgnoreNotFound(r.edit(ctx, kcp, func(kcp *v1alpha2.KamajiControlPlane) { controllerutil.RemoveFinalizer(kcp, finalizer) }))
	}
	if why = plane.VerdictOf(err); err != nil && why.Reason != v1alpha2.ReasonDataStoreBusy {
		why.Message = "The deletion cannot reach the data. " + why.Message + " To give up and leave the data there, remove the finalizer " + finalizer + "."
	}
	return why, err == nil
}

// settleData tells the deletion of a cluster from a move, and from a slip that took only the control plane.
func (r *Reconciler) settleData(ctx context.Context, e engine.Engine, kcp *v1alpha2.KamajiControlPlane, id plane.Identity) error {
	if _, moving := kcp.Annotations[clusterctlv1.DeleteForMoveAnnotation]; moving {
		return nil
	}
	id.Cluster = cmp.Or(id.Cluster, plane.ClusterName(kcp))
	livesOn, err := r.clusterLivesOn(ctx, id)
	switch keeper, canKeep := e.(engine.Keeper); {
	case err != nil:
		return err
	case livesOn && canKeep:
		return keeper.Leave(ctx, id)
	default:
		return e.Release(ctx, id)
	}
}

// clusterLivesOn does not ask the cache, since the data depends on the answer.
func (r *Reconciler) clusterLivesOn(ctx context.Context, id plane.Identity) (bool, error) {
	if id.Cluster == "" {
		return false, nil
	}
	cluster, err := kube.GetLive[clusterv1.Cluster](ctx, r.Host, id.Key(id.Cluster))
	if err != nil || cluster == nil || !cluster.DeletionTimestamp.IsZero() {
		return false, err
	}
	namespace, err := kube.GetLive[corev1.Namespace](ctx, r.Host, types.NamespacedName{Name: id.Namespace})
	return namespace != nil && namespace.DeletionTimestamp.IsZero(), err
}
