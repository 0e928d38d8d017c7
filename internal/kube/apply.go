package kube

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// appliedAnnotation is a digest of what was last applied. A field that is no longer wanted shows only in it.
const appliedAnnotation = "hangar.cluster.x-k8s.io/applied"

// Apply makes the object as wanted, unless it already is, and returns it as it then stands.
func Apply[P client.Object](ctx context.Context, h Host, want P) (P, error) {
	return Sync(ctx, h, want, func(P) (P, error) { return want, nil })
}

// Sync is Apply for an object whose wanted state depends on its current one, which is blank if it is absent.
// Of like, only the type and the name count. Before any write, Sync reads past the cache and renders again,
// so that nothing is issued twice. So render must have no effects.
func Sync[P client.Object](ctx context.Context, h Host, like P, render func(current P) (P, error)) (none P, err error) {
	key := client.ObjectKeyFromObject(like)
	if h.Live != nil {
		cached := blank(like)
		exists, err := read(ctx, h.Client, key, cached)
		if err != nil {
			return none, err
		}
		if exists {
			want, err := render(cached)
			if err != nil {
				return none, err
			}
			if IsUpToDate(h, cached, want) {
				return cached, nil
			}
		}
	}
	current, err := GetLiveLike(ctx, h, like)
	if err != nil {
		return none, err
	}
	want, err := render(current)
	if err != nil {
		return none, err
	}
	return ApplyOver(ctx, h, current, want)
}

// IsUpToDate says whether applying the wanted object would leave the current one as it is. It asks no server.
func IsUpToDate(h Host, current, want client.Object) bool {
	intent, err := intentOf(want, h.Client)
	return err == nil && satisfies(current, intent)
}

// ApplyOver is Apply for a caller that has just read the object past the cache. The current one is blank if it is absent.
func ApplyOver[P client.Object](ctx context.Context, h Host, current, want P) (none P, err error) {
	intent, err := intentOf(want, h.Client)
	if err != nil {
		return none, err
	}
	exists := current.GetUID() != ""
	if exists && satisfies(current, intent) {
		return current, nil
	}
	if exists && !h.TakeOver {
		if err := CheckOwner(current, want.GetLabels()[plane.OwnerLabel]); err != nil {
			return none, err
		}
	}

	err = applyIntent(ctx, h, intent)
	if exists && h.TakeOver && changesImmutableField(err) {
		err = Delete(ctx, h, current)
		if err == nil {
			err = applyIntent(ctx, h, intent)
		}
	}
	if err != nil {
		return none, WriteError(err, want)
	}
	applied := blank(want)
	return applied, runtime.DefaultUnstructuredConverter.FromUnstructured(intent.Object, applied)
}

// CheckOwner refuses an object that Hangar did not make for that owner.
func CheckOwner(object client.Object, owner string) error {
	if object.GetLabels()[plane.OwnerLabel] == owner {
		return nil
	}
	return plane.Stall(v1alpha2.ReasonNameTaken, "%s %s exists and was not made for %s. Remove it, or hand it over with the label %s=%s.",
		kindOf(object), object.GetName(), owner, plane.OwnerLabel, owner)
}

// EnsureOwners gives an object the owners that it lacks, as after a restore. Nothing else in it is touched.
func EnsureOwners[T any, P Object[T]](ctx context.Context, h Host, object P, owners []metav1.OwnerReference) error {
	lacksOwner := func(object P) bool {
		return object != nil && slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
			return !slices.ContainsFunc(object.GetOwnerReferences(), func(have metav1.OwnerReference) bool { return have.UID == owner.UID })
		})
	}
	if !lacksOwner(object) {
		return nil
	}
	object, err := GetLive[T, P](ctx, h, client.ObjectKeyFromObject(object))
	if err != nil || !lacksOwner(object) {
		return err
	}
	before, _ := object.DeepCopyObject().(P)
	// An owner of the same kind goes whatever its name, since keys may be put back under another control plane.
	others := slices.DeleteFunc(object.GetOwnerReferences(), func(have metav1.OwnerReference) bool {
		return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == have.Kind })
	})
	object.SetOwnerReferences(append(others, owners...))
	return WriteError(h.Client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})), object)
}

func applyIntent(ctx context.Context, h Host, intent *unstructured.Unstructured) error {
	return h.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(intent), client.FieldOwner(FieldManager), client.ForceOwnership)
}

func changesImmutableField(err error) bool {
	return apierrors.IsInvalid(err) && slices.ContainsFunc([]string{"immutable", "cannot change", "may not change"},
		func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// intentOf gives the fields that a typed object sets, with their digest.
func intentOf(object client.Object, c client.Client) (*unstructured.Unstructured, error) {
	kind, err := c.GroupVersionKindFor(object)
	if err != nil {
		return nil, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", kind.Kind, object.GetName(), err)
	}
	delete(fields, "status")
	encoded, err := json.Marshal(fields)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", kind.Kind, object.GetName(), err)
	}
	intent := &unstructured.Unstructured{Object: fields}
	intent.SetGroupVersionKind(kind)
	intent.SetAnnotations(Merge(intent.GetAnnotations(), map[string]string{appliedAnnotation: Digest(encoded)}))
	return intent, nil
}

// Digest is a short hash of the parts, which tells where one ends and the next begins.
func Digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part) // a hash never fails
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// Merge joins labels or annotations into a new map. Later values win.
func Merge(all ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, one := range all {
		maps.Copy(merged, one)
	}
	return merged
}
