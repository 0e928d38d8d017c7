package builtin

import (
	"cmp"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Release implements engine.Engine. It needs nothing but the stores: the Secrets may have gone already.
func (e *Engine) Release(ctx context.Context, id plane.Identity) error {
	e.Mover.Jobs.Stop(id.Key(id.Name))
	if err := e.unhost(ctx, id, true); err != nil {
		return err
	}
	return e.withStores(ctx, id, func(store catalog.Store) error {
		if err := e.Keyring.Retain(ctx, id); err != nil || id.Retain {
			return err
		}
		return store.Release(ctx, id.UID)
	})
}

// Leave implements engine.Keeper.
func (e *Engine) Leave(ctx context.Context, id plane.Identity) error {
	e.Mover.Jobs.Stop(id.Key(id.Name))
	if err := cmp.Or(e.Keyring.Bequeath(ctx, id), e.unhost(ctx, id, false)); err != nil {
		return err
	}
	return e.withStores(ctx, id, func(store catalog.Store) error {
		if id.Retain { // it is then kept for good
			return e.Keyring.Retain(ctx, id)
		}
		return store.Leave(ctx, id.UID, datastore.Heir{Namespace: id.Namespace, Cluster: id.Cluster, DataStore: store.UID})
	})
}

func (e *Engine) withStores(ctx context.Context, id plane.Identity, use func(catalog.Store) error) (err error) {
	for _, name := range id.DataStores() {
		err = cmp.Or(err, e.Stores.With(ctx, name, use))
	}
	return err
}

// unhost does in a hosting cluster what owner references do in this one. The Service holds the address.
func (e *Engine) unhost(ctx context.Context, id plane.Identity, withService bool) error {
	if !id.Record.Remote {
		return nil
	}
	host, err := e.Hosting.OpenToRelease(ctx, id)
	if err != nil {
		return err
	}
	hosted := id.Hosted()
	meta := hosted.Meta(hosted.Name)
	objects := []client.Object{&appsv1.Deployment{ObjectMeta: meta}, &policyv1.PodDisruptionBudget{ObjectMeta: meta}, &networkingv1.Ingress{ObjectMeta: meta}}
	for _, name := range []string{hosted.FilesSecret(), hosted.DataStoreSecret(), hosted.TrustdSecret()} {
		objects = append(objects, &corev1.Secret{ObjectMeta: hosted.Meta(name)})
	}
	if withService {
		objects = append(objects, &corev1.Service{ObjectMeta: meta})
	}
	for _, object := range objects {
		if err := kube.Prune(ctx, host, object); err != nil {
			return err
		}
	}
	return nil
}

// Forget drops what is kept in memory for a control plane that has gone.
func (e *Engine) Forget(key types.NamespacedName) {
	e.Mover.Jobs.Stop(key)
	e.Hosting.Forget(key)
	e.Rollouts.Leave(key)
	e.proven.Delete(key)
}
