package kube

import (
	"context"
	"fmt"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

// CRD is an empty object for reading and watching the metadata of CRDs.
func CRD() *metav1.PartialObjectMetadata {
	crd := &metav1.PartialObjectMetadata{}
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	return crd
}

// Kinds watches the kinds whose CRDs may be absent or arrive later, each from its first use.
type Kinds struct {
	Cache cache.Cache
	// OnFirstUse connects a kind's informer to a controller.
	OnFirstUse func(schema.GroupKind, cache.Informer) error

	mutex sync.Mutex
	// watched is not by informer: a cache that is limited to namespaces wraps its informers anew for each caller.
	watched map[schema.GroupVersionKind]bool
}

// CRD returns the metadata of an installed CRD, or nil.
func (k *Kinds) CRD(ctx context.Context, name string) (*metav1.PartialObjectMetadata, error) {
	crd := CRD()
	exists, err := read(ctx, k.Cache, types.NamespacedName{Name: name}, crd)
	if !exists {
		return nil, err
	}
	return crd, nil
}

// Watch makes sure that the object's kind is watched. It never waits for the informer, which would not sync while a permission is missing.
func (k *Kinds) Watch(ctx context.Context, object *unstructured.Unstructured) (synced bool, err error) {
	// A new informer keeps the object and reads it on its own goroutine, while the caller may decode into it.
	informer, err := k.Cache.GetInformer(ctx, object.DeepCopy(), cache.BlockUntilSynced(false))
	if err != nil {
		return false, fmt.Errorf("watching %s: %w", object.GetKind(), err)
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if kind := object.GroupVersionKind(); !k.watched[kind] {
		if err := k.OnFirstUse(kind.GroupKind(), informer); err != nil {
			return false, fmt.Errorf("watching %s: %w", object.GetKind(), err)
		}
		if k.watched == nil {
			k.watched = map[schema.GroupVersionKind]bool{}
		}
		k.watched[kind] = true
	}
	return informer.HasSynced(), nil
}
