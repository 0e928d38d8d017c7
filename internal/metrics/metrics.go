// Package metrics holds the metrics that Hangar adds to controller-runtime's. Their names and labels are public interface.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtime "sigs.k8s.io/controller-runtime/pkg/metrics"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(runtime.Registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: "hangar", Name: name, Help: help}, labels)
}

// Those that follow from a status.
var (
	stage             = gauge("control_plane_stage", "1, for the first stage that a control plane has not passed, or for Done.", "namespace", "name", "stage")
	condition         = gauge("control_plane_condition", "1 if the condition is true, and otherwise 0.", "namespace", "name", "condition")
	timeToReady       = gauge("control_plane_time_to_ready_seconds", "From a control plane's creation until workers could first join.", "namespace", "name")
	certificateExpiry = gauge("certificate_expiry_timestamp_seconds", "When the first of a control plane's certificates expires.", "namespace", "name")
	usedBytes         = gauge("control_plane_storage_used_bytes", "The room that a control plane takes in its DataStore, history included.", "namespace", "name")
	quotaBytes        = gauge("control_plane_storage_quota_bytes", "The room that it may take.", "namespace", "name")
	storeReady        = gauge("datastore_ready", "1 while a DataStore answers and keeps its tenants apart.", "datastore")
	storeCondition    = gauge("datastore_condition", "1 if the condition is true, and otherwise 0.", "datastore", "condition")
	storeMembers      = gauge("datastore_ready_members", "The ready members of a managed etcd.", "datastore")
	storeSnapshotted  = gauge("datastore_snapshotted", "1 while a managed etcd has a recent snapshot.", "datastore")
	storeTenants      = gauge("datastore_tenants", "The control planes that have data in a DataStore.", "datastore")
	storeExpiry       = gauge("datastore_certificate_expiry_timestamp_seconds", "When the first of a managed etcd's certificates expires.", "datastore")
)

// Those that are set where they are measured.
var (
	StandingDown = gauge("standing_down", "1 while Kamaji's provider holds its lease, and Hangar leaves every control plane alone.")
	LastBackup   = gauge("last_backup_timestamp_seconds", "The moment that a control plane's newest complete backup holds.", "namespace", "name")
	StoreSize    = gauge("datastore_size_bytes", "The size of an etcd's database file, which its quota limits.", "datastore")
	StoreQuota   = gauge("datastore_quota_bytes", "An etcd's quota.", "datastore")
	TenantKeys   = gauge("datastore_tenant_keys", "The number of keys that a control plane has in an etcd.", "datastore", "tenant")
)

const done = "Done"

var (
	stages = []string{
		v1alpha2.EndpointAllocatedCondition, v1alpha2.EndpointPublishedCondition, v1alpha2.CertificatesAvailableCondition,
		v1alpha2.DataStoreReadyCondition, v1alpha2.APIServerReadyCondition, v1alpha2.WorkersCanJoinCondition, done,
	}
	// conditions are those that no stage and no other condition stands for.
	conditions = []string{
		clusterv1.AvailableCondition, v1alpha2.StalledCondition, v1alpha2.ReconcilingCondition, v1alpha2.BackedUpCondition,
		v1alpha2.RolloutPendingCondition, v1alpha2.TunnelReadyCondition, v1alpha2.RemediationHeldCondition, v1alpha2.WithinQuotaCondition,
		v1alpha2.EndpointReachableCondition, v1alpha2.ReachableFromPodsCondition, v1alpha2.RemediationGateOpenCondition,
		v1alpha2.RotatingCACondition, v1alpha2.RotatingKeysCondition, v1alpha2.HibernatingCondition, clusterv1.PausedCondition, clusterv1.DeletingCondition,
	}
	storeConditions = []string{v1alpha2.StalledCondition, v1alpha2.ReconcilingCondition, hangarv1.MembersApartCondition, hangarv1.DrainedCondition}
)

func truth(list []metav1.Condition, name string) float64 {
	if meta.IsStatusConditionTrue(list, name) {
		return 1
	}
	return 0
}

