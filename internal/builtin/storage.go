package builtin

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/storage"
	"github.com/hangar-capi/hangar/internal/workload"
)

// PlaceData brings the data a step nearer to where the spec wants it: see the package storage.
func (e *Engine) PlaceData(ctx context.Context, scope Scope, record plane.Record, keys Keys, pods *plane.Pods) storage.Result {
	if !keys.Verdict.IsDone() {
		return storage.Result{Storage: status.Storage{Verdict: keys.Import}}
	}
	in := storage.Inputs{Spec: scope.Spec, Record: record, IsRestoreWithdrawn: scope.IsRestoreWithdrawn, Pods: pods}
	in.ReadsHangarsKeys = func(ctx context.Context) error {
		wanted, entries := workload.WantedEncryption(scope.Spec)
		if wanted == plane.HangarsEncryption {
			return nil
		}
		return checkOwnFile(ctx, scope.Targets.Pods, entries, keys.Encryption)
	}
	return e.Storage.Reconcile(ctx, in, keys.Keys)
}

// AreExternal says whether all those stores are known to be ones that another management cluster can reach.
func (e *Engine) AreExternal(ctx context.Context, stores []string) bool {
	return !slices.ContainsFunc(stores, func(name string) bool { return !e.Stores.IsExternal(ctx, name) })
}

// ClaimInputs are the results that ClaimStorage needs.
type ClaimInputs struct {
	Keys     Keys
	Data     storage.Result
	Replicas scale.Replicas
	// Pods is nil if they could not be looked at.
	Pods      *plane.Pods
	HasServed bool
	Attempts  readiness.Attempts
}

// Claim is the result of ClaimStorage.
type Claim struct {
	Verdict plane.Verdict
	// IsGranted is true if the pods can use the Connection. They must even in a full store, whose verdict is a stall, so that objects can be deleted.
	IsGranted  bool
	Connection datastore.Connection
	Attempts   readiness.Attempts
	// Hold keeps the pods down, since those that run must not go on with this data. Its state is Unknown if nothing does.
	Hold plane.Verdict

	// tenant has its places in the stores, of which the main one is first. Both are empty unless IsGranted.
	tenant datastore.Tenant
	stores []catalog.Store
}

// ClaimStorage gets the tenant its place and its login, unless a transfer needs it locked out.
func (e *Engine) ClaimStorage(ctx context.Context, scope Scope, in ClaimInputs) Claim {
	claim := Claim{Attempts: in.Attempts}
	switch {
	case scope.Choice.IsUnmet():
		claim.Verdict = scope.Choice
		return claim
	case !in.Keys.Verdict.IsDone():
		claim.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "The storage identity is kept with the keys.")
		return claim
	case in.Data.Placement == nil:
		claim.Verdict = in.Data.Verdict
		return claim
	case in.Replicas.IsForcedDown:
		claim.Verdict = in.Replicas.Why
		return claim
	}

	name := in.Data.Placement.Store
	check := readiness.Check{Condition: v1alpha2.DataStoreReadyCondition, Address: "DataStore " + name}
	err := in.Attempts.GivenUp(check)
	if err == nil {
		claim, err = e.claim(ctx, scope, in)
		claim.Attempts, err = in.Attempts.Count(check, err, scope.Now)
	}
	claim.IsGranted = err == nil
	claim.Verdict = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonClaimed, "DataStore %s keeps the data under %s.", name, claim.Connection.Prefix))
	if reason := claim.Verdict.Reason; reason == v1alpha2.ReasonWentBack || reason == v1alpha2.ReasonHeldElsewhere {
		claim.Hold = claim.Verdict
	}
	// A full store explains a failed write.
	if claim.IsGranted || claim.Verdict.State == plane.Retrying {
		claim.Verdict = e.Stores.WithSpace(ctx, name, claim.Verdict)
	}
	return claim
}

func (e *Engine) claim(ctx context.Context, scope Scope, in ClaimInputs) (Claim, error) {
	spec, placement, hasData := scope.Spec, *in.Data.Placement, in.Data.HasData
	keys := in.Keys.Keys
	keys.Placement = placement
	tenant := keys.Tenant(spec.Identity)
	tenant.HasServed = in.HasServed

	store, err := e.storeInUse(ctx, spec, in.Data)
	if err != nil {
		return Claim{}, err
	}
	overrides, err := e.Stores.Overrides(ctx, spec.Identity, store, placement)
	if err != nil {
		return Claim{}, err
	}
	if err := in.claimPlace(ctx, store, tenant.Place(datastore.ForData), hasData); err != nil {
		return Claim{}, err
	}
	connection, err := saveLogin(ctx, scope, store, tenant)
	if err != nil {
		return Claim{}, err
	}
	connection.Overrides = map[string][]string{}
	stores := []catalog.Store{store}
	for _, resource := range slices.Sorted(maps.Keys(overrides)) {
		other := overrides[resource]
		stores = append(stores, other)
		if err := in.claimPlace(ctx, other, tenant.Place(datastore.ForOverride), hasData && !plane.IsEvents(resource)); err != nil {
			return Claim{}, err
		}
		connection.Overrides[resource] = other.Etcd.Endpoints()
		connection.Addresses = slices.Concat(connection.Addresses, other.Etcd.Addresses())
	}

	// A ready API server is proof that the login works.
	hasReadyPod := in.Pods != nil && in.Pods.Ready > 0
	if in.Replicas.Count > 0 && !hasReadyPod {
		if err := e.proveLogin(ctx, spec.Self(), store, tenant, connection, hasData); err != nil {
			return Claim{}, err
		}
	}
	if hasData {
		if err := in.trackRevision(ctx, store, tenant, scope.Now); err != nil {
			return Claim{}, err
		}
	}
	if hasData && in.isStartingFromRest() {
		leaseStore, isElsewhere := overrides["coordination.k8s.io/leases"]
		if !isElsewhere {
			leaseStore = store
		}
		if err := leaseStore.Delete(ctx, tenant, storage.LeaderLeases); err != nil {
			log.FromContext(ctx).Error(err, "Cannot delete the old leader leases, so the controllers will wait until those run out")
		}
	}
	return Claim{Connection: connection, tenant: tenant, stores: stores}, nil
}

