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

// A Follower watches users' Secrets, each by its one name, so that depending on one costs neither a poll
// nor a cache of all Secrets. It is a source of events for the controller whose objects depend on them.
type Follower struct {
	core rest.Interface

	mutex   sync.Mutex
	watch   func(secret types.NamespacedName) *followed
	watches map[types.NamespacedName]*followed
	// secrets are those that each dependent follows.
	secrets map[types.NamespacedName][]types.NamespacedName
}

// followed is one Secret's watch, however many depend on it.
type followed struct {
	store      toolscache.Store
	synced     func() bool
	stop       context.CancelFunc
	dependents sets.Set[types.NamespacedName]
	wake       func(dependent types.NamespacedName)
}

// NewFollower takes a client of the core API group.
func NewFollower(core rest.Interface) *Follower {
	return &Follower{core: core, watches: map[types.NamespacedName]*followed{}, secrets: map[types.NamespacedName][]types.NamespacedName{}}
}

// Start implements source.Source.
func (f *Follower) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.watch = func(secret types.NamespacedName) *followed {
		watch := &followed{
			dependents: sets.New[types.NamespacedName](),
			wake:       func(dependent types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: dependent}) },
		}
		wakeAll := func(any) {
			f.mutex.Lock()
			defer f.mutex.Unlock()
			for dependent := range watch.dependents {
				watch.wake(dependent)
			}
		}
		store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
			ListerWatcher: toolscache.NewListWatchFromClient(f.core, "secrets", secret.Namespace, fields.OneTermEqualSelector("metadata.name", secret.Name)),
			ObjectType:    &corev1.Secret{},
			Handler:       toolscache.ResourceEventHandlerFuncs{AddFunc: wakeAll, DeleteFunc: wakeAll, UpdateFunc: func(_, now any) { wakeAll(now) }},
		})
		ctx, stop := context.WithCancel(ctx)
		go informer.RunWithContext(ctx)
		watch.store, watch.synced, watch.stop = store, informer.HasSynced, stop
		return watch
	}
	return nil
}

// Secret returns a Secret that either Hangar or a user may have made, or nil. A user's is followed from then on.
func (f *Follower) Secret(ctx context.Context, h Host, dependent, key types.NamespacedName) (*corev1.Secret, error) {
	if secret, _ := f.known(dependent, key); secret != nil {
		return secret, nil
	}
	secret, err := Fetch[corev1.Secret](ctx, h, key)
	if secret != nil && secret.Labels[plane.OwnerLabel] == "" {
		f.Follow(dependent, key)
	}
	return secret, err
}

// Theirs returns a Secret that only a user makes, or nil. It is followed from then on, whether or not it exists.
func (f *Follower) Theirs(ctx context.Context, h Host, dependent, key types.NamespacedName) (*corev1.Secret, error) {
	if secret, isKnown := f.known(dependent, key); isKnown {
		return secret, nil
	}
	f.Follow(dependent, key)
	return Fresh[corev1.Secret](ctx, h, key)
}

func (f *Follower) known(dependent, key types.NamespacedName) (secret *corev1.Secret, isKnown bool) {
	f.mutex.Lock()
	watch := f.watches[key]
	isFollowed := watch != nil && watch.dependents.Has(dependent)
	f.mutex.Unlock() // the informer holds a lock of its own while it takes this one
	if !isFollowed || !watch.synced() {
		return nil, false
	}
	item, _, _ := watch.store.GetByKey(key.String()) // this store cannot fail
	secret, _ = item.(*corev1.Secret)
	return secret.DeepCopy(), true
}

// Follow wakes the dependent whenever the Secret comes, changes or goes.
func (f *Follower) Follow(dependent, key types.NamespacedName) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	watch := f.watches[key]
	switch {
	case f.watch == nil || watch != nil && watch.dependents.Has(dependent):
		return
	case watch == nil:
		watch = f.watch(key)
		f.watches[key] = watch
	default: // the Secret may have changed since the dependent read it, and that event has passed
		watch.wake(dependent)
	}
	watch.dependents.Insert(dependent)
	f.secrets[dependent] = append(f.secrets[dependent], key)
}

// Forget is for a dependent that has gone. It ends the watches that no other needs.
func (f *Follower) Forget(dependent types.NamespacedName) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, key := range f.secrets[dependent] {
		if watch := f.watches[key]; watch.dependents.Delete(dependent).Len() == 0 {
			watch.stop()
			delete(f.watches, key)
		}
	}
	delete(f.secrets, dependent)
}
