package builtin

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/seed"
	"github.com/hangar-capi/hangar/internal/storage"
)

// Seed gives a new tenant in an etcd the objects that Kubernetes would make first. It does so in the seconds between the start
// of the first API server and its first write: any earlier, the version or the flags might still be corrected.
// It has no result: without a seed, the start only takes longer.
func (e *Engine) Seed(ctx context.Context, scope Scope, data storage.Result, claim Claim, deployed Deployed) {
	pods := deployed.Pods
	hasTheSpec := deployed.IsApplied && deployed.Verdict.IsDone() // not an earlier one, in place of one that was refused
	isAboutToStart := hasTheSpec && pods != nil && pods.RunsAPIServer && !pods.RollingOut && len(pods.Versions) == 0
	if !isAboutToStart || data.HasData || claim.stores[0].Etcd == nil {
		return
	}
	if err := seedIfEmpty(ctx, scope, claim); err != nil {
		log.FromContext(ctx).Error(err, "Cannot seed the cluster, so Kubernetes makes its first objects itself")
	}
}

func seedIfEmpty(ctx context.Context, scope Scope, claim Claim) error {
	version, store := seed.VersionFor(scope.Spec), claim.stores[0].Etcd
	if version == "" {
		return nil
	}
	if isEmpty, err := store.IsEmpty(ctx, claim.tenant); !isEmpty {
		return err
	}
	records, err := seed.Records(version, scope.Now)
	if err != nil {
		return err
	}
	return store.Seed(ctx, claim.tenant, records)
}
