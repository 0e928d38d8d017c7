package kamaji

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Kind is the kind that Kamaji runs.
var Kind = schema.GroupVersionKind{Group: "kamaji.clastix.io", Version: "v1alpha1", Kind: "TenantControlPlane"}

var listKind = Kind.GroupVersion().WithKind(Kind.Kind + "List")

// CRDName is the name of that kind's CRD.
const CRDName = "tenantcontrolplanes.kamaji.clastix.io"

// leftForLabel is the UID of the Cluster for which a TenantControlPlane in a hosting cluster has outlived its control plane.
const leftForLabel = "hangar.cluster.x-k8s.io/left-for"

// A home is where one control plane's TenantControlPlane is.
type home struct {
	kube.Host
	key      types.NamespacedName
	isRemote bool
}

// home opens the cluster that a control plane's TenantControlPlane is in.
func (e *Engine) home(ctx context.Context, id plane.Identity, record plane.Record) (home, error) {
	if id.Hosting != nil || record.Remote {
		host, err := e.Hosting.Open(ctx, id)
		if err != nil {
			return home{}, err
		}
		return home{Host: host, key: types.NamespacedName{Namespace: id.Hosting.DeploymentNamespace, Name: cmp.Or(record.Tenant, "kcp-"+string(id.UID))}, isRemote: true}, nil
	}
	h := home{Host: e.Host, key: id.Key(cmp.Or(record.Tenant, id.Name))}
	crd, err := e.Kinds.CRD(ctx, CRDName)
	if err != nil {
		return h, err
	}
	if crd == nil {
		return h, plane.Stall(v1alpha2.ReasonKamajiMissing, "The engine is Kamaji, and its CRD %s is not installed.", CRDName)
	}
	_, err = e.Kinds.Watch(ctx, h.blank())
	return h, err
}

func (h home) blank() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(Kind)
	object.SetNamespace(h.key.Namespace)
	object.SetName(h.key.Name)
	return object
}

// read returns the TenantControlPlane, or nil. One that is controlled by anything but that control plane is refused.
func (h home) read(ctx context.Context, controlPlane string, fresh bool) (*unstructured.Unstructured, error) {
	reader, object := client.Reader(h.Client), h.blank()
	if fresh && h.Live != nil {
		reader = h.Live
	}
	if err := reader.Get(ctx, h.key, object); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("reading TenantControlPlane %s: %w", h.key, err))
	}
	if owner := metav1.GetControllerOf(object); owner != nil && (owner.Kind != v1alpha2.Kind || owner.Name != controlPlane) {
		return nil, plane.Stall(v1alpha2.ReasonNameTaken, "TenantControlPlane %s belongs to %s %s.", h.key, owner.Kind, owner.Name)
	}
	return object, nil
}

// Find returns the name of the TenantControlPlane that a control plane already has here: one that it or its Cluster owns, or one of its name.
// Which engine runs a cluster depends on the answer, so it does not come from the cache.
func (e *Engine) Find(ctx context.Context, id plane.Identity) (string, error) {
	crd, err := e.Kinds.CRD(ctx, CRDName)
	if crd == nil {
		return "", err
	}
	all := &metav1.PartialObjectMetadataList{}
	all.SetGroupVersionKind(listKind)
	if err := e.Host.Live.List(ctx, all, client.InNamespace(id.Namespace)); client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("looking for a TenantControlPlane: %w", err)
	}
	var found string
	for _, candidate := range all.Items {
		if isOwnedBy(&candidate, id.UID) || isOwnedBy(&candidate, id.ClusterUID) {
			return candidate.Name, nil
		}
		if candidate.Name == id.Name {
			found = candidate.Name
		}
	}
	return found, nil
}

// FindInHostingCluster is Find for the cluster that the spec names. There it is named after the control plane's UID, or was left for its Cluster.
func (e *Engine) FindInHostingCluster(ctx context.Context, id plane.Identity) (string, error) {
	h, err := e.home(ctx, id, plane.Record{})
	if err != nil {
		return "", err
	}
	named, err := h.read(ctx, id.Name, true)
	if err != nil {
		return "", err
	}
	if named != nil {
		return named.GetName(), nil
	}
	left := &unstructured.UnstructuredList{}
	left.SetGroupVersionKind(listKind)
	if err := h.Client.List(ctx, left, client.InNamespace(h.key.Namespace), client.MatchingLabels{leftForLabel: string(id.ClusterUID)}); client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("looking for a TenantControlPlane in the hosting cluster: %w", err)
	}
	if len(left.Items) == 0 {
		return "", nil
	}
	return left.Items[0].GetName(), nil
}

func isOwnedBy(object metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(reference metav1.OwnerReference) bool { return reference.UID == owner })
}

func observe(object *unstructured.Unstructured) (*observed, error) {
	seen := &observed{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, seen); err != nil {
		return nil, fmt.Errorf("reading TenantControlPlane %s: %w", object.GetName(), err)
	}
	return seen, nil
}

// endpoint is the address that Kamaji has given it, if any.
func (o *observed) endpoint() plane.Endpoint {
	endpoint, _ := plane.ParseEndpoint(o.Status.ControlPlaneEndpoint) // it has none yet
	return endpoint
}
