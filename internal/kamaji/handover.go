package kamaji

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has the end of a conversion. Each part is safe to repeat.

// finalizerPrefix starts each of Kamaji's finalizers. One of them has it erase the tenant's data.
const finalizerPrefix = "finalizer.kamaji.clastix.io"

var (
	secretKind  = corev1.SchemeGroupVersion.WithKind("Secret")
	serviceKind = corev1.SchemeGroupVersion.WithKind("Service")
	ingressKind = networkingv1.SchemeGroupVersion.WithKind("Ingress")
	routeKind   = expose.RouteKind.WithVersion("v1")
)

// HandOver takes from a stopped tenant all that would go with its TenantControlPlane, and removes its Deployment.
// The built-in engine may then start: Kamaji writes to no object that something else controls. It needs no answer from Kamaji.
func (e *Engine) HandOver(ctx context.Context, id plane.Identity, t *Tenant) error {
	if err := e.checkStopped(ctx, t); err != nil {
		return err
	}
	saved, err := e.saveManifest(ctx, id, t)
	if err != nil {
		return err
	}
	for _, kept := range []struct {
		kind schema.GroupVersionKind
		meta metav1.ObjectMeta
	}{
		{serviceKind, id.ClusterOwnedMeta(id.Name)},
		{ingressKind, id.Meta(id.Name)},
		{routeKind, id.Meta(id.Name)},
		{routeKind, id.Meta(expose.TunnelRouteName(id))},
		{secretKind, id.ClusterOwnedMeta(id.CASecret())},
		{secretKind, id.Meta(id.AdminSecret())},
	} {
		if err := e.adopt(ctx, t, kept.kind, kept.meta); err != nil {
			return err
		}
	}
	if err := e.keepOtherSecrets(ctx, t, saved); err != nil {
		return err
	}
	return e.removePods(ctx, t)
}

// TryHandOver makes HandOver's first write as a dry run. That is a new Secret, as are those without which the built-in engine cannot start.
func (e *Engine) TryHandOver(ctx context.Context, id plane.Identity, t *Tenant) error {
	trial := *e
	trial.Host.Client = client.NewDryRunClient(e.Host.Client)
	_, err := trial.saveManifest(ctx, id, t)
	return err
}

// checkStopped stalls if someone has had Kamaji serve again since the switch. It has then taken writes that the copy lacks.
func (e *Engine) checkStopped(ctx context.Context, t *Tenant) error {
	deployment, err := e.deploymentOf(ctx, t)
	if deployment == nil || ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
		return err
	}
	return plane.Stall(v1alpha2.ReasonConversionFailed, "Kamaji has been started again after its data was copied, and the built-in engine lacks what has been written since. "+
		"Save what you need of that. To go on from the copy, give TenantControlPlane %[1]s the annotation %[2]s, and scale Deployment %[1]s to zero.", t.Name(), PausedAnnotation)
}

// saveManifest keeps what the TenantControlPlane was, and where its data lies. The manifest is paused, so that applying it starts nothing.
func (e *Engine) saveManifest(ctx context.Context, id plane.Identity, t *Tenant) (*corev1.Secret, error) {
	stored := t.Storage()
	manifest := home{key: t.key(t.Name())}.blank()
	manifest.SetLabels(t.object.GetLabels())
	manifest.SetAnnotations(map[string]string{PausedAnnotation: "true"})
	// Kamaji's default names come from the UID.
	fields, _, err := unstructured.NestedMap(t.object.Object, "spec")
	if err != nil {
		return nil, fmt.Errorf("reading TenantControlPlane %s: %w", t.Name(), err)
	}
	fields["dataStore"], fields["dataStoreSchema"], fields["dataStoreUsername"] = stored.DataStore, stored.Schema, stored.User
	manifest.Object["spec"] = fields
	text, err := yaml.Marshal(manifest)
	if err != nil {
		return nil, fmt.Errorf("encoding TenantControlPlane %s: %w", t.Name(), err)
	}
	return kube.Apply(ctx, e.Host, &corev1.Secret{ObjectMeta: id.ClusterOwnedMeta(id.KamajiSecret()), Data: map[string][]byte{
		"tenantcontrolplane.yaml": text,
		"datastore":               []byte(stored.DataStore),
		"driver":                  []byte(stored.Driver),
		"schema":                  []byte(stored.Schema),
		"user":                    []byte(stored.User),
	}})
}

// adopt gives an object of the tenant's those labels and owners, if there is one of that name.
func (e *Engine) adopt(ctx context.Context, t *Tenant, kind schema.GroupVersionKind, wanted metav1.ObjectMeta) error {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	err := e.Host.Live.Get(ctx, t.key(wanted.Name), object)
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading %s %s: %w", kind.Kind, wanted.Name, err)
	}
	if !t.controls(object) {
		return nil
	}
	object.SetGroupVersionKind(kind)
	return e.takeFromKamaji(ctx, object, wanted)
}

