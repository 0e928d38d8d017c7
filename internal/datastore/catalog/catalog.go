// Package catalog turns a DataStore object into a Store, and keeps one connection to each.
package catalog

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// loginLife is how long a connection is used before it is replaced, well before its certificate expires.
const loginLife = 30 * 24 * time.Hour

// A Catalog is safe for concurrent use.
type Catalog struct {
	host kube.Host

	mutex sync.Mutex
	open  map[string]connection
}

// A Store is a ready DataStore.
type Store struct {
	datastore.Store
	UID types.UID
}

type connection struct {
	store *etcd.Store
	ca    string
	since time.Time
}

// New makes a catalog of the host's DataStores.
func New(host kube.Host) *Catalog { return &Catalog{host: host, open: map[string]connection{}} }

// Ready returns the store of that name if it is ready, and otherwise a verdict with the store's own reason.
func (c *Catalog) Ready(ctx context.Context, name string) (Store, error) {
	store, err := kube.Fetch[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil {
		return Store{}, err
	}
	if store == nil {
		return Store{}, plane.Stall(plane.ReasonDataStoreNotFound, "DataStore %s does not exist. Create it, or restore it if it held this cluster's data.", name)
	}
	ready := meta.FindStatusCondition(store.Status.Conditions, hangarv1.ReadyCondition)
	switch {
	case ready == nil:
		return Store{}, plane.Wait(plane.ReasonWaitingForDataStore, "DataStore %s is being set up.", name)
	case ready.Status == metav1.ConditionTrue:
		opened, err := c.Etcd(ctx, store)
		return Store{Store: opened, UID: store.UID}, err
	case meta.IsStatusConditionTrue(store.Status.Conditions, hangarv1.StalledCondition):
		return Store{}, plane.Stall(plane.Reason(ready.Reason), "DataStore %s is not ready. %s", name, ready.Message)
	case slices.Contains(unanswered, plane.Reason(ready.Reason)) && c.hasFormed(ctx, store):
		return Store{}, plane.Retry(plane.Reason(ready.Reason), "DataStore %s is down. %s", name, ready.Message)
	default:
		return Store{}, plane.Wait(plane.ReasonWaitingForDataStore, "DataStore %s is not ready. %s", name, ready.Message)
	}
}

// unanswered are the reasons of a store whose pods are ready, and that fails its requests. That is no wait for a pod.
var unanswered = []plane.Reason{plane.ReasonNoSuchHost, plane.ReasonConnectionRefused, plane.ReasonTimedOut, plane.ReasonWrongCertificate, plane.ReasonNotReady}

func (c *Catalog) hasFormed(ctx context.Context, store *hangarv1.DataStore) bool {
	keys, err := managed.For(store).ReadKeys(ctx, c.host)
	return err == nil && keys.Formed
}

// WithSpace adds to a tenant's verdict that its store is full, or nearly so.
func (c *Catalog) WithSpace(ctx context.Context, name string, verdict plane.Verdict) plane.Verdict {
	store, err := kube.Cached[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil || store == nil {
		return verdict
	}
	switch space := meta.FindStatusCondition(store.Status.Conditions, hangarv1.SpaceAvailableCondition); {
	case space != nil && space.Reason == string(plane.ReasonSpaceAlarm):
		return plane.Stall(plane.ReasonSpaceAlarm, "In DataStore %s, %s", name, space.Message)
	case space != nil && space.Reason == string(plane.ReasonQuotaNear) && verdict.IsDone():
		return plane.Succeed(plane.ReasonQuotaNear, "%s %s", verdict.Message, space.Message)
	}
	return verdict
}

// EnsureDefault creates the default DataStore if it is absent.
func (c *Catalog) EnsureDefault(ctx context.Context) error {
	store, err := kube.Fetch[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: hangarv1.DefaultDataStore})
	if store != nil || err != nil {
		return err
	}
	store = &hangarv1.DataStore{
		ObjectMeta: metav1.ObjectMeta{Name: hangarv1.DefaultDataStore},
		Spec:       hangarv1.DataStoreSpec{Managed: &hangarv1.ManagedEtcd{}},
	}
	return kube.Explain(client.IgnoreAlreadyExists(c.host.Client.Create(ctx, store)), store)
}

// Etcd returns the administrator's connection to a store, ready or not. Its certificate exists only in memory.
func (c *Catalog) Etcd(ctx context.Context, store *hangarv1.DataStore) (*etcd.Store, error) {
	members := managed.For(store)
	keys, err := members.ReadKeys(ctx, c.host)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if open, ok := c.open[store.Name]; ok && open.ca == keys.CA.Pin() && time.Since(open.since) < loginLife {
		return open.store, nil
	}
	c.close(ctx, store.Name)

	now := time.Now()
	root, err := pki.Leaf{Issuer: keys.CA, User: etcd.RootUser}.Issue(now)
	if err != nil {
		return nil, err
	}
	opened, err := etcd.Open(c.host.Network, members.Address(), keys.CA, root)
	if err != nil {
		return nil, err
	}
	c.open[store.Name] = connection{store: opened, ca: keys.CA.Pin(), since: now}
	return opened, nil
}

// Forget closes the connection to a store that has gone.
func (c *Catalog) Forget(ctx context.Context, name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.close(ctx, name)
}

func (c *Catalog) close(ctx context.Context, name string) {
	if open, ok := c.open[name]; ok {
		if err := open.store.Close(); err != nil {
			log.FromContext(ctx).V(1).Info("Closing a connection failed", "dataStore", name, "error", err)
		}
		delete(c.open, name)
	}
}

// Start implements manager.Runnable: it closes every connection when the manager stops.
func (c *Catalog) Start(ctx context.Context) error {
	<-ctx.Done()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for name := range c.open {
		c.close(ctx, name)
	}
	return nil
}

// HoldsNothing says whether a store has never been ready, and so has no claim to release. Its volumes outlive its object.
func (c *Catalog) HoldsNothing(ctx context.Context, name string) (bool, error) {
	formed, err := managed.Etcd{Store: name}.HasFormed(ctx, c.host)
	return !formed, err
}

// Sweep erases the data that was kept for Clusters which have gone since.
func (c *Catalog) Sweep(ctx context.Context, store Store) error {
	left, err := store.Left(ctx)
	for owner, heir := range left {
		if err != nil || heir.DataStore != store.UID {
			continue
		}
		// The cache spares the request for a Cluster that it holds. A manager for one namespace cannot ask it about others.
		key := types.NamespacedName{Namespace: heir.Namespace, Name: heir.Cluster}
		cluster, _ := kube.Cached[clusterv1.Cluster](ctx, c.host, key)
		if cluster == nil {
			cluster, err = kube.Fresh[clusterv1.Cluster](ctx, c.host, key)
		}
		if cluster == nil && err == nil {
			err = store.Release(ctx, owner)
		}
	}
	return err
}
