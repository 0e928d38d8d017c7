// Package metrics holds the metrics that Hangar adds to controller-runtime's.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	runtime "sigs.k8s.io/controller-runtime/pkg/metrics"
)

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(runtime.Registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: "hangar", Name: name, Help: help}, labels)
}

// The metrics. Their names and labels are public interface.
var (
	CertificateExpiry = gauge("certificate_expiry_timestamp_seconds", "When the first of a control plane's certificates expires.", "namespace", "name")
	LastBackup        = gauge("last_backup_timestamp_seconds", "The moment that a control plane's newest complete backup holds.", "namespace", "name")
	StoreSize         = gauge("datastore_size_bytes", "The size of a DataStore's database file, which its quota limits.", "datastore")
	StoreExpiry       = gauge("datastore_certificate_expiry_timestamp_seconds", "When the first of a managed etcd's certificates expires.", "datastore")
	StoreQuota        = gauge("datastore_quota_bytes", "A DataStore's quota.", "datastore")
	TenantKeys        = gauge("datastore_tenant_keys", "The number of keys that a control plane has in a DataStore.", "datastore", "tenant")
)

// ForgetControlPlane drops the series of a control plane that has gone.
func ForgetControlPlane(namespace, name string) {
	for _, metric := range []*prometheus.GaugeVec{CertificateExpiry, LastBackup} {
		metric.DeleteLabelValues(namespace, name)
	}
}

// ForgetStore drops the series of a DataStore that has gone.
func ForgetStore(name string) {
	for _, metric := range []*prometheus.GaugeVec{StoreSize, StoreQuota, StoreExpiry, TenantKeys} {
		metric.DeletePartialMatch(prometheus.Labels{"datastore": name})
	}
}
