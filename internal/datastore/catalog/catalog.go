// Package catalog turns a DataStore object into a Store, and keeps one connection to each.
package catalog

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/datastore/sql"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/pool"
)

// A Catalog knows every DataStore. It is safe for concurrent use.
type Catalog struct {
	// SecretWatcher watches the Secrets that DataStores name. Its events are for the DataStores' controller.
	SecretWatcher *kube.SecretWatcher
	host          kube.Host
	mirror        plane.Mirror

	mutex      sync.Mutex
	open       map[string]*connection
	placements placements
}

// A Store is a DataStore, and the administrator's connection to it.
type Store struct {
	datastore.Store
	// Etcd or SQL is the same store, for the upkeep that only that kind has. The other is nil.
	Etcd *etcd.Store
	SQL  *sql.Store

	Name string
	UID  types.UID
	Spec hangarv1.DataStoreSpec
	// Access changes when what tenants are given does.
	Access string
	// ca is the pin of the authority that signs its tenants' certificates.
	ca string
}

// TenantQuota is that of the spec in bytes, or zero.
func (s Store) TenantQuota() int64 {
	if s.Spec.TenantQuota == nil {
		return 0
	}
	return s.Spec.TenantQuota.Value()
}

// New makes a catalog of the host's DataStores.
func New(host kube.Host, watcher *kube.SecretWatcher, mirror plane.Mirror) *Catalog {
	return &Catalog{SecretWatcher: watcher, host: host, mirror: mirror, open: map[string]*connection{}, placements: placements{recent: map[types.NamespacedName]placement{}}}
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

// ReadyFor is Ready for a control plane that wants its data there. It makes the default store, unless the data must be in it already.
func (c *Catalog) ReadyFor(ctx context.Context, id plane.Identity, name string, hasData bool) (Store, error) {
	isOutOfReach := id.Hosting != nil && c.isManagedOrDefault(ctx, name)
	if isOutOfReach {
		return Store{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.deployment.externalClusterReference needs a DataStore that the other cluster can reach, and %s is a managed etcd.", name)
	}
	if name == hangarv1.DefaultDataStore && !hasData {
		if err := c.ensureDefault(ctx); err != nil {
			return Store{}, err
		}
	}
	store, err := c.Ready(ctx, name)
	if err != nil {
		return store, err
	}
	return store, checkAllowed(ctx, store, id)
}

// checkAllowed stalls if the store is not open to the control plane. One that lists no namespace keeps the tenants that it has.
func checkAllowed(ctx context.Context, store Store, id plane.Identity) error {
	if pool.Allows(store.Name, store.Spec, id.Namespace) {
		return nil
	}
	if len(store.Spec.AllowedNamespaces) == 0 {
		isTenant, err := store.HasTenant(ctx, id.Self().String())
		if err != nil || isTenant {
			return err
		}
	}
	return plane.Stall(v1alpha2.ReasonNamespaceNotAllowed, "DataStore %s does not list the namespace %s in spec.allowedNamespaces.", store.Name, id.Namespace)
}

func (c *Catalog) isManagedOrDefault(ctx context.Context, name string) bool {
	store, err := kube.GetCachedOrLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if store != nil {
		return store.Spec.Managed != nil
	}
	return err == nil && name == hangarv1.DefaultDataStore
}

// Overrides returns a placement's other stores, by resource. The API server has one certificate and one CA for all.
func (c *Catalog) Overrides(ctx context.Context, id plane.Identity, main Store, placement plane.Placement) (map[string]Store, error) {
	stores := map[string]Store{}
	for _, resource := range slices.Sorted(maps.Keys(placement.Overrides)) {
		store, err := c.ReadyFor(ctx, id, placement.Overrides[resource], true)
		if err != nil {
			return nil, err
		}
		stores[resource] = store
		areTwoEtcds := store.Name != main.Name && store.Etcd != nil && main.Etcd != nil
		if !areTwoEtcds || store.ca != main.ca {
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

// ReadyUnlessEmpty is Ready for erasing. It returns nil and no error for a store that is not ready, and cannot hold anyone's data.
func (c *Catalog) ReadyUnlessEmpty(ctx context.Context, name string) (*Store, error) {
	store, notReady := c.Ready(ctx, name)
	if notReady == nil {
		return &store, nil
	}
	isEmpty, err := c.holdsNothing(ctx, name)
	if err == nil && isEmpty {
		return nil, nil
	}
	return nil, notReady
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

// holdsNothing says whether a store has never been ready, and so has no claim to release. A managed one's volumes outlive its object.
func (c *Catalog) holdsNothing(ctx context.Context, name string) (bool, error) {
	store, err := kube.GetLive[hangarv1.DataStore](ctx, c.host, types.NamespacedName{Name: name})
	if err != nil {
		return false, err
	}
	if store != nil && store.Spec.Managed == nil {
		return !metav1.HasAnnotation(store.ObjectMeta, hangarv1.ServedAnnotation), nil
	}
	members := managed.Etcd{Store: name}
	if store != nil {
		members = managed.For(store)
	}
	formed, err := members.HasFormed(ctx, c.host)
	return !formed, err
}

// Sweep erases the data that was kept for Clusters which have gone since, and the bridges that a dead manager has left.
func (c *Catalog) Sweep(ctx context.Context, store Store) error {
	if err := c.bridges(store.Name).Sweep(ctx); err != nil {
		return err
	}
	left, err := store.Left(ctx)
	for owner, keptFor := range left {
		if err != nil || keptFor.DataStore != store.UID {
			continue
		}
		// The cache spares the request for a Cluster that it holds. A manager for one namespace cannot ask it about others.
		key := types.NamespacedName{Namespace: keptFor.Namespace, Name: keptFor.Cluster}
		cluster, _ := kube.GetCached[clusterv1.Cluster](ctx, c.host, key)
		if cluster == nil {
			cluster, err = kube.GetLive[clusterv1.Cluster](ctx, c.host, key)
		}
		if cluster == nil && err == nil {
			_, err = store.Release(ctx, owner)
		}
	}
	return err
}
