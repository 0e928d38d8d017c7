package status

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Reasons of the conditions that sum up the stages.
const (
	reasonSettled    v1alpha2.Reason = "Settled"
	reasonNotStalled v1alpha2.Reason = "NotStalled"
)

// formerProviders are the conditions that Kamaji's provider leaves behind, and that nothing would keep true.
var formerProviders = []string{
	"FoundExternalReferenceClient", "TenantControlPlaneCreated", "TenantControlPlaneAddressReady", "ControlPlaneEndpointPatched",
	"InfrastructureClusterPatched", "KamajiControlPlaneIsInitialized", "KubeadmResourcesCreated", "KamajiControlPlaneIsReady",
}

// From gives the status after a pass.
func From(kcp *v1alpha2.KamajiControlPlane, r Report) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	status.ObservedGeneration = kcp.Generation
	status.Ready = r.Available()
	status.Initialization.ControlPlaneInitialized = new(r.Record.Served || isTrue(status.Initialization.ControlPlaneInitialized))

	status.Selector = labels.FormatLabels(plane.Identity{Name: cmp.Or(r.Record.Tenant, kcp.Name)}.Selector())
	status.Initialized = *status.Initialization.ControlPlaneInitialized
	conditions.List = slices.DeleteFunc(conditions.List, func(condition metav1.Condition) bool { return slices.Contains(formerProviders, condition.Type) })

	for _, stage := range r.stages() {
		conditions.Set(stage.condition, stage.Verdict)
	}
	status.Readiness = r.Attempts
	if !r.Expiry.IsZero() {
		status.CertificatesExpireAt = new(metav1.NewTime(r.Expiry))
	}
	if r.Rotation.State != plane.Unknown {
		conditions.Flag(v1alpha2.RotatingCACondition, !r.Rotation.IsDone(), r.Rotation.Reason, r.Rotation.Message)
	}
	status.DataStoreName = cmp.Or(r.DataStoreName, status.DataStoreName)
	setData(conditions, kcp.Spec, r)
	if r.Gate != nil {
		conditions.Set(v1alpha2.RemediationGateOpenCondition, *r.Gate)
	} else if kcp.Spec.RemediationGate == nil {
		meta.RemoveStatusCondition(&conditions.List, v1alpha2.RemediationGateOpenCondition)
	}
	conditions.Set(v1alpha2.EndpointReachableCondition, cmp.Or(r.Reachable, plane.Skip(v1alpha2.ReasonEarlierStage, "The API server has to answer first.")))
	conditions.Set(v1alpha2.ReachableFromPodsCondition, cmp.Or(r.FromPods, plane.Skip(v1alpha2.ReasonEarlierStage, "This needs the endpoint.")))
	if kcp.Spec.Addons.Konnectivity != nil {
		conditions.Set(v1alpha2.TunnelReadyCondition, cmp.Or(r.Tunnel, plane.Skip(v1alpha2.ReasonEarlierStage, "The cluster has to serve first.")))
	} else {
		meta.RemoveStatusCondition(&conditions.List, v1alpha2.TunnelReadyCondition)
	}
	conditions.Set(clusterv1.AvailableCondition, availability(r))
	if r.Pods != nil {
		countPods(&status, *r.Pods, r.Record)
		setRollout(conditions, *r.Pods)
	}
	if pending := r.Rollout.Pending; pending.State != plane.Unknown {
		conditions.Flag(v1alpha2.RolloutPendingCondition, !pending.IsDone(), pending.Reason, pending.Message)
	}
	setProgress(conditions, r)
	conditions.Flag(clusterv1.PausedCondition, false, clusterv1.NotPausedReason, "")
	conditions.Flag(clusterv1.DeletingCondition, false, clusterv1.NotDeletingReason, "")
	status.Conditions = conditions.List
	return status
}

func setData(conditions *Conditions, spec v1alpha2.KamajiControlPlaneSpec, r Report) {
	if spec.Backup == nil || spec.Backup.Schedule == "" {
		meta.RemoveStatusCondition(&conditions.List, v1alpha2.BackedUpCondition)
	} else {
		conditions.Set(v1alpha2.BackedUpCondition, cmp.Or(r.Backup, r.Spec, plane.Skip(v1alpha2.ReasonEarlierStage, "")))
	}
	switch {
	case spec.Restore == nil:
		meta.RemoveStatusCondition(&conditions.List, v1alpha2.RestoredCondition)
	case r.IsRestored:
		conditions.Set(v1alpha2.RestoredCondition, plane.Succeed(v1alpha2.ReasonRestored, "The backup in spec.restore has been restored, and will not be again."))
	default:
		conditions.Set(v1alpha2.RestoredCondition, cmp.Or(r.Transfer, plane.Skip(v1alpha2.ReasonEarlierStage, "The spec and the keys have to be in order first.")))
	}
}

