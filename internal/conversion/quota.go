package conversion

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file finds a ResourceQuota that would refuse one of the built-in engine's objects, which are made only after the switch.

// computeResources are those of a quota that depend on a pod's containers.
var computeResources = []corev1.ResourceName{
	corev1.ResourceCPU, corev1.ResourceRequestsCPU, corev1.ResourceLimitsCPU,
	corev1.ResourceMemory, corev1.ResourceRequestsMemory, corev1.ResourceLimitsMemory,
}

// checkQuotas has the findings on each quota of the namespace.
func checkQuotas(ctx context.Context, reader client.Reader, namespace string, added map[string]client.Object) (findings Findings, err error) {
	var quotas corev1.ResourceQuotaList
	if err := reader.List(ctx, &quotas, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("listing the ResourceQuotas: %w", err)
	}
	needed := countAbsent(added)
	for _, quota := range quotas.Items {
		findings = append(findings, checkQuota(quota, needed)...)
	}
	return findings, nil
}

// countAbsent counts the objects that are yet to be made, under each name by which a quota can limit them.
func countAbsent(added map[string]client.Object) map[corev1.ResourceName]int64 {
	counts := map[corev1.ResourceName]int64{}
	for _, object := range added {
		if object.GetUID() != "" {
			continue
		}
		switch object.(type) {
		case *corev1.Secret:
			counts[corev1.ResourceSecrets]++
			counts["count/secrets"]++
		case *policyv1.PodDisruptionBudget:
			counts["count/poddisruptionbudgets.policy"]++
		case *networkingv1.NetworkPolicy:
			counts["count/networkpolicies.networking.k8s.io"]++
		}
	}
	return counts
}

// checkQuota goes by the quota's status, as the API server does.
func checkQuota(quota corev1.ResourceQuota, needed map[corev1.ResourceName]int64) (findings Findings) {
	subject := "ResourceQuota " + quota.Name
	for name, count := range needed {
		hard, isLimited := quota.Status.Hard[name]
		used := quota.Status.Used[name]
		room := max(hard.Value()-used.Value(), 0)
		if isLimited && room < count {
			findings = append(findings, refusal(subject, "it has room for %d more of %s, and the built-in engine needs %d. Raise it.", room, name, count))
		}
	}
	for _, name := range computeResources {
		if _, isLimited := quota.Status.Hard[name]; isLimited {
			findings = append(findings, note(subject, "it limits %s, and the pods get other containers and requests. If those do not fit, none starts until you change it.", name))
		}
	}
	return findings
}
