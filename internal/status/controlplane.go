package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// formerProviders are the conditions that Kamaji's provider leaves behind, and that nothing would keep true.
var formerProviders = []string{
	"FoundExternalReferenceClient", "TenantControlPlaneCreated", "TenantControlPlaneAddressReady", "ControlPlaneEndpointPatched",
	"InfrastructureClusterPatched", "KamajiControlPlaneIsInitialized", "KubeadmResourcesCreated", "KamajiControlPlaneIsReady",
}

// RequestAnnotations are those that ask for work, and that status.observedAnnotations repeats.
var RequestAnnotations = []string{
	v1alpha2.RetryAnnotation, v1alpha2.RotateCertificatesAnnotation, v1alpha2.RotateCAAnnotation, v1alpha2.RotateKeysAnnotation,
	v1alpha2.SleepAnnotation, v1alpha2.WakeAnnotation,
}

// OfControlPlane gives the status after a pass.
func OfControlPlane(kcp *v1alpha2.KamajiControlPlane, r Results) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	record := r.Record.Saved
	status.ObservedGeneration = kcp.Generation
	status.ObservedAnnotations = requestsIn(r.Annotations)
	status.Ready = r.Prove.IsAvailable()
	status.Initialized = record.Served || ptr.Deref(status.Initialization.ControlPlaneInitialized, false)
	status.Initialization.ControlPlaneInitialized = new(status.Initialized)
	status.Selector = labels.FormatLabels(plane.Identity{Name: cmp.Or(record.Tenant, kcp.Name)}.Selector())
	status.Readiness = r.Prove.Attempts
	if !r.Issue.Expiry.IsZero() {
		status.CertificatesExpireAt = new(metav1.NewTime(r.Issue.Expiry))
	}
	if r.Storage.DataStoreName != "" {
		status.DataStoreName = r.Storage.DataStoreName
		status.Storage.Transfer = r.Storage.Transfer
		status.Storage.SafetyBackupName = r.Storage.SafetyBackup
	}
	if r.Conversion.Transfer != nil || record.Engine == v1alpha2.EngineKamaji {
		status.Storage.Transfer = r.Conversion.Transfer
	}
	if r.Quota.Verdict.State != plane.Unknown {
		status.Storage.UsedBytes = r.Quota.Used
		status.Storage.QuotaBytes = r.Quota.Allowed
	}
	if r.Backups.Verdict.State != plane.Unknown && !r.Backups.Verdict.IsUnexpected {
		status.LastBackup = r.Backups.Last
	}
	if pods := r.Deploy.Pods; pods != nil {
		status.Replicas = new(pods.Total)
		status.ReadyReplicas = new(pods.Ready)
		status.AvailableReplicas = new(pods.Available)
		status.UpToDateReplicas = new(pods.UpToDate)
		status.OldestPodCreatedAt = nil
		if !pods.OldestCreated.IsZero() {
			status.OldestPodCreatedAt = new(metav1.NewTime(pods.OldestCreated))
		}
		status.Version, status.Versions = versions(*pods, record)
	}

	for _, name := range formerProviders {
		conditions.set(name, absent)
	}
	for _, rule := range controlPlaneConditions {
		conditions.set(rule.condition, rule.decide(kcp.Spec, r))
	}
	return finish(status, conditions)
}

// requestsIn picks the annotations that ask for work. It is nil if there is none.
func requestsIn(annotations map[string]string) (requests map[string]string) {
	for _, name := range RequestAnnotations {
		value := annotations[name]
		if value == "" {
			continue
		}
		if requests == nil {
			requests = map[string]string{}
		}
		requests[name] = value
	}
	return requests
}

// versions gives the oldest version that serves, and the count of each.
// A version lets Cluster API make Machines, so none is given until they could join.
func versions(pods plane.Pods, record plane.Record) (oldest string, counts []v1alpha2.VersionCount) {
	if !record.Served {
		return "", nil
	}
	for _, version := range slices.SortedFunc(maps.Keys(pods.Versions), plane.CompareVersions) {
		counts = append(counts, v1alpha2.VersionCount{Version: version, Replicas: pods.Versions[version]})
	}
	if len(counts) == 0 {
		return record.Ran, nil
	}
	return counts[0].Version, counts
}

// Paused gives the status of a paused control plane, in which nothing else changes.
func Paused(kcp *v1alpha2.KamajiControlPlane) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	message := "The Cluster is paused, or the control plane has the annotation " + clusterv1.PausedAnnotation + "."
	if transfer := status.Storage.Transfer; transfer != nil {
		message += " That holds up the " + strings.ToLower(string(transfer.Kind)) + ". If that has stopped the API, it stays down."
	}
	conditions.set(clusterv1.PausedCondition, isTrue(clusterv1.PausedReason, message))
	return finish(status, conditions)
}

// Deleting gives the status of a control plane whose deletion is held up.
func Deleting(kcp *v1alpha2.KamajiControlPlane, why plane.Verdict) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	status.ObservedGeneration = kcp.Generation
	status.Ready = false
	conditions.set(clusterv1.PausedCondition, isFalse(clusterv1.NotPausedReason, ""))
	conditions.set(clusterv1.DeletingCondition, isTrue(why.Reason, why.Message))
	conditions.set(clusterv1.AvailableCondition, isFalse(clusterv1.DeletingReason, "The control plane is being deleted."))
	conditions.setProgress(why)
	return finish(status, conditions)
}

func begin(kcp *v1alpha2.KamajiControlPlane) (v1alpha2.KamajiControlPlaneStatus, *conditionList) {
	status := *kcp.Status.DeepCopy()
	status.ExternalManagedControlPlane = new(true)
	return status, &conditionList{list: status.Conditions, generation: kcp.Generation}
}

func finish(status v1alpha2.KamajiControlPlaneStatus, conditions *conditionList) v1alpha2.KamajiControlPlaneStatus {
	status.Conditions = conditions.list
	status.Reason = Diagnose(status).Cause.Reason
	return status
}
