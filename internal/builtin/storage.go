package builtin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
)

// store brings the data a step nearer to where it is wanted, and claims its place unless that needs the pods down.
func (r *run) store(ctx context.Context, attempts *readiness.Attempts) (connection datastore.Connection) {
	state := &r.state
	step, err := r.Mover.Step(ctx, r.p, r.keys, state.Pods)
	if err != nil {
		state.DataStore = plane.VerdictOf(err)
		return connection
	}
	r.keys.Placement, state.Placement, state.Transfer = step.Placement, &step.Placement, step.Verdict
	if step.Halt {
		state.DataStore = step.Verdict
		state.Workload = plane.VerdictOr(r.halt(ctx), step.Verdict)
		return connection
	}
	name := step.Placement.Store
	err = attempts.Run(v1alpha2.DataStoreReadyCondition, "DataStore "+name, func() (err error) {
		connection, err = r.claim(ctx)
		return err
	})
	state.DataStore = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonClaimed, "DataStore %s keeps the data under %s.", name, connection.Prefix))
	return connection
}

// claim gets the tenant its place and its login. A ready API server is proof that they work.
func (r *run) claim(ctx context.Context) (connection datastore.Connection, err error) {
	placement, tenant := r.keys.Placement, r.Keyring.Tenant(r.p.Identity, r.keys)
	tenant.HasData = backup.HasData(r.p, placement)
	var store catalog.Store
	if placement.Store == r.p.DataStore || !tenant.HasData {
		store, err = r.Stores.For(ctx, r.p.Identity, placement.Store, tenant.HasData || placement.Store != r.p.DataStore)
	} else { // a tenant may serve from a store that it is no longer allowed, while it leaves it
		store, err = r.Stores.Ready(ctx, placement.Store)
	}
	if err != nil {
		return connection, err
	}
	overrides, err := r.Stores.Overrides(ctx, r.p.Identity, store, placement)
	if err != nil {
		return connection, err
	}
	meta := r.hosted.Meta(r.hosted.DataStoreSecret())
	if _, err := kube.SyncCertificates(ctx, r.host, meta, r.p.RotateCertificates, func(current *corev1.Secret) (_ *corev1.Secret, err error) {
		connection, err = store.Claim(ctx, tenant, current.Data, r.now)
		return &corev1.Secret{ObjectMeta: meta, Data: connection.Files}, err
	}); err != nil {
		return connection, err
	}
	connection.Overrides = map[string][]string{}
	for resource, other := range overrides {
		part := tenant
		part.Incoming, part.HasData = backup.OverrideClaim, tenant.HasData && !plane.IsEvents(resource)
		claimed, err := other.Claim(ctx, part, connection.Files, r.now)
		if connection.Overrides[resource] = claimed.Endpoints; err != nil {
			return connection, err
		}
	}
	if pods := r.state.Pods; (pods == nil || pods.Ready == 0) && r.p.Replicas > 0 {
		err = r.prove(ctx, store, tenant, connection)
	}
	if err == nil && tenant.HasData && r.isStartingFromRest() {
		leaseStore := store
		if other, isElsewhere := overrides["coordination.k8s.io/leases"]; isElsewhere {
			leaseStore = other
		}
		if err := leaseStore.Delete(ctx, tenant, leaderLeases); err != nil {
			log.FromContext(ctx).Error(err, "Cannot delete the old leader leases, so the controllers will wait until those run out")
		}
	}
	return connection, err
}

// leaderLeases are the keys of the leases that stopped pods leave behind. A new leader would wait a whole lease duration for them.
var leaderLeases = []string{"leases/kube-system/kube-controller-manager", "leases/kube-system/kube-scheduler"}

// isStartingFromRest says whether pods are about to start, and none can be running: after a sleep, a migration or a restore.
// A cluster that has served and has no Deployment may have been moved here, and its former pods may still lead.
func (r *run) isStartingFromRest() bool {
	pods := r.state.Pods
	if pods == nil || r.p.Replicas == 0 {
		return false
	}
	if !pods.IsDeployed {
		return !r.p.Record.Served
	}
	return pods.Wanted == 0 && pods.Total == 0 && pods.Leaving == 0 && pods.OldestCreated.IsZero()
}

// prove tries a new tenant's login once, and not in each pass until its pods run. One that has data is tried each time, since that may go.
func (r *run) prove(ctx context.Context, store catalog.Store, tenant datastore.Tenant, connection datastore.Connection) error {
	key, login := r.p.Key(r.p.Name), kube.Digest([]byte(store.UID), []byte(store.Access), connection.Credential().Client.Cert, connection.Files[datastore.KineFile])
	if last, _ := r.proven.Load(key); last == login && !tenant.HasData {
		return nil
	}
	err := store.Prove(ctx, tenant, connection)
	if err == nil {
		r.proven.Store(key, login)
	}
	return err
}

// Movable implements engine.Keeper.
func (e *Engine) Movable(ctx context.Context, id plane.Identity, stores []string) bool {
	isMigrating := len(stores) > len(id.WantedStores)
	return !isMigrating && !slices.ContainsFunc(stores, func(name string) bool { return !e.Stores.IsExternal(ctx, name) })
}