// controls goes by the name, since a restore leaves another UID in the reference.
func (t *Tenant) controls(object metav1.Object) bool {
	owner := metav1.GetControllerOf(object)
	return owner != nil && owner.Kind == Kind.Kind && owner.Name == t.Name()
}

// keepOtherSecrets has the saved manifest own the tenant's remaining Secrets. They stay until the user deletes that, and go with it.
func (e *Engine) keepOtherSecrets(ctx context.Context, t *Tenant, saved *corev1.Secret) error {
	all := &metav1.PartialObjectMetadataList{}
	all.SetGroupVersionKind(secretKind.GroupVersion().WithKind("SecretList"))
	if err := e.Host.Live.List(ctx, all, client.InNamespace(saved.Namespace), client.MatchingLabels{plane.PodLabel: t.Name()}); err != nil {
		return fmt.Errorf("listing Kamaji's Secrets: %w", err)
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: secretKind.Kind, Name: saved.Name, UID: saved.UID, Controller: new(true)}
	for _, secret := range all.Items {
		if !t.controls(&secret) {
			continue
		}
		secret.SetGroupVersionKind(secretKind)
		if err := e.takeFromKamaji(ctx, &secret, metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{owner}}); err != nil {
			return err
		}
	}
	return nil
}

// takeFromKamaji replaces the TenantControlPlane among an object's owners, and ends all else by which Kamaji holds it.
func (e *Engine) takeFromKamaji(ctx context.Context, object *metav1.PartialObjectMetadata, wanted metav1.ObjectMeta) error {
	taken := object.DeepCopy()
	taken.Labels = kube.Merge(taken.Labels, wanted.Labels)
	taken.Finalizers = slices.DeleteFunc(taken.Finalizers, isKamajisFinalizer)
	others := slices.DeleteFunc(taken.OwnerReferences, func(owner metav1.OwnerReference) bool {
		isReplaced := slices.ContainsFunc(wanted.OwnerReferences, func(other metav1.OwnerReference) bool { return other.UID == owner.UID })
		return owner.Kind == Kind.Kind || isReplaced
	})
	taken.OwnerReferences = slices.Concat(others, wanted.OwnerReferences)
	// No apply of Hangar's can remove a field that has Kamaji among its managers, so Kamaji's entries give up their fields.
	// They are cut down rather than removed, since the API server ignores a patch that leaves no entry.
	for i := range taken.ManagedFields {
		if kube.IsKamajis(taken.ManagedFields[i]) {
			taken.ManagedFields[i].FieldsV1 = metav1.NewFieldsV1(`{"f:metadata": {"f:labels": {".": {}}}}`)
		}
	}
	return kube.WriteError(e.Host.Client.Patch(ctx, taken, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})), taken)
}

func isKamajisFinalizer(name string) bool { return strings.HasPrefix(name, finalizerPrefix) }

// removePods deletes Kamaji's Deployment, whose name the built-in engine needs, and fails while a pod of it is left.
func (e *Engine) removePods(ctx context.Context, t *Tenant) error {
	deployment, err := e.deploymentOf(ctx, t)
	if deployment != nil {
		err = kube.Delete(ctx, e.Host, deployment)
	}
	if err != nil {
		return err
	}
	hasPods, err := e.hasPods(ctx, t.key(t.Name()))
	if hasPods {
		return plane.Retry(v1alpha2.ReasonConverting, "Waiting for Kamaji's pods to go.")
	}
	return err
}

// Remove deletes a TenantControlPlane that has been handed over. Without its finalizers, Kamaji erases nothing.
func (e *Engine) Remove(ctx context.Context, t *Tenant) error {
	bare := t.object.DeepCopy()
	bare.SetFinalizers(slices.DeleteFunc(bare.GetFinalizers(), isKamajisFinalizer))
	bare.SetAnnotations(kube.Merge(bare.GetAnnotations(), map[string]string{PausedAnnotation: pausedForConversion}))
	log.FromContext(ctx).Info("Removing the TenantControlPlane, and leaving its data")
	err := e.Host.Client.Patch(ctx, bare, client.MergeFromWithOptions(t.object, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		// Only as it has just been left, in case Kamaji puts a finalizer back.
		err = e.Host.Client.Delete(ctx, bare, client.Preconditions{UID: new(bare.GetUID()), ResourceVersion: new(bare.GetResourceVersion())})
	}
	if client.IgnoreNotFound(err) != nil {
		return plane.Retry(v1alpha2.ReasonConverting, "The built-in engine has the cluster, and TenantControlPlane %s cannot be removed yet. Kamaji's webhook has to answer for that: %v", t.Name(), err)
	}
	return nil
}