// ObserveControlPlane takes a control plane's metrics from the status that it is about to get.
func ObserveControlPlane(kcp *v1alpha2.KamajiControlPlane, status v1alpha2.KamajiControlPlaneStatus) {
	isFound := false
	for _, name := range stages {
		if !isFound && truth(status.Conditions, name) == 0 {
			isFound = true
			stage.WithLabelValues(kcp.Namespace, kcp.Name, name).Set(1)
		} else {
			stage.DeleteLabelValues(kcp.Namespace, kcp.Name, name)
		}
	}
	for _, name := range conditions {
		found := meta.FindStatusCondition(status.Conditions, name)
		// What could not be tried has not failed: a cluster without workers has no tunnel to be down. But it has to serve, and to be backed up.
		mustHold := name == clusterv1.AvailableCondition || name == v1alpha2.BackedUpCondition
		isUntried := found != nil && found.Status == metav1.ConditionUnknown && !mustHold
		// A cluster without a schedule has no backup that could fail.
		isUnscheduled := found != nil && found.Reason == string(v1alpha2.ReasonNoSchedule)
		if found != nil && !isUntried && !isUnscheduled {
			condition.WithLabelValues(kcp.Namespace, kcp.Name, name).Set(truth(status.Conditions, name))
		} else {
			condition.DeleteLabelValues(kcp.Namespace, kcp.Name, name)
		}
	}
	if record, _ := plane.ReadRecord(kcp.Annotations); record.SecondsToReady > 0 { // a damaged one shows in the conditions
		timeToReady.WithLabelValues(kcp.Namespace, kcp.Name).Set(float64(record.SecondsToReady))
	}
	for metric, bytes := range map[*prometheus.GaugeVec]int64{usedBytes: status.Storage.UsedBytes, quotaBytes: status.Storage.QuotaBytes} {
		if bytes > 0 {
			metric.WithLabelValues(kcp.Namespace, kcp.Name).Set(float64(bytes))
		} else {
			metric.DeleteLabelValues(kcp.Namespace, kcp.Name)
		}
	}
	if expiry := status.CertificatesExpireAt; expiry != nil {
		certificateExpiry.WithLabelValues(kcp.Namespace, kcp.Name).Set(float64(expiry.Unix()))
	}
}

// ForgetControlPlane drops the series of a control plane that has gone. It names each, since a search would cost the whole fleet.
func ForgetControlPlane(namespace, name string) {
	for _, metric := range []*prometheus.GaugeVec{timeToReady, certificateExpiry, usedBytes, quotaBytes} {
		metric.DeleteLabelValues(namespace, name)
	}
	for _, value := range stages {
		stage.DeleteLabelValues(namespace, name, value)
	}
	for _, value := range conditions {
		condition.DeleteLabelValues(namespace, name, value)
	}
}

// ObserveStore is ObserveControlPlane for a DataStore.
func ObserveStore(name string, status hangarv1.DataStoreStatus) {
	storeReady.WithLabelValues(name).Set(truth(status.Conditions, hangarv1.ReadyCondition))
	storeTenants.WithLabelValues(name).Set(float64(status.Tenants))
	for _, condition := range storeConditions {
		if meta.FindStatusCondition(status.Conditions, condition) != nil {
			storeCondition.WithLabelValues(name, condition).Set(truth(status.Conditions, condition))
		} else {
			storeCondition.DeleteLabelValues(name, condition)
		}
	}
	if expiry := status.CertificatesExpireAt; expiry != nil {
		storeExpiry.WithLabelValues(name).Set(float64(expiry.Unix()))
		storeMembers.WithLabelValues(name).Set(float64(status.ReadyMembers))
		storeSnapshotted.WithLabelValues(name).Set(truth(status.Conditions, hangarv1.SnapshottedCondition))
	}
}

// ForgetStore drops the series of a DataStore that has gone.
func ForgetStore(name string) {
	for _, metric := range []*prometheus.GaugeVec{storeReady, storeCondition, storeMembers, storeSnapshotted, storeTenants, storeExpiry, StoreSize, StoreQuota, TenantKeys} {
		metric.DeletePartialMatch(prometheus.Labels{"datastore": name})
	}
}
