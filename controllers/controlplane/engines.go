package controlplane

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/engine"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
)

// +kubebuilder:rbac:groups=kamaji.clastix.io,resources=tenantcontrolplanes,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=kamaji.controlplane.cluster.x-k8s.io,verbs=list;watch

// Engines are the ways in which a control plane can be run.
type Engines struct {
	Builtin *builtin.Engine
	Kamaji  *kamaji.Engine
	Default v1alpha2.Engine
}

// choose settles the engine, and notes it in the identity's record. Once recorded, it never changes.
// With an error there may still be an engine: the one that runs the cluster, and so can be asked about it.
func (e Engines) choose(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, id *plane.Identity) (engine.Engine, error) {
	record, wanted := &id.Record, kcp.Spec.Engine
	if record.Engine == "" {
		tenant, err := e.Kamaji.Find(ctx, *id)
		if err != nil {
			return nil, err
		}
		switch {
		case tenant != "" || controllerutil.ContainsFinalizer(kcp, kamaji.RemoteFinalizer):
			record.Engine, record.Tenant = v1alpha2.EngineKamaji, tenant
		case record.Served && wanted != v1alpha2.EngineKamaji:
			// Only its keys show that Hangar has served a cluster whose record has gone.
			left, hasKeys, err := e.Builtin.Keyring.Inherit(ctx, *id)
			if err != nil || !hasKeys {
				return nil, cmp.Or(err, error(plane.Stall(v1alpha2.ReasonServedElsewhere,
					"The Cluster is initialized, but has neither a TenantControlPlane nor the Secret %s, so Hangar starts nothing. Restore whichever it had.", id.KeysSecret())))
			}
			*record = left
			record.Engine, record.Served = v1alpha2.EngineBuiltin, true
		default:
			record.Engine = cmp.Or(wanted, e.Default)
		}
		if record.Remote = record.Remote || id.Hosting != nil && record.Storage == ""; record.Remote && record.Engine == v1alpha2.EngineBuiltin && record.Tenant == "" {
			// The name is recorded, so it stays through a move. It differs from that of a namesake in another management cluster.
			record.Tenant, record.HostNamespace = fmt.Sprintf("%.54s-%.8s", id.Name, id.UID), id.Hosting.DeploymentNamespace
		}
	}
	chosen := engine.Engine(e.Builtin)
	if record.Engine == v1alpha2.EngineKamaji {
		chosen = e.Kamaji
	}
	const fixed = "cannot be changed, because the cluster's data would stay behind"
	if wanted != "" && wanted != record.Engine {
		return chosen, plane.InvalidSpec(field.ErrorList{field.Invalid(field.NewPath("spec", "engine"), wanted, "the cluster runs on "+string(record.Engine)+", which "+fixed)})
	}
	if record.Remote != (id.Hosting != nil) || record.Remote && record.HostNamespace != "" && record.HostNamespace != id.Hosting.DeploymentNamespace {
		return nil, plane.InvalidSpec(field.ErrorList{field.Forbidden(hosting.Path, "cannot be added, removed or given another namespace, because the pods and the address would stay behind")})
	}
	return chosen, nil
}
