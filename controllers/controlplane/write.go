package controlplane

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
)

const blockMove = "A move would leave the cluster's data behind."

// keep writes the record, its endpoint and the finalizer to the control plane, unless they are there.
func (s *pass) keep(ctx context.Context, record plane.Record) error {
	encoded, err := record.Encode()
	if err != nil {
		return err
	}
	keeper, isKeeper := s.engine.(engine.Keeper)
	isMovable := isKeeper && keeper.Movable(ctx, s.id, record.Stores)
	return s.edit(ctx, s.kcp, func(kcp *v1alpha2.KamajiControlPlane) {
		if finalizer := s.engine.Finalizer(s.id); finalizer != "" {
			controllerutil.AddFinalizer(kcp, finalizer)
		}
		metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.RecordAnnotation, encoded)
		// A move would leave behind a managed etcd's volumes, or Kamaji's TenantControlPlane and its keys. A user's own block stays.
		if blocked, isBlocked := kcp.Annotations[clusterctlv1.BlockMoveAnnotation]; !isMovable && !isBlocked {
			kcp.Annotations[clusterctlv1.BlockMoveAnnotation] = blockMove
		} else if isMovable && blocked == blockMove {
			delete(kcp.Annotations, clusterctlv1.BlockMoveAnnotation)
		}
		if record.Endpoint.IsSet() {
			kcp.Spec.ControlPlaneEndpoint = v1alpha2.APIEndpoint(record.Endpoint)
		}
	})
}

// edit patches the control plane under an optimistic lock. If someone else wrote first, it tries once more,
// provided that they changed neither the spec nor the record that the change was decided on.
func (r *Reconciler) edit(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, change func(*v1alpha2.KamajiControlPlane)) error {
	patch := func(base *v1alpha2.KamajiControlPlane) error {
		changed := base.DeepCopy()
		if change(changed); equality.Semantic.DeepEqual(changed, base) {
			return nil
		}
		if err := r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{})); err != nil {
			return kube.WriteError(err, changed)
		}
		r.written.Note(changed)
		*kcp = *changed
		return nil
	}
	err := patch(kcp)
	if !apierrors.IsConflict(err) {
		return err
	}
	fresh, readErr := kube.GetLive[v1alpha2.KamajiControlPlane](ctx, r.Host, client.ObjectKeyFromObject(kcp))
	if readErr != nil || fresh == nil || fresh.UID != kcp.UID || fresh.Generation != kcp.Generation ||
		fresh.Annotations[v1alpha2.RecordAnnotation] != kcp.Annotations[v1alpha2.RecordAnnotation] {
		return plane.Retry(v1alpha2.ReasonRequestFailed, "The control plane was edited meanwhile.")
	}
	return patch(fresh)
}

// report writes the status if it has changed, and sends an event for each change.
func (r *Reconciler) report(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, now v1alpha2.KamajiControlPlaneStatus) error {
	metrics.ObserveControlPlane(kcp, now)
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, kcp, func(changed *v1alpha2.KamajiControlPlane) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, kcp.Status.Conditions, now.Conditions)
	}
	return err
}
