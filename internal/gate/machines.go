package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
)

// ClusterIndex finds cached Machines by the name of their Cluster.
const ClusterIndex = "cluster"

// Holds says whether the gate spares a Machine now, and when that ends by itself, if it does.
// No annotation stops a health check's clock, so a full timeout from the gate's opening is a hold of that length.
func (g Gate) Holds(machine *clusterv1.Machine, checks []clusterv1.MachineHealthCheck, now time.Time) (holds bool, until time.Time) {
	if !g.On || metav1.HasAnnotation(machine.ObjectMeta, clusterv1.RemediateMachineAnnotation) {
		return false, time.Time{}
	}
	if g.Opened.IsZero() {
		return true, g.Deadline
	}
	// A move makes every Machine anew, with its annotations.
	if machine.CreationTimestamp.After(g.Opened) && !IsHeld(*machine) {
		return false, time.Time{}
	}
	var longest time.Duration
	healthy := machine.Status.NodeRef.IsDefined()
	for _, check := range checksOn(machine, checks) {
		longest, healthy = max(longest, longestTimeout(check)), healthy && surelyPasses(machine, check)
	}
	until = g.Opened.Add(longest)
	if healthy || !now.Before(until) {
		return false, time.Time{}
	}
	return true, until
}

// checksOn are those of the health checks that select the Machine.
func checksOn(machine *clusterv1.Machine, all []clusterv1.MachineHealthCheck) (checks []clusterv1.MachineHealthCheckChecks) {
	for _, check := range all {
		selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
		if err == nil && check.Spec.ClusterName == machine.Spec.ClusterName && selector.Matches(labels.Set(machine.Labels)) {
			checks = append(checks, check.Spec.Checks)
		}
	}
	return checks
}

func longestTimeout(checks clusterv1.MachineHealthCheckChecks) time.Duration {
	seconds := ptr.Deref(checks.NodeStartupTimeoutSeconds, clusterv1.DefaultNodeStartupTimeoutSeconds)
	for _, condition := range checks.UnhealthyNodeConditions {
		seconds = max(seconds, ptr.Deref(condition.TimeoutSeconds, 0))
	}
	for _, condition := range checks.UnhealthyMachineConditions {
		seconds = max(seconds, ptr.Deref(condition.TimeoutSeconds, 0))
	}
	return time.Duration(seconds) * time.Second
}

// healthyNode is what a Machine's NodeHealthy condition vouches for.
var healthyNode = map[corev1.NodeConditionType]corev1.ConditionStatus{
	corev1.NodeReady: corev1.ConditionTrue, corev1.NodeMemoryPressure: corev1.ConditionFalse,
	corev1.NodeDiskPressure: corev1.ConditionFalse, corev1.NodePIDPressure: corev1.ConditionFalse,
}

// surelyPasses judges by the Machine alone. Where that does not show a Node's condition, the Machine gets its full timeout.
func surelyPasses(machine *clusterv1.Machine, checks clusterv1.MachineHealthCheckChecks) bool {
	conditions := machine.Status.Conditions
	return !slices.ContainsFunc(checks.UnhealthyNodeConditions, func(unhealthy clusterv1.UnhealthyNodeCondition) bool {
		status, known := healthyNode[unhealthy.Type]
		return !known || status == unhealthy.Status || !meta.IsStatusConditionTrue(conditions, clusterv1.MachineNodeHealthyCondition)
	}) && !slices.ContainsFunc(checks.UnhealthyMachineConditions, func(unhealthy clusterv1.UnhealthyMachineCondition) bool {
		return meta.IsStatusConditionPresentAndEqual(conditions, unhealthy.Type, unhealthy.Status)
	})
}

// IsHeld says whether a Machine's skip-remediation annotation is Hangar's.
func IsHeld(machine clusterv1.Machine) bool {
	return metav1.HasAnnotation(machine.ObjectMeta, v1alpha2.HoldAnnotation)
}

// MachinesOf lists a Cluster's Machines.
func MachinesOf(ctx context.Context, h kube.Host, cluster types.NamespacedName) ([]clusterv1.Machine, error) {
	var machines clusterv1.MachineList
	if err := h.Client.List(ctx, &machines, client.InNamespace(cluster.Namespace), client.MatchingFields{ClusterIndex: cluster.Name}); err != nil {
		return nil, fmt.Errorf("listing Machines: %w", err)
	}
	return machines.Items, nil
}

// SyncMachines holds and releases a Cluster's Machines, and returns when it next has something to do, if ever.
func SyncMachines(ctx context.Context, h kube.Host, cluster types.NamespacedName, g Gate, now time.Time) (next time.Time, err error) {
	machines, err := MachinesOf(ctx, h, cluster)
	var checks clusterv1.MachineHealthCheckList
	if err == nil {
		err = h.Client.List(ctx, &checks, client.InNamespace(cluster.Namespace))
	}
	if err != nil {
		return next, err
	}
	isOutage := g.isOutage(machines)
	for _, machine := range machines {
		wanted := g.holdOn(&machine, checks.Items, isOutage, now)
		if until := wanted.until; !until.IsZero() && (next.IsZero() || until.Before(next)) {
			next = until
		}
		err = errors.Join(err, annotate(ctx, h, &machine, wanted))
	}
	return next, err
}

// annotate writes under a lock, so that a skip-remediation which a user adds meanwhile is never taken for ours.
func annotate(ctx context.Context, h kube.Host, machine *clusterv1.Machine, wanted hold) error {
	before, skipped := machine.DeepCopy(), metav1.HasAnnotation(machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation)
	switch {
	case wanted.isHeld && !skipped && machine.DeletionTimestamp.IsZero():
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation, "")
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, v1alpha2.HoldAnnotation, wanted.note)
	case wanted.isHeld && IsHeld(*machine) && machine.Annotations[v1alpha2.HoldAnnotation] != wanted.note:
		machine.Annotations[v1alpha2.HoldAnnotation] = wanted.note
	case !wanted.isHeld && IsHeld(*machine):
		if machine.Annotations[clusterv1.MachineSkipRemediationAnnotation] == "" { // a value is a user's
			delete(machine.Annotations, clusterv1.MachineSkipRemediationAnnotation)
		}
		delete(machine.Annotations, v1alpha2.HoldAnnotation)
	default:
		return nil
	}
	return kube.WriteError(client.IgnoreNotFound(h.Client.Patch(ctx, machine, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))), machine)
}
