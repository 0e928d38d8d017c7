// Package catalog turns a DataStore object into a Store, and keeps one connection to each.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/datastore/sql"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// loginLife is how long a connection is used before it is replaced, well before its certificate expires.
const loginLife = 30 * 24 * time.Hour

// A Catalog is safe for concurrent use.
type Catalog struct {
	// SecretWatcher watches the Secrets that DataStores name. Its events are for the DataStores' controller.
	SecretWatcher *kube.SecretWatcher
	host          kube.Host
	mirror        plane.Mirror

	mutex sync.Mutex
	open  map[string]connection
}

// A Store is a DataStore, and the administrator's connection to it.
type Store struct {
	datastore.Store
	Name string
	UID  types.UID
	Spec hangarv1.DataStoreSpec
	// Access changes when what tenants are given does.
	Access string
	// ca is the pin of the authority that signs its tenants' certificates.
	ca string
}

type connection struct {
	Store
	// settings is a digest of all that it was opened with.
	settings string
	since    time.Time
}

// New makes a catalog of the host's DataStores.
func New(host kube.Host, follower *kube.SecretWatcher, mirror plane.Mirror) *Catalog {
	return &Catalog{SecretWatcher: follower, host: host, mirror: mirror, open: map[string]connection{}}
}

// Ready returns the store of that name if it is ready, and otherwise a verdict with the store's own reason.
func (c *Catalog) Ready(ctx context.Context, name string) (Store, error) {
	store, err := kube.GetCachedOrLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil {
		return Store{}, err
	}
	if store == nil {
		return Store{}, plane.Stall(v1alpha2.ReasonDataStoreNotFound, "DataStore %s does not exist. Create it, or restore it if it held this cluster's data.", name)
	}
	ready := meta.FindStatusCondition(store.Status.Conditions, hangarv1.ReadyCondition)
	switch {
	case ready == nil:
		return Store{}, plane.Wait(v1alpha2.ReasonWaitingForDataStore, "DataStore %s is being set up.", name)
	case ready.Status == metav1.ConditionTrue:
		opened, err := c.Open(ctx, store)
		if err == nil && store.Spec.Managed == nil && opened.Access != store.Status.Access {
			return Store{}, plane.Wait(v1alpha2.ReasonWaitingForDataStore, "DataStore %s has changed, and is being checked.", name)
		}
		return opened, err
	case meta.IsStatusConditionTrue(store.Status.Conditions, hangarv1.StalledCondition):
		return Store{}, plane.Stall(v1alpha2.Reason(ready.Reason), "DataStore %s is not ready. %s", name, ready.Message)
	case slices.Contains(unanswered, v1alpha2.Reason(ready.Reason)) && c.hasFormed(ctx, store):
		return Store{}, plane.Retry(v1alpha2.Reason(ready.Reason), "DataStore %s is down. %s", name, ready.Message)
	default:
		return Store{}, plane.Wait(v1alpha2.ReasonWaitingForDataStore, "DataStore %s is not ready. %s", name, ready.Message)
	}
}