// Paused gives the status of a paused control plane, in which nothing else changes.
func Paused(kcp *v1alpha2.KamajiControlPlane) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	conditions.Flag(clusterv1.PausedCondition, true, clusterv1.PausedReason, "The Cluster is paused, or the control plane has the annotation "+clusterv1.PausedAnnotation+".")
	status.Conditions = conditions.List
	return status
}

// Deleting gives the status of a control plane whose deletion is held up.
func Deleting(kcp *v1alpha2.KamajiControlPlane, why plane.Verdict) v1alpha2.KamajiControlPlaneStatus {
	status, conditions := begin(kcp)
	status.ObservedGeneration, status.Ready = kcp.Generation, false
	conditions.Flag(clusterv1.PausedCondition, false, clusterv1.NotPausedReason, "")
	conditions.Flag(clusterv1.DeletingCondition, true, why.Reason, why.Message)
	conditions.Flag(clusterv1.AvailableCondition, false, clusterv1.DeletingReason, "The control plane is being deleted.")
	setProgress(conditions, Report{Upkeep: why})
	status.Conditions = conditions.List
	return status
}

func begin(kcp *v1alpha2.KamajiControlPlane) (v1alpha2.KamajiControlPlaneStatus, *Conditions) {
	status := *kcp.Status.DeepCopy()
	status.ExternalManagedControlPlane = new(true)
	return status, &Conditions{List: status.Conditions, Generation: kcp.Generation}
}

// availability gives the earliest cause, since that is the one to mend.
func availability(r Report) plane.Verdict {
	if r.Available() {
		return plane.Succeed(clusterv1.AvailableReason, "The API server answers, and workers can join.")
	}
	if r.APIServer.Reason == v1alpha2.ReasonSleeping {
		return r.APIServer
	}
	if cause, found := r.First(plane.Waiting, plane.Retrying, plane.Stalled); found {
		return cause
	}
	return r.APIServer
}

// setProgress sets the two conditions that kstatus reads. At most one is true, and neither once all is done.
func setProgress(conditions *Conditions, r Report) {
	if stalled, found := r.First(plane.Stalled); found {
		conditions.Flag(v1alpha2.StalledCondition, true, stalled.Reason, stalled.Message)
		conditions.Flag(v1alpha2.ReconcilingCondition, false, stalled.Reason, "")
		return
	}
	conditions.Flag(v1alpha2.StalledCondition, false, reasonNotStalled, "")

	waiting, found := r.Awaited()
	if !found {
		waiting.Reason = reasonSettled
	}
	conditions.Flag(v1alpha2.ReconcilingCondition, found, waiting.Reason, waiting.Message)
}

func setRollout(conditions *Conditions, pods plane.Pods) {
	flag := func(condition string, isOn bool, on, off v1alpha2.Reason) {
		if isOn {
			off = on
		}
		conditions.Flag(condition, isOn, off, "")
	}
	flag(clusterv1.RollingOutCondition, pods.UpToDate < pods.Total, clusterv1.RollingOutReason, clusterv1.NotRollingOutReason)
	flag(clusterv1.ScalingUpCondition, pods.Total < pods.Wanted, clusterv1.ScalingUpReason, clusterv1.NotScalingUpReason)
	flag(clusterv1.ScalingDownCondition, pods.UpToDate > pods.Wanted, clusterv1.ScalingDownReason, clusterv1.NotScalingDownReason)
}

func countPods(status *v1alpha2.KamajiControlPlaneStatus, pods plane.Pods, record plane.Record) {
	status.Replicas, status.ReadyReplicas = &pods.Total, &pods.Ready
	status.AvailableReplicas, status.UpToDateReplicas = &pods.Available, &pods.UpToDate

	// A version lets Cluster API make Machines, so none is given until they could join.
	status.Version, status.Versions = "", nil
	if !record.Served {
		return
	}
	for _, version := range slices.SortedFunc(maps.Keys(pods.Versions), plane.CompareVersions) {
		status.Versions = append(status.Versions, v1alpha2.VersionCount{Version: version, Replicas: pods.Versions[version]})
	}
	status.Version = record.Ran
	if len(status.Versions) > 0 {
		status.Version = status.Versions[0].Version
	}
}

func isTrue(value *bool) bool { return value != nil && *value }
