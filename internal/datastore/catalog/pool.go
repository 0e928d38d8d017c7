package catalog

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/pool"
)

// This file gathers what the package pool decides on.

// StoreIndex finds cached control planes by the stores that they use or want.
const StoreIndex = "dataStore"

// cacheLag outlasts the time that a choice takes to show in the cached control plane.
const cacheLag = time.Minute

// IndexByStore adds StoreIndex to a cache.
func IndexByStore(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &v1alpha2.KamajiControlPlane{}, StoreIndex, func(object client.Object) []string {
		kcp, _ := object.(*v1alpha2.KamajiControlPlane)
		if record, _ := plane.ReadRecord(kcp.Annotations); record.Engine == v1alpha2.EngineKamaji {
			return record.Stores // those in its spec are Kamaji's own, until a conversion has begun
		}
		return plane.DataStoresOf(kcp)
	})
}

// placements are the choices of the last moments. Without them, a burst of control planes would all see one store as the emptiest.
type placements struct {
	mutex  sync.Mutex
	recent map[types.NamespacedName]placement
}

type placement struct {
	store string
	at    time.Time
}

// Choose picks the store for a new control plane.
func (c *Catalog) Choose(ctx context.Context, key types.NamespacedName, want pool.Want) (string, error) {
	p := &c.placements
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.recent, key)
	candidates, err := c.candidates(ctx)
	if err != nil {
		return "", err
	}
	name, err := pool.Choose(candidates, want)
	if err == nil {
		p.recent[key] = placement{store: name, at: time.Now()}
	}
	return name, err
}

// Candidates lists every store, with its tenants counted.
func (c *Catalog) Candidates(ctx context.Context) ([]pool.Candidate, error) {
	c.placements.mutex.Lock()
	defer c.placements.mutex.Unlock()
	return c.candidates(ctx)
}

// candidates is Candidates for a caller that holds the placements' mutex.
func (c *Catalog) candidates(ctx context.Context) (candidates []pool.Candidate, err error) {
	recent := c.placements.recent
	maps.DeleteFunc(recent, func(_ types.NamespacedName, one placement) bool { return time.Since(one.at) > cacheLag })
	var all hangarv1.DataStoreList
	if err := c.host.Client.List(ctx, &all); err != nil {
		return nil, fmt.Errorf("listing DataStores: %w", err)
	}
	for _, store := range all.Items {
		var users v1alpha2.KamajiControlPlaneList
		if err := c.host.Client.List(ctx, &users, client.MatchingFields{StoreIndex: store.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing the control planes of DataStore %s: %w", store.Name, err)
		}
		tenants := sets.New[types.NamespacedName]()
		for i := range users.Items {
			tenants.Insert(client.ObjectKeyFromObject(&users.Items[i]))
		}
		for key, one := range recent {
			if one.store == store.Name {
				tenants.Insert(key)
			}
		}
		// The status is late, but also counts retained tenants, and those of other managers.
		candidates = append(candidates, pool.Candidate{Store: store, Tenants: max(store.Status.Tenants, int32(tenants.Len()))})
	}
	return candidates, nil
}

// ForgetChoice drops the choice of a control plane that has gone.
func (c *Catalog) ForgetChoice(key types.NamespacedName) {
	c.placements.mutex.Lock()
	defer c.placements.mutex.Unlock()
	delete(c.placements.recent, key)
}