// RetireFormerLogins removes the logins that the tenant's present one has replaced, once no pod has them.
func (e *Engine) RetireFormerLogins(ctx context.Context, claim Claim, deployed Deployed) plane.Verdict {
	hasPresentLogin := deployed.IsApplied && deployed.RolloutPending.IsDone() && deployed.Pods != nil && deployed.Pods.HaveRolledOut()
	if !hasPresentLogin {
		return plane.Verdict{}
	}
	for _, store := range claim.stores {
		if err := store.RetireFormerLogin(ctx, claim.tenant); err != nil {
			return plane.VerdictOf(err)
		}
	}
	return plane.Verdict{}
}

// trackRevision compares the tenant's revision with the last that was noted. Once it is scaled to 0, its database may be half loaded, so a fall counts only when it wakes.
func (in ClaimInputs) trackRevision(ctx context.Context, store catalog.Store, tenant datastore.Tenant, now time.Time) error {
	switch {
	case in.Replicas.Count > 0:
		return store.FollowRevision(ctx, tenant, now)
	case in.Pods != nil && !in.Pods.AreGone():
		return store.NoteRevision(ctx, tenant)
	default:
		return nil
	}
}

// storeInUse opens the placement's store. A tenant may serve from one that it is no longer allowed, while it leaves it.
func (e *Engine) storeInUse(ctx context.Context, spec *plane.Plane, data storage.Result) (catalog.Store, error) {
	if data.IsLeaving && data.HasData {
		return e.Stores.Ready(ctx, data.Placement.Store)
	}
	return e.Stores.ReadyFor(ctx, spec.Identity, data.Placement.Store, data.HasData || data.IsLeaving)
}

// claimPlace takes the place. One whose store has gone back in time is had again only once the pods have gone, with all that they have cached.
func (in ClaimInputs) claimPlace(ctx context.Context, store catalog.Store, place datastore.Place, hasData bool) error {
	claim := store.Claim
	if hasData {
		claim = store.Reclaim
	}
	err := claim(ctx, place)
	arePodsGone := in.Pods != nil && in.Pods.AreGone()
	if plane.VerdictOf(err).Reason != v1alpha2.ReasonWentBack || !arePodsGone {
		return err
	}
	log.FromContext(ctx).Info("Catching up with a store whose revision has been raised", "dataStore", store.Name)
	if err := store.CatchUp(ctx, place); err != nil {
		return err
	}
	return claim(ctx, place)
}

// saveLogin keeps the Secret with which the pods log in at the store, and returns the connection that it holds.
func saveLogin(ctx context.Context, scope Scope, store catalog.Store, tenant datastore.Tenant) (datastore.Connection, error) {
	target := scope.Targets.Pods
	files, err := target.SyncCertificates(ctx, target.ID.DataStoreSecret(), "", scope.Spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		connection, err := store.Connection(tenant, current, scope.Now)
		return connection.Files, err
	})
	if err != nil {
		return datastore.Connection{}, err
	}
	connection, err := store.Connection(tenant, files, scope.Now)
	connection.Files = files
	return connection, err
}

// isStartingFromRest says whether pods are about to start, and none can be running: after a sleep, a migration or a restore.
// A cluster that has served and has no Deployment may have been moved here, and its former pods may still lead.
func (in ClaimInputs) isStartingFromRest() bool {
	if in.Pods == nil || in.Replicas.Count == 0 {
		return false
	}
	if !in.Pods.IsDeployed {
		return !in.HasServed
	}
	return in.Pods.AreGone() && in.Pods.OldestCreated.IsZero()
}

// proveLogin tries a new tenant's login once, and not in each pass until its pods run. One that has data is tried each time, since that may go.
func (e *Engine) proveLogin(ctx context.Context, key types.NamespacedName, store catalog.Store, tenant datastore.Tenant, connection datastore.Connection, hasData bool) error {
	if hasData {
		return store.ProveData(ctx, tenant, connection)
	}
	login := kube.Digest([]byte(store.UID), []byte(store.Access), connection.Credential().Client.Cert, connection.Files[datastore.KineFile])
	if last, _ := e.proven.Load(key); last == login {
		return nil
	}
	if err := store.ProveLogin(ctx, tenant, connection); err != nil {
		return err
	}
	e.proven.Store(key, login)
	return nil
}
