package conversion

import (
	"slices"
	"strings"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/pool"
	"github.com/hangar-capi/hangar/internal/storage"
)

// This file has the rules on the store that the data goes to. It does no I/O.

const storeField = "spec.dataStoreName"

// checkTarget refuses a store that would not take the cluster. The target is nil if it does not exist.
func checkTarget(spec *plane.Plane, record plane.Record, target *hangarv1.DataStore) Findings {
	if target == nil && spec.DataStore == hangarv1.DefaultDataStore {
		return Findings{note(storeField, "Hangar creates its DataStore %s, a managed etcd, for the data.", spec.DataStore)}
	}
	if findings := checkStore(storeField, spec.DataStore, target, spec.Namespace); len(findings) > 0 {
		return findings
	}
	hasPlace := slices.Contains(record.Stores, spec.DataStore)
	isFull := target.Spec.MaxTenants > 0 && target.Status.Tenants >= target.Spec.MaxTenants
	if isFull && !hasPlace {
		return Findings{refusal(storeField, "DataStore %s has the %d tenants that its spec.maxTenants allows.", target.Name, target.Spec.MaxTenants)}
	}
	return nil
}

// checkStore finds nothing if the store that a field names exists, and is open to the namespace.
func checkStore(subject, name string, store *hangarv1.DataStore, namespace string) Findings {
	switch {
	case store == nil:
		return Findings{refusal(subject, "now names a DataStore of Hangar's, and Hangar has none called %s. Create it, or name another.", name)}
	case !pool.Allows(name, store.Spec, namespace):
		return Findings{refusal(subject, "DataStore %s does not list the namespace %s in spec.allowedNamespaces.", name, namespace)}
	default:
		return nil
	}
}

// checkPinnedNames refuses a schema or a user that is Kamaji's in the same database.
// Where two addresses hide that it is the same, the store's own claim refuses a name that is in use.
func checkPinnedNames(spec *plane.Plane, target *hangarv1.DataStore, source kamaji.Storage, sourceEndpoints []plane.Endpoint) (findings Findings) {
	endpoints, _ := catalog.EndpointsOf(target.Spec) // a store with a bad one is not ready
	if !slices.ContainsFunc(endpoints, func(endpoint plane.Endpoint) bool { return slices.Contains(sourceEndpoints, endpoint) }) {
		return nil
	}
	const taken = "is that of Kamaji's own copy, which stays in the same database. Remove it, or give it another value."
	if strings.EqualFold(spec.Spec.DataStoreSchema, source.Schema) {
		findings = append(findings, refusal("spec.dataStoreSchema", taken))
	}
	if strings.EqualFold(spec.Spec.DataStoreUsername, source.User) {
		findings = append(findings, refusal("spec.dataStoreUsername", taken))
	}
	return findings
}

// CheckRoom is for a caller that cannot reach the stores. It goes by the target's status, and by the size of a backup's data, which is zero if there is none.
// The manager measures the data itself, and asks the store.
func (s Survey) CheckRoom(dataSize int64) Findings {
	if s.Tenant == nil {
		return s.Findings
	}
	if dataSize == 0 {
		return append(s.Findings, note(storeField, "the cluster has no Backup that tells the size of its data. The conversion measures it before it stops anything."))
	}
	target := pool.Candidate{Store: hangarv1.DataStore{Spec: hangarv1.DataStoreSpec{Driver: hangarv1.DriverEtcd}}}
	target.Store.Name = hangarv1.DefaultDataStore
	if s.Target != nil {
		target = pool.Candidate{Store: *s.Target, Tenants: s.Target.Status.Tenants}
	}
	return s.Findings.with(storage.CheckQuota(target.Store.Name, target.QuotaOfNewTenant(), dataSize))
}

// with adds the store's objection, if there is one.
func (f Findings) with(objection error) Findings {
	if objection == nil {
		return f
	}
	subject := storeField
	if plane.VerdictOf(objection).Reason == v1alpha2.ReasonInvalidSpec {
		subject = "spec"
	}
	return append(f, refusal(subject, "%s", objection.Error())).sorted()
}
