// Package kube reads and writes Kubernetes objects so that a settled pass costs no request,
// and a stale cache causes no write.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
)

// FieldManager is the name under which Hangar writes.
const FieldManager = "hangar"

// IsKamajis says whether Kamaji has written those fields of an object.
func IsKamajis(fields metav1.ManagedFieldsEntry) bool {
	return fields.Manager == "kamaji" && fields.Subresource == ""
}

// A Host is a cluster that Hangar keeps objects in.
type Host struct {
	// Client may read from a cache.
	Client client.Client
	// Live reads past that cache. It is nil if there is none.
	Live client.Reader
	// Network reaches the host's Services.
	Network dial.Network
	// Address is the host and port of a hosting cluster's API server. It is empty for any other.
	Address string
	// TakeOver lets Hangar write to objects that it did not make.
	TakeOver bool
}

func (h Host) liveReader() client.Reader {
	if h.Live == nil {
		return h.Client
	}
	return h.Live
}

// Object is a pointer to a typed object.
type Object[T any] interface {
	*T
	client.Object
}

// GetCached returns the object as the cache has it, or nil.
func GetCached[T any, P Object[T]](ctx context.Context, h Host, key types.NamespacedName) (P, error) {
	return get[T, P](ctx, h.Client, key)
}

// GetCachedOrLive returns the object, or nil. It believes the cache about an object that exists, but not about one that does not.
func GetCachedOrLive[T any, P Object[T]](ctx context.Context, h Host, key types.NamespacedName) (P, error) {
	object, err := get[T, P](ctx, h.Client, key)
	if object != nil || err != nil || h.Live == nil {
		return object, err
	}
	return get[T, P](ctx, h.Live, key)
}

// GetLive returns the object as the API server has it, or nil.
func GetLive[T any, P Object[T]](ctx context.Context, h Host, key types.NamespacedName) (P, error) {
	return get[T, P](ctx, h.liveReader(), key)
}

// GetLiveLike returns the object of that type and name as the API server has it. It is blank if there is none.
func GetLiveLike[P client.Object](ctx context.Context, h Host, like P) (P, error) {
	current := blank(like)
	_, err := read(ctx, h.liveReader(), client.ObjectKeyFromObject(like), current)
	return current, err
}

func get[T any, P Object[T]](ctx context.Context, reader client.Reader, key types.NamespacedName) (P, error) {
	object := P(new(T))
	exists, err := read(ctx, reader, key, object)
	if !exists {
		return nil, err
	}
	return object, nil
}

func read(ctx context.Context, reader client.Reader, key types.NamespacedName, into client.Object) (exists bool, err error) {
	err = reader.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("reading %s %s: %w", kindOf(into), key.Name, err)
	}
	return true, nil
}

// blank makes an empty object of the same type.
func blank[P client.Object](like P) P {
	object, _ := reflect.TypeAssert[P](reflect.New(reflect.TypeOf(like).Elem()))
	if untyped, ok := any(object).(*unstructured.Unstructured); ok {
		untyped.SetGroupVersionKind(like.GetObjectKind().GroupVersionKind())
	}
	return object
}

// Prune deletes an object that is no longer wanted, if it carries the same owner label as like.
func Prune(ctx context.Context, h Host, like client.Object) error {
	object := blank(like)
	exists, err := read(ctx, h.Client, client.ObjectKeyFromObject(like), object)
	if !exists || object.GetLabels()[plane.OwnerLabel] != like.GetLabels()[plane.OwnerLabel] || object.GetDeletionTimestamp() != nil {
		return err
	}
	return Delete(ctx, h, object)
}

// Delete deletes an object as it was read, and not a later one of the same name.
func Delete(ctx context.Context, h Host, object client.Object) error {
	if err := h.Client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", kindOf(object), object.GetName(), err)
	}
	return nil
}

// WriteError tells a refusal, which a person must look at, from a failure that is worth another try.
func WriteError(err error, object client.Object) error {
	if err == nil {
		return nil
	}
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		return plane.Stall(v1alpha2.ReasonRefused, "%s %s was refused: %v", kindOf(object), object.GetName(), err)
	}
	return fmt.Errorf("writing %s %s: %w", kindOf(object), object.GetName(), err)
}

func kindOf(object client.Object) string {
	return cmp.Or(object.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(object).Elem().Name())
}
