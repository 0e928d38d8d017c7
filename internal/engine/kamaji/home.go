package kamaji

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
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

// CRDName is the name of that kind's CRD.
const CRDName = "tenantcontrolplanes.kamaji.clastix.io"

// A home is where one control plane's TenantControlPlane is.
type home struct {
	kube.Host
	key      types.NamespacedName
	isRemote bool
	close    func()
}

// home opens the way there. It must be closed.
func (e *Engine) home(ctx context.Context, id plane.Identity) (home, error) {
	if id.Hosting != nil {
		return e.remoteHome(ctx, id)
	}
	if id.Record.Remote {
		return home{}, plane.Stall(plane.ReasonHostingUnusable, "The cluster runs in another one. Put spec.deployment.externalClusterReference back.")
	}
	h := home{Host: e.Host, key: id.Key(cmp.Or(id.Record.Tenant, id.Name)), close: func() {}}
	crd, err := e.Kinds.CRD(ctx, CRDName)
	if err != nil {
		return h, err
	}
	if crd == nil {
		return h, plane.Stall(plane.ReasonKamajiMissing, "The engine is Kamaji, and its CRD %s is not installed.", CRDName)
	}
	_, err = e.Kinds.Watch(ctx, h.blank())
	return h, err
}

func (e *Engine) remoteHome(ctx context.Context, id plane.Identity) (home, error) {
	ref := id.Hosting
	h := home{key: types.NamespacedName{Namespace: ref.DeploymentNamespace, Name: "kcp-" + string(id.UID)}, isRemote: true}
	if problems := e.checkHosting(id); len(problems) > 0 {
		return h, plane.Refuse(problems)
	}
	key := types.NamespacedName{Namespace: cmp.Or(ref.KubeconfigSecretNamespace, id.Namespace), Name: ref.KubeconfigSecretName}
	secret, err := kube.Fresh[corev1.Secret](ctx, e.Host, key)
	if err != nil {
		return h, err
	}
	if secret == nil {
		return h, plane.Stall(plane.ReasonHostingUnusable, "Secret %s, with the hosting cluster's kubeconfig, does not exist.", key)
	}
	if h.Host, h.close, err = kube.Remote(secret.Data[ref.KubeconfigSecretKey], e.Host.Network, Kind, corev1.SchemeGroupVersion.WithKind("Secret")); err != nil {
		return h, plane.Stall(plane.ReasonHostingUnusable, "Key %s of Secret %s cannot be used: %v.", ref.KubeconfigSecretKey, key, err)
	}
	return h, nil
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
		return nil, plane.Stall(plane.ReasonNameTaken, "TenantControlPlane %s belongs to %s %s.", h.key, owner.Kind, owner.Name)
	}
	return object, nil
}

// Find returns the name of the TenantControlPlane that a control plane already has here: one that it owns, or one of its name.
// Which engine runs a cluster depends on the answer, so it does not come from the cache.
func (e *Engine) Find(ctx context.Context, id plane.Identity) (string, error) {
	if crd, err := e.Kinds.CRD(ctx, CRDName); crd == nil {
		return "", err
	}
	all := &metav1.PartialObjectMetadataList{}
	all.SetGroupVersionKind(Kind.GroupVersion().WithKind(Kind.Kind + "List"))
	if err := e.Host.Live.List(ctx, all, client.InNamespace(id.Namespace)); err != nil {
		return "", fmt.Errorf("looking for a TenantControlPlane: %w", err)
	}
	var found string
	for _, candidate := range all.Items {
		if metav1.IsControlledBy(&candidate, &metav1.ObjectMeta{UID: id.UID}) {
			return candidate.Name, nil
		}
		if candidate.Name == id.Name {
			found = candidate.Name
		}
	}
	return found, nil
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
	host, port, _ := net.SplitHostPort(o.Status.ControlPlaneEndpoint)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || plane.CheckHost(host) != nil {
		return plane.Endpoint{}
	}
	return plane.Endpoint{Host: host, Port: int32(number)}
}
