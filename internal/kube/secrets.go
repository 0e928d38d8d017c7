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

// A SecretWatcher watches users' Secrets, each by its one name, so that depending on one costs neither a poll
// nor a cache of all Secrets. It is a source of events for the controller whose objects, the dependents, use them.
type SecretWatcher struct {
	core rest.Interface

	mutex sync.Mutex
	// ctx and queue are the controller's. They are nil until it starts.
	ctx     context.Context
	queue   workqueue.TypedRateLimitingInterface[reconcile.Request]
	watches map[types.NamespacedName]*secretWatch
	// uses has the Secrets that each dependent watches. The value says whether it has asked for that one since its last Prune.
	uses map[types.NamespacedName]map[types.NamespacedName]bool
}

// A secretWatch is one Secret's watch, however many depend on it.
type secretWatch struct {
	store      toolscache.Store
	hasSynced  func() bool
	stop       context.CancelFunc
	dependents sets.Set[types.NamespacedName]
}

// NewSecretWatcher takes a client of the core API group.
func NewSecretWatcher(core rest.Interface) *SecretWatcher {
	return &SecretWatcher{
		core:    core,
		watches: map[types.NamespacedName]*secretWatch{},
		uses:    map[types.NamespacedName]map[types.NamespacedName]bool{},
	}
}

// Start implements source.Source.
func (w *SecretWatcher) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.ctx, w.queue = ctx, queue
	return nil
}

// Get returns a Secret that either Hangar or a user may have made, or nil. A user's is watched from then on.
func (w *SecretWatcher) Get(ctx context.Context, h Host, dependent, key types.NamespacedName) (*corev1.Secret, error) {
	if secret, _ := w.fromWatch(dependent, key); secret != nil {
		return secret, nil
	}
	secret, err := GetCachedOrLive[corev1.Secret](ctx, h, key)
	if secret != nil && secret.Labels[plane.OwnerLabel] == "" {
		w.Watch(dependent, key)
	}
	return secret, err
}

// GetAndWatch returns a Secret that only a user makes, or nil. It is watched from then on, whether or not it exists.
func (w *SecretWatcher) GetAndWatch(ctx context.Context, h Host, dependent, key types.NamespacedName) (*corev1.Secret, error) {
	if secret, isKnown := w.fromWatch(dependent, key); isKnown {
		return secret, nil
	}
	w.Watch(dependent, key)
	return GetLive[corev1.Secret](ctx, h, key)
}

// fromWatch answers from the dependent's watch, if it has one that has synced.
func (w *SecretWatcher) fromWatch(dependent, key types.NamespacedName) (secret *corev1.Secret, isKnown bool) {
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
	secret, _ = item.(*corev1.Secret)
	return secret.DeepCopy(), true
}

// Watch wakes the dependent whenever the Secret comes, changes or goes.
func (w *SecretWatcher) Watch(dependent, key types.NamespacedName) {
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
		// The Secret may have changed since the dependent read it, and that event has passed.
		w.queue.Add(reconcile.Request{NamespacedName: dependent})
	}
	watch.dependents.Insert(dependent)
	if w.uses[dependent] == nil {
		w.uses[dependent] = map[types.NamespacedName]bool{}
	}
	w.uses[dependent][key] = true
}

func (w *SecretWatcher) startWatch(key types.NamespacedName) *secretWatch {
	watch := &secretWatch{dependents: sets.New[types.NamespacedName]()}
	wakeAll := func(any) {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		for dependent := range watch.dependents {
			w.queue.Add(reconcile.Request{NamespacedName: dependent})
		}
	}
	store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: toolscache.NewListWatchFromClient(w.core, "secrets", key.Namespace, fields.OneTermEqualSelector("metadata.name", key.Name)),
		ObjectType:    &corev1.Secret{},
		Handler:       toolscache.ResourceEventHandlerFuncs{AddFunc: wakeAll, DeleteFunc: wakeAll, UpdateFunc: func(_, now any) { wakeAll(now) }},
	})
	ctx, stop := context.WithCancel(w.ctx)
	go informer.RunWithContext(ctx)
	watch.store, watch.hasSynced, watch.stop = store, informer.HasSynced, stop
	return watch
}

// Prune drops the Secrets that the dependent has not asked for since the last call. A controller calls it after each pass.
func (w *SecretWatcher) Prune(dependent types.NamespacedName) {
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

// Forget drops all the Secrets of a dependent that has gone.
func (w *SecretWatcher) Forget(dependent types.NamespacedName) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for key := range w.uses[dependent] {
		w.drop(dependent, key)
	}
	delete(w.uses, dependent)
}

// drop ends the watch unless another dependent needs it.
func (w *SecretWatcher) drop(dependent, key types.NamespacedName) {
	delete(w.uses[dependent], key)
	watch := w.watches[key]
	watch.dependents.Delete(dependent)
	if watch.dependents.Len() == 0 {
		watch.stop()
		delete(w.watches, key)
	}
}
