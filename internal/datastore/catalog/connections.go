package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/datastore/sql"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// loginLife is how long a connection is used before it is replaced, well before its certificate expires.
const loginLife = 30 * 24 * time.Hour

// A connection is the administrator's way into one store. The Catalog's mutex guards it.
type connection struct {
	store Store
	// settings is a digest of all that it was opened with.
	settings string
	since    time.Time
	// users counts the passes and tasks that have it. A retired one is closed when the last of them ends.
	users     int
	isRetired bool
}

// Open returns the administrator's connection to a store, ready or not.
// It stays open until the context ends, even if the store's credential is replaced meanwhile.
func (c *Catalog) Open(ctx context.Context, store *hangarv1.DataStore) (Store, error) {
	access, err := c.accessTo(ctx, store)
	if err != nil {
		return Store{}, err
	}
	sqlSettings, err := json.Marshal(store.Spec.SQL)
	if err != nil {
		return Store{}, fmt.Errorf("encoding spec.sql: %w", err)
	}
	given := kube.Digest(fmt.Append(nil, access.Endpoints, access.Issuer != nil, access.IsPlainText, access.VerifiesCAOnly), access.Credential.CA)
	settings := kube.Digest([]byte(given), []byte(store.UID), access.Credential.Client.Cert, []byte(access.User), []byte(access.Password), sqlSettings)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	open := c.open[store.Name]
	if open == nil || open.settings != settings || time.Since(open.since) > loginLife {
		c.retire(store.Name)
		connected, err := c.connect(store, access)
		if err != nil {
			return Store{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.tlsConfig cannot be used: %v.", err)
		}
		connected.Access = given
		open = &connection{store: connected, settings: settings, since: time.Now()}
		c.open[store.Name] = open
	}
	c.useUntilDone(ctx, open)
	opened := open.store
	opened.Spec = store.Spec
	opened.SetMaxTenants(store.Spec.MaxTenants)
	return opened, nil
}

func (c *Catalog) connect(object *hangarv1.DataStore, access datastore.Access) (store Store, err error) {
	store = Store{Name: object.Name, UID: object.UID}
	if access.Issuer != nil {
		store.ca = access.Issuer.Pin()
	}
	isManaged := object.Spec.Managed != nil
	if isManaged { // the administrator's certificate exists only in memory
		access.Credential.Client, err = pki.Leaf{Issuer: *access.Issuer, User: etcd.RootUser}.Issue(time.Now())
		if err != nil {
			return Store{}, err
		}
	}
	owners := controlPlanes{host: c.host}
	if !isManaged {
		owners.home = object.UID
	}
	if object.Spec.Driver == hangarv1.DriverEtcd {
		store.Etcd, err = etcd.Open(c.host.Network, access, owners, isManaged)
		if err != nil {
			return Store{}, err
		}
		store.Store = store.Etcd
		return store, nil
	}
	settings := ptr.Deref(object.Spec.SQL, hangarv1.SQLSettings{})
	bridges := c.bridges(object.Name)
	bridges.Resources = settings.Resources
	store.SQL, err = sql.Open(c.host.Network, object.Spec.Driver, access, owners, settings.ConnectionLimit, bridges.Open)
	store.Store = store.SQL
	if err == nil && access.Issuer != nil {
		store.SQL.IsEtcdsUser = func(ctx context.Context, tenant datastore.Tenant) (bool, error) {
			return c.isEtcdsUser(ctx, *access.Issuer, tenant)
		}
	}
	return store, err
}

// isEtcdsUser says whether a certificate of that CA, for the tenant's user, would be someone else's login at an external etcd.
// It fails if any cannot say, unless that one is being deleted: its loss must not keep new tenants out for good.
func (c *Catalog) isEtcdsUser(ctx context.Context, ca pki.Authority, tenant datastore.Tenant) (bool, error) {
	if tenant.User == etcd.RootUser { // an etcd may be added later
		return true, nil
	}
	var all hangarv1.DataStoreList
	if err := c.host.Client.List(ctx, &all); err != nil {
		return false, fmt.Errorf("listing DataStores: %w", err)
	}
	for _, object := range all.Items {
		if object.Spec.Driver != hangarv1.DriverEtcd || object.Spec.Managed != nil {
			continue
		}
		other, err := c.Open(ctx, &object)
		isOthers := false
		if err == nil && other.Etcd.Trusts(ca) {
			isOthers, err = other.Etcd.IsOthersUser(ctx, tenant)
		}
		if err != nil && object.DeletionTimestamp == nil {
			return false, plane.Retry(v1alpha2.ReasonWaitingForDataStore, "DataStore %s may have the same CA, and cannot say whether the user's name is free. If it is lost, delete it.", object.Name)
		}
		if isOthers {
			return true, nil
		}
	}
	return false, nil
}

func (c *Catalog) bridges(store string) kine.Bridges {
	return kine.Bridges{Host: c.host, Store: store, Image: c.mirror.KineImage()}
}

// useUntilDone counts a user until its context ends. The caller holds the mutex.
func (c *Catalog) useUntilDone(ctx context.Context, open *connection) {
	open.users++
	context.AfterFunc(ctx, func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		open.users--
		open.closeIfUnused()
	})
}

// retire hands a store's connection out no more. The caller holds the mutex.
func (c *Catalog) retire(name string) {
	if open := c.open[name]; open != nil {
		delete(c.open, name)
		open.isRetired = true
		if open.store.Etcd != nil { // a transfer may keep it open, and its successor has a guard of its own
			open.store.Etcd.StopGuard()
		}
		open.closeIfUnused()
	}
}

func (c *connection) closeIfUnused() {
	if c.isRetired && c.users == 0 {
		_ = c.store.Close() // no one is left to care
	}
}

// StopGuard leaves a store's tenants to another manager.
func (c *Catalog) StopGuard(name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if open := c.open[name]; open != nil && open.store.Etcd != nil {
		open.store.Etcd.StopGuard()
	}
}

// Forget ends the connection to a store that has gone.
func (c *Catalog) Forget(name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.retire(name)
	c.SecretWatcher.Forget(types.NamespacedName{Name: name})
}

// Start implements manager.Runnable: it ends every connection when the manager stops.
func (c *Catalog) Start(ctx context.Context) error {
	<-ctx.Done()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for name := range c.open {
		c.retire(name)
	}
	return nil
}
