package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/validate"
)

// restoreNew makes a cluster from its manifests and a backup. Its control plane must name that from the start, or it would make keys of its own.
func (a *app) restoreNew(ctx context.Context, flags restoreFlags, name string) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	manifests, err := a.readManifests(flags.manifests)
	if err != nil {
		return err
	}
	manifest, others, err := splitOffControlPlane(manifests, name)
	if err != nil {
		return err
	}
	objects := append(slices.Clone(others), manifest)
	if err := a.placeInNamespace(objects, namespace); err != nil {
		return err
	}
	kcp := &controlPlane{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(manifest.Object, kcp); err != nil {
		return fmt.Errorf("reading the control plane %s: %w", name, err)
	}
	if err := a.checkAbsent(ctx, kcp); err != nil {
		return err
	}

	j, err := a.restoreJob(ctx, flags, kcp)
	if err != nil {
		return err
	}
	if err := editManifest(manifest, kcp, j.edit); err != nil {
		return err
	}
	if flags.isDryRun {
		return a.showManifest(manifest) // the others are unchanged, and may be Secrets
	}
	if err := a.applyAll(ctx, objects, client.DryRunAll); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	question := fmt.Sprintf("Create %s from it, and apply %d other objects? Once it has workers, it runs the original's controllers with their Secrets.", nameOf(kcp), len(others))
	if err := a.confirm(ctx, flags.workFlags, question); err != nil {
		return err
	}
	if err := a.applyAll(ctx, objects); err != nil {
		return err
	}

	created := &controlPlane{}
	if err := a.client.Get(ctx, client.ObjectKeyFromObject(kcp), created); err != nil {
		return err
	}
	j.ifStalled = " The control plane exists now: to go on, run this again without --filename."
	return a.finish(ctx, flags.workFlags, kcp, created, j)
}

// splitOffControlPlane finds the one of that name. Any other would start empty, and with new keys, so it is refused.
func splitOffControlPlane(manifests []validate.Manifest, name string) (found *unstructured.Unstructured, others []*unstructured.Unstructured, err error) {
	for _, manifest := range manifests {
		object := manifest.Object
		isControlPlane := object.GroupVersionKind().GroupKind() == v1alpha2.GroupVersion.WithKind(v1alpha2.Kind).GroupKind()
		_, hasTopology, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "topology")
		switch {
		case hasTopology:
			return nil, nil, fmt.Errorf("%s: a ClusterClass makes the control plane of %s, and its template cannot name a backup. Restore into a cluster that has no spec.topology",
				manifest.Source, object.GetName())
		case !isControlPlane:
			others = append(others, object)
		case object.GetName() == name && found == nil:
			found = object
		default:
			return nil, nil, fmt.Errorf("%s has a control plane %s, which would start empty. Give the manifests of %s alone", manifest.Source, object.GetName(), name)
		}
	}
	if found == nil {
		return nil, nil, fmt.Errorf("the manifests have no %s named %s", v1alpha2.Kind, name)
	}
	// A manifest that was exported from the lost cluster has facts of that one, which would keep this one from starting.
	if _, isExported := found.GetAnnotations()[v1alpha2.RecordAnnotation]; isExported || found.GetUID() != "" {
		return nil, nil, errors.New("the control plane's manifest has a uid or the annotation " + v1alpha2.RecordAnnotation + ". Give the manifests that were applied, not ones from kubectl get")
	}
	return found, others, nil
}

// placeInNamespace gives it to the objects that need one and name none. As in kubectl apply, --namespace must agree with those that do.
func (a *app) placeInNamespace(objects []*unstructured.Unstructured, namespace string) error {
	for _, object := range objects {
		isNamespaced, err := a.client.IsObjectNamespaced(object)
		if err != nil {
			return fmt.Errorf("%s %s: %w. Install its provider first", object.GetKind(), object.GetName(), err)
		}
		own := object.GetNamespace()
		if isNamespaced && own == "" {
			object.SetNamespace(namespace)
		}
		if given := *a.kubeFlags.Namespace; own != "" && given != "" && own != given {
			return usageError("%s %s is in the namespace %s, and --namespace is %s", object.GetKind(), object.GetName(), own, given)
		}
	}
	return nil
}

func (a *app) checkAbsent(ctx context.Context, kcp *controlPlane) error {
	err := a.client.Get(ctx, client.ObjectKeyFromObject(kcp), &controlPlane{})
	if err == nil {
		return fmt.Errorf("%s exists. To restore it in place, leave out --filename. If it has started empty after a loss, see docs/disaster-recovery.md", nameOf(kcp))
	}
	return client.IgnoreNotFound(err)
}

// editManifest makes in the manifest the change that edit makes in its typed form. So a field that the type lacks stays, and the cluster refuses it by name.
func editManifest(manifest *unstructured.Unstructured, kcp *controlPlane, edit func(*controlPlane)) error {
	edited := kcp.DeepCopy()
	edit(edited)
	patch, err := client.MergeFrom(kcp).Data(edited)
	if err != nil {
		return err
	}
	text, err := manifest.MarshalJSON()
	if err != nil {
		return err
	}
	text, err = jsonpatch.MergePatch(text, patch)
	if err != nil {
		return err
	}
	return manifest.UnmarshalJSON(text)
}

// applyAll applies the objects in order. The control plane is the last, so a run that is cut short can be repeated.
func (a *app) applyAll(ctx context.Context, objects []*unstructured.Unstructured, options ...client.ApplyOption) error {
	defer a.whileSlow(says("Applying the manifests"))()
	options = append(options, client.FieldOwner(fieldManager))
	for _, object := range objects {
		if err := a.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy()), options...); err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), nameOf(object), err)
		}
	}
	return nil
}
