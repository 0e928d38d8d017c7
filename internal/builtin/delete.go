package builtin

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Delete does with a deleted control plane's data what the disposal says. It needs nothing but the stores: the Secrets may have gone already.
func (e *Engine) Delete(ctx context.Context, id plane.Identity, record plane.Record, disposal lifecycle.Disposal, clusterLivesOn bool) error {
	e.StopTasks(id.Self())
	if disposal == lifecycle.HandOver {
		return nil
	}
	if disposal == lifecycle.Keep {
		if err := e.keepKeys(ctx, id, record); err != nil {
			return err
		}
	}
	if clusterLivesOn {
		if err := e.Keyring.LeaveForCluster(ctx, id, record); err != nil {
			return err
		}
	}
	if record.Remote {
		if err := e.deleteHosted(ctx, id, record, clusterLivesOn); err != nil {
			return err
		}
	}
	if disposal == lifecycle.Keep {
		return nil
	}
	// A store that fails keeps no other from being dealt with.
	var worst plane.Verdict
	for _, name := range id.DataStores(record) {
		err := e.dispose(ctx, id, record, name, disposal)
		worst = plane.Worst(worst, plane.VerdictOf(err))
	}
	if worst.IsUnmet() {
		return worst
	}
	return nil
}

func (e *Engine) dispose(ctx context.Context, id plane.Identity, record plane.Record, name string, disposal lifecycle.Disposal) error {
	store, err := e.Stores.ReadyUnlessEmpty(ctx, name)
	if store == nil {
		return err
	}
	log.FromContext(ctx).Info("Disposing of the data", "dataStore", name, "disposal", disposal)
	if disposal == lifecycle.Leave {
		return store.Leave(ctx, id.UID, datastore.KeptFor{Namespace: id.Namespace, Cluster: id.Cluster, DataStore: store.UID})
	}
	hasErased, err := store.Release(ctx, id.UID)
	if !hasErased {
		return err
	}
	return e.Keyring.RemoveCopies(ctx, id, record)
}

// keepKeys sees to it that retained data can be opened again.
func (e *Engine) keepKeys(ctx context.Context, id plane.Identity, record plane.Record) error {
	if record.Storage == "" { // it has never served
		return nil
	}
	if err := e.Keyring.KeepCopies(ctx, id, record, false); err != nil {
		return err
	}
	hasCopy, err := e.Keyring.HasCopy(ctx, record)
	if err == nil && !hasCopy {
		return plane.Stall(v1alpha2.ReasonKeysMissing, "Secret %s has gone before it could be copied, so the retained data could not be opened. Restore it, or set spec.deletionPolicy to Delete.", id.KeysSecret())
	}
	return err
}

// deleteHosted does in a hosting cluster what owner references do in this one. The Service holds the address, and stays for a Cluster that lives on.
func (e *Engine) deleteHosted(ctx context.Context, id plane.Identity, record plane.Record, clusterLivesOn bool) error {
	target, err := e.Hosting.TargetForDeletion(ctx, id, record)
	if err != nil {
		return err
	}
	meta := target.ID.Meta(target.ID.Name)
	objects := []client.Object{&appsv1.Deployment{ObjectMeta: meta}, &policyv1.PodDisruptionBudget{ObjectMeta: meta}, &networkingv1.Ingress{ObjectMeta: meta}}
	objects = append(objects, &networkingv1.NetworkPolicy{ObjectMeta: target.ID.Meta(isolation.PolicyName(target.ID))})
	for _, name := range []string{target.ID.FilesSecret(), target.ID.DataStoreSecret(), target.ID.TrustdSecret()} {
		objects = append(objects, &corev1.Secret{ObjectMeta: target.ID.Meta(name)})
	}
	if !clusterLivesOn {
		objects = append(objects, &corev1.Service{ObjectMeta: meta})
	}
	for _, object := range objects {
		if err := kube.Prune(ctx, target.Host, object); err != nil {
			return err
		}
	}
	for _, name := range expose.RouteNames(target.ID) {
		if err := pruneRoute(ctx, target.Host, target.ID, name); err != nil {
			return err
		}
	}
	return nil
}
