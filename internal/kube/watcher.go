package kube

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/plane"
)

// A SecretWatcher watches users' Secrets.
type SecretWatcher = Watcher[corev1.Secret, *corev1.Secret]

// A ConfigMapWatcher watches users' ConfigMaps.
type ConfigMapWatcher = Watcher[corev1.ConfigMap, *corev1.ConfigMap]

// A Watcher watches users' objects of one kind, each by its one name, so that depending on one costs neither a poll
// nor a cache of them all. It is a source of events for the controller whose objects, the dependents, use them.
type Watcher[T any, P Object[T]] struct {
	core     rest.Interface
	resource string

	mutex sync.Mutex
	// ctx and queue are the controller's. They are nil until it starts.
	ctx     context.Context
	queue   workqueue.TypedRateLimitingInterface[reconcile.Request]
	watches map[types.NamespacedName]*objectWatch
	// uses has the objects that each dependent watches. The value says whether it has asked for that one since its last Prune.
	uses map[types.NamespacedName]map[types.NamespacedName]bool
}

// An objectWatch is one object's watch, however many depend on it.
type objectWatch struct {
	store      toolscache.Store
	hasSynced  func() bool
	stop       context.CancelFunc
	dependents sets.Set[types.NamespacedName]
}

// NewSecretWatcher takes a client of the core API group.
func NewSecretWatcher(core rest.Interface) *SecretWatcher {
	return newWatcher[corev1.Secret](core, "secrets")
}

// NewConfigMapWatcher does so too.
func NewConfigMapWatcher(core rest.Interface) *ConfigMapWatcher {
	return newWatcher[corev1.ConfigMap](core, "configmaps")
}

func newWatcher[T any, P Object[T]](core rest.Interface, resource string) *Watcher[T, P] {
	return &Watcher[T, P]{
		core:     core,
		resource: resource,
		watches:  map[types.NamespacedName]*objectWatch{},
		uses:     map[types.NamespacedName]map[types.NamespacedName]bool{},
	}
}

// Start implements source.Source.
func (w *Watcher[T, P]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.ctx, w.queue = ctx, queue
	return nil
}

// Get returns an object that either Hangar or a user may have made, or nil. A user's is watched from then on.
func (w *Watcher[T, P]) Get(ctx context.Context, h Host, dependent, key types.NamespacedName) (P, error) {
	if object, _ := w.fromWatch(dependent, key); object != nil {
		return object, nil
	}
	object, err := GetCachedOrLive[T, P](ctx, h, key)
	if object != nil && object.GetLabels()[plane.OwnerLabel] == "" {
		w.Watch(dependent, key)
	}
	return object, err
}

// GetAndWatch returns an object that only a user makes, or nil. It is watched from then on, whether or not it exists.
func (w *Watcher[T, P]) GetAndWatch(ctx context.Context, h Host, dependent, key types.NamespacedName) (P, error) {
	if object, isKnown := w.fromWatch(dependent, key); isKnown {
		return object, nil
	}
	w.Watch(dependent, key)
	return GetLive[T, P](ctx, h, key)
}

// fromWatch answers from the dependent's watch, if it has one that has synced.
func (w *Watcher[T, P]) fromWatch(dependent, key types.NamespacedName) (object P, isKnown bool) {
	w.mutex.Lock()
	watch := w.watches[key]
	_, isWatched := w.uses[dependent][key]
	if isWatched {
		w.uses[dependent][key] = true
	}
	w.mutex.Unlock() // the informer holds a lock of its own while it takes this one
	if !isWatched || !watch.hasSynced() {
		return nil, false
	}
	item, _, _ := watch.store.GetByKey(key.String()) // this store cannot fail
	if stored, exists := item.(P); exists {
		object, _ = stored.DeepCopyObject().(P)
	}
	return object, true
}

// Watch wakes the dependent whenever the object comes, changes or goes.
func (w *Watcher[T, P]) Watch(dependent, key types.NamespacedName) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.queue == nil {
		return
	}
	watch := w.watches[key]
	if watch == nil {
		watch = w.startWatch(key)
		w.watches[key] = watch
	} else if !watch.dependents.Has(dependent) {
		// The object may have changed since the dependent read it, and that event has passed.
		w.queue.Add(reconcile.Request{NamespacedName: dependent})
	}
	watch.dependents.Insert(dependent)
	if w.uses[dependent] == nil {
		w.uses[dependent] = map[types.NamespacedName]bool{}
	}
	w.uses[dependent][key] = true
}

func (w *Watcher[T, P]) startWatch(key types.NamespacedName) *objectWatch {
	watch := &objectWatch{dependents: sets.New[types.NamespacedName]()}
	wakeAll := func(any) {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		for dependent := range watch.dependents {
			w.queue.Add(reconcile.Request{NamespacedName: dependent})
		}
	}
	store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: toolscache.NewListWatchFromClient(w.core, w.resource, key.Namespace, fields.OneTermEqualSelector("metadata.name", key.Name)),
		ObjectType:    P(new(T)),
		Handler:       toolscache.ResourceEventHandlerFuncs{AddFunc: wakeAll, DeleteFunc: wakeAll, UpdateFunc: func(_, now any) { wakeAll(now) }},
	})
	ctx, stop := context.WithCancel(w.ctx)
	go informer.RunWithContext(ctx)
	watch.store, watch.hasSynced, watch.stop = store, informer.HasSynced, stop
	return watch
}

// Prune drops the objects that the dependent has not asked for since the last call. A controller calls it after each pass.
func (w *Watcher[T, P]) Prune(dependent types.NamespacedName) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for key, wasAskedFor := range w.uses[dependent] {
		if wasAskedFor {
			w.uses[dependent][key] = false
		} else {
			w.drop(dependent, key)
		}
	}
}

// Forget drops all the objects of a dependent that has gone.
func (w *Watcher[T, P]) Forget(dependent types.NamespacedName) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for key := range w.uses[dependent] {
		w.drop(dependent, key)
	}
	delete(w.uses, dependent)
}

// drop ends the watch unless another dependent needs it.
func (w *Watcher[T, P]) drop(dependent, key types.NamespacedName) {
	delete(w.uses[dependent], key)
	watch := w.watches[key]
	watch.dependents.Delete(dependent)
	if watch.dependents.Len() == 0 {
		watch.stop()
		delete(w.watches, key)
	}
}
