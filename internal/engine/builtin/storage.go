package builtin

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// claim gets the tenant its place and its login. A ready API server is proof that they work; without one, prove is set.
func (e *Engine) claim(ctx context.Context, p *plane.Plane, keys keyring.Keys, prove bool) (datastore.Connection, error) {
	// A cluster that has served has its data elsewhere than in a store that is yet to be made.
	if p.DataStore == hangarv1.DefaultDataStore && !p.Record.Served {
		if err := e.Stores.EnsureDefault(ctx); err != nil {
			return datastore.Connection{}, err
		}
	}
	store, err := e.Stores.Ready(ctx, p.DataStore)
	if err != nil {
		return datastore.Connection{}, err
	}

	name := "hangar_" + keys.StorageID
	tenant := datastore.Tenant{Schema: name, User: name, Key: keys.ClaimKey, Owner: p.UID, Name: p.Key(p.Name).String(), HasData: p.Record.Served}
	var connection datastore.Connection
	meta := p.Meta(p.DataStoreSecret())
	_, err = kube.SyncCertificates(ctx, e.Host, meta, p.RotateCertificates, func(current *corev1.Secret) (_ *corev1.Secret, err error) {
		connection, err = store.Claim(ctx, tenant, current.Data, e.Now())
		return &corev1.Secret{ObjectMeta: meta, Data: connection.Files}, err
	})
	if err == nil && prove && p.Replicas > 0 {
		err = store.Prove(ctx, connection)
	}
	return connection, err
}

// Release implements engine.Engine. It needs nothing but the store: the Secrets may have gone already.
func (e *Engine) Release(ctx context.Context, id plane.Identity) error {
	return e.withStore(ctx, id, func(store catalog.Store) error {
		if err := e.Keyring.Retain(ctx, id); err != nil || id.Retain {
			return err
		}
		return store.Release(ctx, id.UID)
	})
}

// Leave implements engine.Keeper.
func (e *Engine) Leave(ctx context.Context, id plane.Identity) error {
	if err := e.Keyring.Bequeath(ctx, id); err != nil {
		return err
	}
	if id.Retain {
		return e.Release(ctx, id) // which then keeps it for good
	}
	return e.withStore(ctx, id, func(store catalog.Store) error {
		return store.Leave(ctx, id.UID, datastore.Heir{Namespace: id.Namespace, Cluster: id.Cluster, DataStore: store.UID})
	})
}

// withStore does nothing if the control plane cannot have data in its store.
func (e *Engine) withStore(ctx context.Context, id plane.Identity, use func(catalog.Store) error) error {
	store, err := e.Stores.Ready(ctx, id.DataStore)
	if err == nil {
		return use(store)
	}
	if empty, lookErr := e.Stores.HoldsNothing(ctx, id.DataStore); lookErr == nil && empty {
		return nil
	}
	return err
}
