package kube

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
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
	watch   func(dependent, secret types.NamespacedName) followed
	watches map[types.NamespacedName]map[types.NamespacedName]followed
}

type followed struct {
	store  toolscache.Store
	synced func() bool
	stop   context.CancelFunc
}

// NewFollower takes a client of the core API group.
func NewFollower(core rest.Interface) *Follower {
	return &Follower{core: core, watches: map[types.NamespacedName]map[types.NamespacedName]followed{}}
}

// Start implements source.Source.
func (f *Follower) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.watch = func(dependent, secret types.NamespacedName) followed {
		wake := func(any) { queue.Add(reconcile.Request{NamespacedName: dependent}) }
		store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
			ListerWatcher: toolscache.NewListWatchFromClient(f.core, "secrets", secret.Namespace, fields.OneTermEqualSelector("metadata.name", secret.Name)),
			ObjectType:    &corev1.Secret{},
			Handler:       toolscache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, now any) { wake(now) }},
		})
		ctx, stop := context.WithCancel(ctx)
		go informer.RunWithContext(ctx)
		return followed{store: store, synced: informer.HasSynced, stop: stop}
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
	defer f.mutex.Unlock()
	watch, ok := f.watches[dependent][key]
	if !ok || !watch.synced() {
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
	if _, ok := f.watches[dependent][key]; ok || f.watch == nil {
		return
	}
	if f.watches[dependent] == nil {
		f.watches[dependent] = map[types.NamespacedName]followed{}
	}
	f.watches[dependent][key] = f.watch(dependent, key)
}

// Forget ends the watches of a dependent that has gone.
func (f *Follower) Forget(dependent types.NamespacedName) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, watch := range f.watches[dependent] {
		watch.stop()
	}
	delete(f.watches, dependent)
}
