package kube

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// keptWhole is how long a written object stands in for the cache. After that, only its version is kept.
const keptWhole = time.Second

// Writes remembers a controller's latest write to each of its objects, until the cache has caught up.
// The zero value is ready for use.
type Writes struct{ latest sync.Map }

type write struct {
	version string
	object  atomic.Pointer[runtime.Object]
}

// Note remembers an object as it was just written.
func (w *Writes) Note(object client.Object) {
	noted := &write{version: object.GetResourceVersion()}
	noted.object.Store(new(object.DeepCopyObject()))
	time.AfterFunc(keptWhole, func() { noted.object.Store(nil) })
	w.latest.Store(client.ObjectKeyFromObject(object), noted)
}

// GetAfterOwnWrites returns the object, or nil, and never as it was before the controller's own last write.
func GetAfterOwnWrites[T any, P Object[T]](ctx context.Context, h Host, w *Writes, key types.NamespacedName) (P, error) {
	object, err := GetCached[T, P](ctx, h, key)
	if err != nil {
		return nil, err
	}
	latest, _ := w.latest.Load(key)
	if noted, ok := latest.(*write); ok && object != nil {
		order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), noted.version)
		if whole := noted.object.Load(); err == nil && order < 0 && whole != nil {
			object, _ = (*whole).DeepCopyObject().(P)
			return object, nil
		} else if err != nil || order < 0 {
			return GetLive[T, P](ctx, h, key)
		}
	}
	w.latest.Delete(key)
	return object, nil
}

// WriteStatus patches the status if the change alters it, and then returns the object as written. One that has gone is no error.
func WriteStatus[T any, P Object[T]](ctx context.Context, h Host, w *Writes, object P, change func(P)) (P, error) {
	changed, _ := object.DeepCopyObject().(P)
	change(changed)
	if equality.Semantic.DeepEqual(object, changed) {
		return nil, nil
	}
	if err := h.Client.Status().Patch(ctx, changed, client.MergeFrom(object)); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("writing the status: %w", err))
	}
	w.Note(changed)
	return changed, nil
}
