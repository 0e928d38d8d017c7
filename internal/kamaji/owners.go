package kamaji

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The Cluster owns a TenantControlPlane too, so that the data outlives the control plane alone.

// Own gives the TenantControlPlane its owners, and changes nothing else. It is for a control plane whose spec cannot be applied.
func (e *Engine) Own(ctx context.Context, id plane.Identity, record plane.Record) error {
	if id.Hosting != nil || record.Remote {
		return nil
	}
	h, err := e.home(ctx, id, record)
	if err != nil {
		return err
	}
	object, err := h.read(ctx, id.Name, false)
	if object == nil {
		return err
	}
	next := h.owned(object, id)
	if next == nil {
		return nil
	}
	return kube.WriteError(h.Client.Patch(ctx, next, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})), next)
}

func (h home) hasOwners(object metav1.Object, id plane.Identity) bool {
	return h.isRemote || (isOwnedBy(object, id.UID) && isOwnedBy(object, id.ClusterUID))
}

// owned returns a copy of the object with its owners, or nil if it has them.
func (h home) owned(object *unstructured.Unstructured, id plane.Identity) *unstructured.Unstructured {
	if h.hasOwners(object, id) {
		return nil
	}
	others := slices.DeleteFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return ptr.Deref(owner.Controller, false) || (owner.Kind == clusterv1.ClusterKind && owner.Name == id.Cluster)
	})
	next := object.DeepCopy()
	next.SetOwnerReferences(append(others, id.ClusterOwnedMeta("").OwnerReferences...))
	return next
}
