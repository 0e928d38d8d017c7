package controlplane

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
)

// reconcileDelete deals with a deleted control plane's data, and lets it go. Its objects follow by their owner references.
// It returns what is in the way, and the zero verdict once nothing is.
func (r *Reconciler) reconcileDelete(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) plane.Verdict {
	var engine v1alpha2.Engine
	var finalizer string
	switch {
	case controllerutil.ContainsFinalizer(kcp, v1alpha2.Finalizer):
		engine, finalizer = v1alpha2.EngineBuiltin, v1alpha2.Finalizer
	case controllerutil.ContainsFinalizer(kcp, kamaji.RemoteFinalizer):
		engine, finalizer = v1alpha2.EngineKamaji, kamaji.RemoteFinalizer
	default:
		return plane.Verdict{}
	}

	err := r.disposeOfData(ctx, kcp, cluster, engine)
	if err == nil {
		_, err = r.patch(ctx, kcp, func(kcp *v1alpha2.KamajiControlPlane) { controllerutil.RemoveFinalizer(kcp, finalizer) })
		err = client.IgnoreNotFound(err)
	}
	obstacle := plane.VerdictOf(err)
	hasOwnRemedy := slices.Contains([]v1alpha2.Reason{v1alpha2.ReasonDataStoreBusy, v1alpha2.ReasonInvalidSpec}, obstacle.Reason)
	if err != nil && !hasOwnRemedy {
		obstacle.Message = "The deletion cannot reach the data. " + obstacle.Message + " To give up and leave the data there, remove the finalizer " + finalizer + "."
	}
	return obstacle
}

func (r *Reconciler) disposeOfData(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster, engine v1alpha2.Engine) error {
	id := plane.Identify(kcp, cluster)
	id.Cluster = cmp.Or(id.Cluster, plane.ClusterName(kcp))
	record, _ := plane.ReadRecord(kcp.Annotations) // a damaged record does not stop a deletion
	if record.Engine == "" && engine == v1alpha2.EngineBuiltin {
		record, _, _ = r.Keyring.ReadRecordCopy(ctx, id) // without that either, the spec still names most stores
	}
	if engine == v1alpha2.EngineBuiltin {
		isKamajis, err := r.endConversion(ctx, id, record)
		if isKamajis || err != nil {
			return err
		}
	}
	clusterLivesOn, err := r.clusterLivesOn(ctx, id)
	if err != nil {
		return err
	}
	disposal := lifecycle.DecideDisposal(lifecycle.DeletionFacts{
		IsMove:         metav1.HasAnnotation(kcp.ObjectMeta, clusterctlv1.DeleteForMoveAnnotation),
		Retain:         id.Retain,
		ClusterLivesOn: clusterLivesOn,
	})
	if engine == v1alpha2.EngineBuiltin {
		return r.Builtin.Delete(ctx, id, record, disposal, clusterLivesOn)
	}
	return r.Kamaji.Delete(ctx, id, record, disposal, clusterLivesOn)
}

// endConversion takes back one that has not switched, and finishes one that has. It reports true if the data is still Kamaji's.
func (r *Reconciler) endConversion(ctx context.Context, id plane.Identity, record plane.Record) (isKamajis bool, err error) {
	if record.Engine == v1alpha2.EngineKamaji {
		return true, r.Conversions.Abandon(ctx, id, record)
	}
	if record.Conversion.Stage != plane.SwitchingEngine {
		return false, nil
	}
	if _, result := r.Conversions.Finish(ctx, id, record); result.Verdict.IsUnmet() {
		return false, result.Verdict
	}
	return false, nil
}

// clusterLivesOn says whether the Cluster and its namespace exist, and are not being deleted.
// It does not ask the cache, since the data depends on the answer.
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
