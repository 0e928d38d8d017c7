package builtin

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Check implements engine.Engine.
func (e *Engine) Check(p *plane.Plane) field.ErrorList {
	problems, path, spec := slices.Concat(workload.Check(p), tenant.Check(p)), field.NewPath("spec"), p.Spec
	if p.Version.Minor < plane.OldestMinor || p.Version.Minor > plane.NewestMinor {
		problems = append(problems, field.Invalid(path.Child("version"), p.Version.Text, fmt.Sprintf("must be from v1.%d to v1.%d", plane.OldestMinor, plane.NewestMinor)))
	}
	if p.RunsTrustd() && e.OwnImage == "" {
		problems = append(problems, field.Forbidden(path.Child("addons", "talos"), "the manager does not know its own image: start it with --sidecar-image"))
	}
	if rotation := p.Record.Rotation.Asked(p.RotateCA, p.Record.Served); rotation.Stage != "" && spec.Addons.Talos != nil {
		problems = append(problems, field.Forbidden(field.NewPath("metadata", "annotations").Key(v1alpha2.RotateCAAnnotation), "Talos workers hold the CA in their bundle, so it cannot be rotated"))
	}
	for name, isSet := range map[string]bool{
		"dataStoreSchema":                     spec.DataStoreSchema != "",
		"dataStoreUsername":                   spec.DataStoreUsername != "",
		"dataStoreOverrides":                  len(spec.DataStoreOverrides) > 0,
		"kine":                                !equality.Semantic.DeepEqual(spec.Kine, v1alpha2.Kine{}),
		"deployment.externalClusterReference": p.Hosting != nil,
	} {
		if isSet {
			problems = append(problems, field.Forbidden(path.Child(name), "only the Kamaji engine supports it"))
		}
	}
	return problems
}
