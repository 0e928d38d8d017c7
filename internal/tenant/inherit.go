package tenant

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file takes over the add-ons of a cluster that has come from Kamaji.

const (
	// watchersReturn is how long after an outage every kube-proxy follows the API again. They back off for up to a minute.
	watchersReturn = 2 * time.Minute
	// longestDNSWait gives up on kube-proxy's rollout, which a dead node keeps from ending.
	longestDNSWait = 15 * time.Minute
)

// mustWait says whether a workload of Kamaji's has to stay as it is for now. The API servers have been ready for that long.
func mustWait(ctx context.Context, h kube.Host, workload client.Object, readyFor time.Duration) (bool, error) {
	dns, isDeployment := workload.(*appsv1.Deployment)
	if !isDeployment || dns.Name != coreDNSName {
		return false, nil
	}
	proxy, err := kube.GetLive[appsv1.DaemonSet](ctx, h, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: kubeProxyName})
	if err != nil {
		return false, err
	}
	return dnsMustWait(dns, proxy, readyFor), nil
}

// dnsMustWait is the rule for CoreDNS. The proxy is nil if the cluster has none.
// A node whose kube-proxy is being replaced, or has yet to find the API again, would go on sending queries to the pods that have gone.
func dnsMustWait(dns *appsv1.Deployment, proxy *appsv1.DaemonSet, readyFor time.Duration) bool {
	if dns.Status.AvailableReplicas == 0 || readyFor >= longestDNSWait {
		return false
	}
	return readyFor < watchersReturn || (proxy != nil && isRollingOut(proxy))
}

func isRollingOut(daemons *appsv1.DaemonSet) bool {
	status := daemons.Status
	return status.ObservedGeneration < daemons.Generation || status.UpdatedNumberScheduled < status.DesiredNumberScheduled || status.NumberUnavailable > 0
}

// isKamajisWorkload says whether Kamaji has written an add-on's Deployment or DaemonSet, and Hangar has not yet.
func isKamajisWorkload(current client.Object) bool {
	if templateOf(current) == nil || current.GetLabels()[plane.OwnerLabel] != "" {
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