// For is Ready for a control plane that wants its data there. It makes the default store, unless the data must be in it already.
func (c *Catalog) For(ctx context.Context, id plane.Identity, name string, hasData bool) (Store, error) {
	if id.Hosting != nil && c.isManagedOrDefault(ctx, name) {
		return Store{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.deployment.externalClusterReference needs a DataStore that the other cluster can reach, and %s is a managed etcd.", name)
	}
	if name == hangarv1.DefaultDataStore && !hasData {
		if err := c.ensureDefault(ctx); err != nil {
			return Store{}, err
		}
	}
	store, err := c.Ready(ctx, name)
	if err == nil && !allows(store.Spec.AllowedNamespaces, id.Namespace) {
		return Store{}, plane.Stall(v1alpha2.ReasonNamespaceNotAllowed, "DataStore %s does not list the namespace %s in spec.allowedNamespaces.", name, id.Namespace)
	}
	return store, err
}

func (c *Catalog) isManagedOrDefault(ctx context.Context, name string) bool {
	store, err := kube.GetCachedOrLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	return store != nil && store.Spec.Managed != nil || store == nil && err == nil && name == hangarv1.DefaultDataStore
}

// Overrides returns a placement's other stores, by resource. The API server has one certificate and one CA for all.
func (c *Catalog) Overrides(ctx context.Context, id plane.Identity, main Store, placement plane.Placement) (map[string]Store, error) {
	stores := map[string]Store{}
	for _, resource := range slices.Sorted(maps.Keys(placement.Overrides)) {
		store, err := c.For(ctx, id, placement.Overrides[resource], true)
		if err != nil {
			return nil, err
		}
		if stores[resource] = store; store.Name == main.Name || store.Spec.Driver != hangarv1.DriverEtcd || main.Spec.Driver != hangarv1.DriverEtcd || store.ca != main.ca {
			return nil, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.dataStoreOverrides needs DataStores %s and %s to be two etcds with the same CA.", main.Name, store.Name)
		}
	}
	return stores, nil
}

// IsGivenUp says whether a store is absent, or is being deleted.
func (c *Catalog) IsGivenUp(ctx context.Context, name string) bool {
	store, err := kube.GetCachedOrLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	return err == nil && (store == nil || store.DeletionTimestamp != nil)
}

// With uses a store if it is ready, and does nothing if it cannot hold anyone's data.
func (c *Catalog) With(ctx context.Context, name string, use func(Store) error) error {
	store, err := c.Ready(ctx, name)
	if err == nil {
		return use(store)
	}
	if empty, lookErr := c.HoldsNothing(ctx, name); lookErr == nil && empty {
		return nil
	}
	return err
}

func allows(entries []string, namespace string) bool {
	return len(entries) == 0 || slices.ContainsFunc(entries, func(entry string) bool {
		start, isPattern := strings.CutSuffix(entry, "*")
		return entry == namespace || isPattern && strings.HasPrefix(namespace, start)
	})
}

// IsExternal says whether the store is known to be one that other clusters can reach.
func (c *Catalog) IsExternal(ctx context.Context, name string) bool {
	store, _ := kube.GetCached[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name}) // without it, nothing is known
	return store != nil && store.Spec.Managed == nil
}

// unanswered are the reasons of a store whose pods are ready, and that fails its requests. That is no wait for a pod.
var unanswered = []v1alpha2.Reason{v1alpha2.ReasonNoSuchHost, v1alpha2.ReasonConnectionRefused, v1alpha2.ReasonTimedOut, v1alpha2.ReasonWrongCertificate, v1alpha2.ReasonNotReady, v1alpha2.ReasonDataStoreRefuses}

func (c *Catalog) hasFormed(ctx context.Context, store *hangarv1.DataStore) bool {
	if store.Spec.Managed == nil {
		return true
	}
	keys, err := managed.For(store).ReadKeys(ctx, c.host)
	return err == nil && keys.Formed
}

// WithSpace adds to a tenant's verdict that its store is full, or nearly so.
func (c *Catalog) WithSpace(ctx context.Context, name string, verdict plane.Verdict) plane.Verdict {
	store, err := kube.GetCached[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil || store == nil {
		return verdict
	}
	switch space := meta.FindStatusCondition(store.Status.Conditions, hangarv1.SpaceAvailableCondition); {
	case space != nil && space.Reason == string(v1alpha2.ReasonSpaceAlarm):
		return plane.Stall(v1alpha2.ReasonSpaceAlarm, "In DataStore %s, %s", name, space.Message)
	case space != nil && space.Reason == string(v1alpha2.ReasonQuotaNear) && verdict.IsDone():
		return plane.Succeed(v1alpha2.ReasonQuotaNear, "%s %s", verdict.Message, space.Message)
	}
	return verdict
}

func (c *Catalog) ensureDefault(ctx context.Context) error {
	store, err := kube.GetCachedOrLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: hangarv1.DefaultDataStore})
	if store != nil || err != nil {
		return err
	}
	store = &hangarv1.DataStore{
		ObjectMeta: metav1.ObjectMeta{Name: hangarv1.DefaultDataStore},
		Spec:       hangarv1.DataStoreSpec{Managed: &hangarv1.ManagedEtcd{}},
	}
	return kube.WriteError(client.IgnoreAlreadyExists(c.host.Client.Create(ctx, store)), store)
}

