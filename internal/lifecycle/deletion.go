package lifecycle

import (
	"k8s.io/apimachinery/pkg/util/sets"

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
	case f.Retain:
		return Keep
	case f.ClusterLivesOn:
		return Leave
	default:
		return Erase
	}
}

// The values that Hangar gives clusterctl's annotation block-move.
const (
	moveLosesData    = "A move would leave the cluster's data behind."
	moveLosesAddress = "A move would give the cluster another address than its workers call."
)

// WhyNotMove says why clusterctl may not move the control plane. It is empty if it may.
// A move would leave behind a managed etcd's volumes, half of a migration, Kamaji's TenantControlPlane and its keys, or the Service with its address.
func WhyNotMove(record plane.Record, spec v1alpha2.Settings, areStoresExternal bool) string {
	overrideStores := sets.New[string]()
	for _, override := range spec.DataStoreOverrides {
		overrideStores.Insert(override.DataStore)
	}
	isMigrating := len(record.Stores) > 1+overrideStores.Len()
	hasKamajisObjects := record.Engine != v1alpha2.EngineBuiltin || record.Conversion.Stage != ""
	if hasKamajisObjects || !areStoresExternal || isMigrating {
		return moveLosesData
	}
	network := spec.Network
	isInSpec := network.ServiceAddress != "" && network.ServiceAddress == record.Endpoint.Host
	isRouted := network.Ingress != nil || network.Gateway != nil
	isChosenByUser := record.Source == plane.SourceUser || record.Source == plane.SourceAdopted || isInSpec || isRouted
	if record.Served && !record.Remote && !isChosenByUser {
		return moveLosesAddress
	}
	return ""
}

// IsOwnMoveBlock tells a value that WhyNotMove has given from a user's.
func IsOwnMoveBlock(value string) bool { return value == moveLosesData || value == moveLosesAddress }
