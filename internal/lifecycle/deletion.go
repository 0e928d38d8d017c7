package lifecycle

import (
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Disposal is what becomes of a deleted control plane's data.
type Disposal string

// The disposals.
const (
	// HandOver touches nothing: a move has made the control plane again elsewhere.
	HandOver Disposal = "HandOver"
	// Keep leaves the data for good, with copies of the keys beside it.
	Keep Disposal = "Keep"
	// Leave keeps the data until the Cluster goes, so that the manifest can be applied again.
	Leave Disposal = "Leave"
	// Erase removes the data and its login.
	Erase Disposal = "Erase"
)

// DeletionFacts are what tells the deletion of a cluster from a move, and from a slip that took only the control plane.
type DeletionFacts struct {
	Engine v1alpha2.Engine
	// IsMove is true if clusterctl has marked the control plane before deleting it.
	IsMove bool
	// Retain is spec.deletionPolicy.
	Retain bool
	// ClusterLivesOn is true if both the Cluster and its namespace exist, and neither is being deleted.
	ClusterLivesOn bool
}

// DecideDisposal is the rule on whose data is erased.
func DecideDisposal(f DeletionFacts) Disposal {
	switch {
	case f.IsMove:
		return HandOver
	case f.Engine == v1alpha2.EngineKamaji:
		return Erase // Kamaji erases the data when its object goes, and has no other way
	case f.Retain:
		return Keep
	case f.ClusterLivesOn:
		return Leave
	default:
		return Erase
	}
}

// IsMovable says whether clusterctl may move the control plane. A move would leave behind a managed etcd's volumes,
// half of a migration, or Kamaji's TenantControlPlane and its keys.
func IsMovable(record plane.Record, wantedStores []string, areStoresExternal bool) bool {
	isMigrating := len(record.Stores) > len(wantedStores)
	return record.Engine == v1alpha2.EngineBuiltin && areStoresExternal && !isMigrating
}
