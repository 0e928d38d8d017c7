package builtin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/quota"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/task"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file puts a tenant's Secrets under its present encryption key. That is a stage of a rotation, and it mends a store that has
// gone back to before one. The values are rewritten in the store, so that no webhook of the tenant's sees, changes or refuses them.

// roundPause is long enough for a store to compact what a round has replaced, if the tenant needs the room.
const roundPause = 150 * time.Second

// A Round is the result of rewriting as much as the tenant's quota has room for.
type Round struct {
	IsComplete bool
	Ended      time.Time
}

// RewriteInputs are the results that RewriteSecrets needs.
type RewriteInputs struct {
	Record plane.Record
	Keys   Keys
	Claim  Claim
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
}

// RewriteSecrets is unmet while a stored Secret may be under a key that the pods are to lose, or have lost.
func (e *Engine) RewriteSecrets(ctx context.Context, scope Scope, in RewriteInputs) plane.Verdict {
	if in.Claim.IsGranted && needsRewriting(scope.Spec, in) {
		keyName := atrest.KeyName(in.Keys.Encryption[0])
		for _, store := range in.Claim.stores {
			noted, err := store.EncryptedWith(ctx, in.Claim.tenant)
			if err != nil {
				return plane.VerdictOf(err)
			}
			if noted != keyName {
				return e.rewriteIn(ctx, scope, in, store)
			}
		}
	}
	e.Rewrites.Stop(scope.Spec.Self())
	return plane.Verdict{}
}

// needsRewriting says whether there have been other keys, and every pod reads the present one.
func needsRewriting(spec *plane.Plane, in RewriteInputs) bool {
	wanted, _ := workload.WantedEncryption(spec)
	if wanted == plane.OwnEncryption || in.Record.Encryption == plane.OwnEncryption {
		return false
	}
	// The database of a cluster that sleeps may be half loaded.
	mayHaveGoneBack := len(in.Keys.RetiredEncryption) > 0 && !scale.IsAsleep(spec, in.Record.Sleep)
	switch in.Record.KeyRotation.Stage {
	case plane.Rewriting, plane.GracePeriod:
		return true
	case plane.Reissuing:
		// Old pods still write with the old key, so the next stage would have to do it again. That is worth it only if no pod can start.
		return mayHaveGoneBack && in.Pods != nil && in.Pods.Ready == 0
	default: // at rest, TrustingBoth or DroppingOld
		return mayHaveGoneBack
	}
}

// rewriteIn has a task rewrite the Secrets in one store, and notes there when it has.
func (e *Engine) rewriteIn(ctx context.Context, scope Scope, in RewriteInputs, store catalog.Store) plane.Verdict {
	key, tenant, present := scope.Spec.Self(), in.Claim.tenant, in.Keys.Encryption[0]
	standing, err := store.Standing(ctx, tenant, store.TenantQuota(), scope.Now)
	if err != nil {
		return plane.VerdictOf(err)
	}
	if standing.Limit != quota.None {
		e.Rewrites.Stop(key)
		return plane.Retry(v1alpha2.ReasonRewriting, "The Secrets are encrypted with the new key once the cluster is within its quota. Until then the old keys are accepted.")
	}
	rewrite := datastore.Rewrite{Prefix: atrest.SecretsPrefix, Change: atrest.NewRewriter(in.Keys.AllEncryption(), present).Rewrite, Budget: standing.RoomToRewrite()}
	isFinal := in.Record.KeyRotation.Stage != plane.Reissuing
	round := e.Rewrites.Run(key, task.Task[Round]{
		Name:    "encrypt the Secrets with the present key",
		ID:      fmt.Sprint(store.UID, atrest.KeyName(present), in.Keys.Placement.Restored, isFinal),
		Retries: true,
		Work: func(ctx context.Context, progress *task.Progress) (Round, error) {
			isComplete, err := runRound(ctx, store, tenant, rewrite, progress)
			return Round{IsComplete: isComplete, Ended: e.Storage.Now()}, err
		},
	})
	switch {
	case round.Err != nil:
		return plane.Retry(v1alpha2.ReasonRewriting, "Encrypting the Secrets with the new key has failed, and is tried again: %v", round.Err)
	case !round.HasEnded:
		return plane.Retry(v1alpha2.ReasonRewriting, "The Secrets are being encrypted with the new key. Looked at so far: %d of %d.", round.Done, round.Total)
	case round.Result.IsComplete && !isFinal:
		return plane.Verdict{}
	case round.Result.IsComplete:
		e.Rewrites.Stop(key)
		err := store.NoteEncryptedWith(ctx, tenant, atrest.KeyName(present))
		return cmp.Or(plane.VerdictOf(err), plane.Retry(v1alpha2.ReasonRewriting, "The Secrets in DataStore %s are under the new key.", store.Name))
	case scope.Now.Sub(round.Result.Ended) >= roundPause:
		e.Rewrites.Stop(key) // the next pass starts another round
	}
	return plane.Retry(v1alpha2.ReasonRewriting, "Some Secrets are under the new key. The rest follow when DataStore %s has compacted, so that the cluster stays within its quota.", store.Name)
}

func runRound(ctx context.Context, store catalog.Store, tenant datastore.Tenant, rewrite datastore.Rewrite, progress *task.Progress) (isComplete bool, err error) {
	keys, err := store.Open(ctx, tenant.Login())
	if err != nil {
		return false, err
	}
	defer keys.Close()
	rewrite.Looked = func(total int64) {
		progress.Total.Store(total)
		progress.Done.Add(1)
	}
	return keys.Rewrite(ctx, rewrite)
}
