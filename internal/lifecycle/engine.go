// Package lifecycle holds the rules of a control plane's life: which engine runs it, which version it may have,
// what its record becomes, and what its deletion does to the data. Each is a pure function.
package lifecycle

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// EngineFacts are what a control plane without a record is judged by.
type EngineFacts struct {
	ID plane.Identity
	// Asked is spec.engine, which may be empty. Default is the manager's.
	Asked, Default v1alpha2.Engine
	// RotateCA and RotateKeys are the values of those annotations.
	RotateCA, RotateKeys string

	// IsClusterInitialized is true if the Cluster says that workers may exist. WasInitialized is true if the control plane's status does.
	IsClusterInitialized, WasInitialized bool
	// ClusterEndpoint is the one in the Cluster's spec.
	ClusterEndpoint plane.Endpoint

	// TenantControlPlane is the name of the one that the control plane was found to have, if any.
	TenantControlPlane string
	// IsKamajiHosted is true if its finalizer says that it has one in a hosting cluster.
	IsKamajiHosted bool

	// HasKeys is true if the keys' Secret exists. Copy is the record on it, and is empty if there is none.
	HasKeys bool
	Copy    plane.Record
}

// ChooseEngine gives the record of a control plane that has none, because it is new or has lost it. Once recorded, only a conversion changes the engine.
func ChooseEngine(f EngineFacts) (plane.Record, error) {
	record := plane.Record{Served: f.IsClusterInitialized}
	hasTenant := f.TenantControlPlane != "" || f.IsKamajiHosted
	// The TenantControlPlane of a cluster that has been converted has stale data.
	copyOutranksTenant := f.Copy.Engine == v1alpha2.EngineKamaji || f.Copy.Conversion.HasSwitched()
	switch {
	case f.isCopyOurs() && (!hasTenant || copyOutranksTenant):
		record = f.Copy
		record.Served = record.Served || f.IsClusterInitialized
		return record, nil
	case hasTenant:
		record.Engine = v1alpha2.EngineKamaji
		record.Tenant = f.TenantControlPlane
	case !f.IsClusterInitialized || f.Asked == v1alpha2.EngineKamaji:
		record.Engine = cmp.Or(f.Asked, f.Default)
	case f.HasKeys:
		record.Engine = v1alpha2.EngineBuiltin
		// Nothing tells whether these values were acted on. To rotate again unasked would cost every worker, or every token.
		record.Rotation = plane.Rotation{Value: f.RotateCA}
		record.KeyRotation = plane.Rotation{Value: f.RotateKeys}
	default:
		return record, plane.Stall(v1alpha2.ReasonServedElsewhere,
			"The Cluster is initialized, but has neither a TenantControlPlane nor the Secret %s, so Hangar starts nothing. Restore whichever it had.", f.ID.KeysSecret())
	}

	record.Remote = f.ID.Hosting != nil
	if record.Remote && record.Engine == v1alpha2.EngineBuiltin {
		// The name is recorded, so it stays through a move. It differs from that of a namesake in another management cluster.
		record.Tenant = fmt.Sprintf("%.54s-%.8s", f.ID.Name, f.ID.UID)
		record.HostNamespace = f.ID.Hosting.DeploymentNamespace
	}
	return record, nil
}

// isCopyOurs tells the record of this cluster from one that came with keys which a user has brought to a new one.
func (f EngineFacts) isCopyOurs() bool {
	if f.Copy.Engine == "" {
		return false
	}
	hasSameEndpoint := f.ClusterEndpoint.IsSet() && f.Copy.Published(f.ClusterEndpoint)
	return f.IsClusterInitialized || f.WasInitialized || hasSameEndpoint
}

// AsksConversion says whether spec.engine wants a cluster that Kamaji runs on the built-in engine.
func AsksConversion(asked v1alpha2.Engine, record plane.Record) bool {
	return record.Engine == v1alpha2.EngineKamaji && asked == v1alpha2.EngineBuiltin
}

// CheckEngine refuses a spec that asks for Kamaji in place of the built-in engine, or for another hosting cluster than the record has.
func CheckEngine(asked v1alpha2.Engine, hosting *v1alpha2.ExternalClusterReference, record plane.Record) (problems field.ErrorList) {
	if asked == v1alpha2.EngineKamaji && record.Engine == v1alpha2.EngineBuiltin {
		problems = append(problems, field.Invalid(field.NewPath("spec", "engine"), asked,
			"the cluster runs on Builtin, which cannot be changed, because the cluster's data would stay behind"))
	}
	isHosted := hosting != nil
	hasOtherNamespace := isHosted && record.HostNamespace != "" && record.HostNamespace != hosting.DeploymentNamespace
	if record.Remote != isHosted || hasOtherNamespace {
		problems = append(problems, field.Forbidden(field.NewPath("spec", "deployment", "externalClusterReference"),
			"cannot be added, removed or given another namespace, because the pods and the address would stay behind"))
	}
	return problems
}