// Open returns the administrator's connection to a store, ready or not.
func (c *Catalog) Open(ctx context.Context, store *hangarv1.DataStore) (Store, error) {
	access, err := c.accessTo(ctx, store)
	if err != nil {
		return Store{}, err
	}
	sqlSettings, err := json.Marshal(store.Spec.SQL)
	if err != nil {
		return Store{}, fmt.Errorf("encoding spec.sql: %w", err)
	}
	given := kube.Digest(fmt.Append(nil, access.Endpoints, access.Issuer != nil), access.Credential.CA)
	settings := kube.Digest([]byte(given), []byte(store.UID), access.Credential.Client.Cert, []byte(access.User), []byte(access.Password), sqlSettings)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	open, ok := c.open[store.Name]
	if !ok || open.settings != settings || time.Since(open.since) > loginLife {
		c.close(ctx, store.Name)
		open = connection{Store: Store{Name: store.Name, UID: store.UID, Access: given}, settings: settings, since: time.Now()}
		if open.Store.Store, err = c.connect(store, access); err != nil {
			return Store{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.tlsConfig cannot be used: %v.", err)
		}
		if access.Issuer != nil {
			open.ca = access.Issuer.Pin()
		}
		c.open[store.Name] = open
	}
	open.Spec = store.Spec
	return open.Store, nil
}

func (c *Catalog) connect(store *hangarv1.DataStore, access datastore.Access) (_ datastore.Store, err error) {
	if store.Spec.Managed != nil { // the administrator's certificate exists only in memory
		if access.Credential.Client, err = (pki.Leaf{Issuer: *access.Issuer, User: etcd.RootUser}).Issue(time.Now()); err != nil {
			return nil, err
		}
	}
	if store.Spec.Driver == hangarv1.DriverEtcd {
		opened, err := etcd.Open(c.host.Network, access, store.Spec.Managed != nil)
		if err != nil {
			return nil, err
		}
		opened.Siblings = func(ctx context.Context) map[string]*etcd.Store {
			return c.etcdsThatTrust(ctx, *access.Issuer, store.Name)
		}
		return opened, nil
	}
	settings := ptr.Deref(store.Spec.SQL, hangarv1.SQLSettings{})
	bridges := c.bridges(store.Name)
	bridges.Resources = settings.Resources
	return sql.Open(c.host.Network, store.Spec.Driver, access, settings.ConnectionLimit, bridges.Open)
}

// etcdsThatTrust leaves out a store that is down and has been given up, or its loss would keep every new tenant out of the others.
func (c *Catalog) etcdsThatTrust(ctx context.Context, ca pki.Authority, except string) map[string]*etcd.Store {
	stores := map[string]*etcd.Store{}
	c.mutex.Lock()
	for name, open := range c.open {
		if store, isEtcd := open.Store.Store.(*etcd.Store); isEtcd && name != except && store.Trusts(ca) {
			stores[name] = store
		}
	}
	c.mutex.Unlock()
	maps.DeleteFunc(stores, func(name string, _ *etcd.Store) bool {
		_, err := c.Ready(ctx, name)
		return err != nil && c.IsGivenUp(ctx, name)
	})
	return stores
}

func (c *Catalog) bridges(store string) kine.Bridges {
	return kine.Bridges{Host: c.host, Store: store, Image: c.mirror.KineImage()}
}

// Forget closes the connection to a store that has gone.
func (c *Catalog) Forget(ctx context.Context, name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.close(ctx, name)
	c.SecretWatcher.Forget(types.NamespacedName{Name: name})
}

func (c *Catalog) close(ctx context.Context, name string) {
	if open, ok := c.open[name]; ok {
		if err := open.Close(); err != nil {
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

// HoldsNothing says whether a store has never been ready, and so has no claim to release. A managed one's volumes outlive its object.
func (c *Catalog) HoldsNothing(ctx context.Context, name string) (bool, error) {
	store, err := kube.GetLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil || store != nil && store.Spec.Managed == nil {
		return err == nil && !metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation), err
	}
	formed, err := managed.Etcd{Store: name}.HasFormed(ctx, c.host)
	return !formed, err
}

// Sweep erases the data that was kept for Clusters which have gone since, and the bridges that a dead manager has left.
func (c *Catalog) Sweep(ctx context.Context, store Store) error {
	if err := c.bridges(store.Name).Sweep(ctx); err != nil {
		return err
	}
	left, err := store.Left(ctx)
	for owner, heir := range left {
		if err != nil || heir.DataStore != store.UID {
			continue
		}
		// The cache spares the request for a Cluster that it holds. A manager for one namespace cannot ask it about others.
		key := types.NamespacedName{Namespace: heir.Namespace, Name: heir.Cluster}
		cluster, _ := kube.GetCached[clusterv1.Cluster](ctx, c.host, key)
		if cluster == nil {
			cluster, err = kube.GetLive[clusterv1.Cluster](ctx, c.host, key)
		}
		if cluster == nil && err == nil {
			err = store.Release(ctx, owner)
		}
	}
	return err
}
