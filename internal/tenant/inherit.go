package tenant

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
)

// This file takes over the add-ons of a cluster that has come from Kamaji.

// isKamajisWorkload says whether Kamaji has written an add-on's Deployment or DaemonSet, and Hangar has not yet.
func isKamajisWorkload(current client.Object) bool {
	if templateOf(current) == nil || isHangars(current) {
		return false
	}
	return slices.ContainsFunc(current.GetManagedFields(), kube.IsKamajis)
}

// inherit makes Kamaji's fields in a workload Hangar's, so that the next apply replaces them in one rollout.
// It would otherwise add to them, and leave such things as a probe of a port that nothing listens on.
func inherit(ctx context.Context, h kube.Host, workload client.Object) error {
	inherited, _ := workload.DeepCopyObject().(client.Object)
	entries, formers := inherited.GetManagedFields(), sets.New[string]()
	for i := range entries {
		if kube.IsKamajis(entries[i]) {
			// The library takes one entry for each name, and only one of an update. Kamaji also applies.
			entries[i].Manager = fmt.Sprint("former-", i)
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate
			formers.Insert(entries[i].Manager)
		}
	}
	inherited.SetManagedFields(entries)
	if err := csaupgrade.UpgradeManagedFields(inherited, formers, kube.FieldManager); err != nil {
		return fmt.Errorf("inheriting %s: %w", workload.GetName(), err)
	}
	return kube.WriteError(h.Client.Patch(ctx, inherited, client.MergeFromWithOptions(workload, client.MergeFromWithOptimisticLock{})), inherited)
}
