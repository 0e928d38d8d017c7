package builtin

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// Check implements engine.Engine.
func (e *Engine) Check(p *plane.Plane) field.ErrorList {
	problems, path, spec := slices.Concat(workload.Check(p), tenant.Check(p), plane.CheckStorage(p), backup.Check(p), e.Hosting.Check(p.Identity)), field.NewPath("spec"), p.Spec
	if p.Version.Minor < plane.OldestMinor || p.Version.Minor > plane.NewestMinor {
		problems = append(problems, field.Invalid(path.Child("version"), p.Version.Text, fmt.Sprintf("must be from v1.%d to v1.%d", plane.OldestMinor, plane.NewestMinor)))
	}
	if p.RunsTrustd() && e.OwnImage == "" {
		problems = append(problems, field.Forbidden(path.Child("addons", "talos"), "the manager does not know its own image: start it with --sidecar-image"))
	}
	if rotation := p.Record.Rotation.Asked(p.RotateCA, p.Record.Served); rotation.Stage != "" && spec.Addons.Talos != nil {
		problems = append(problems, field.Forbidden(field.NewPath("metadata", "annotations").Key(v1alpha2.RotateCAAnnotation), "Talos workers hold the CA in their bundle, so it cannot be rotated"))
	}
	if ref := p.Hosting; ref != nil && len(validation.IsDNS1123Label(ref.DeploymentNamespace)) > 0 {
		problems = append(problems, field.Invalid(hosting.Path.Child("deploymentNamespace"), ref.DeploymentNamespace, "must be the name of a namespace"))
	}
	if p.Hosting != nil && spec.Network.Gateway != nil {
		problems = append(problems, field.Forbidden(path.Child("network", "gateway"), "the built-in engine makes no route in a hosting cluster"))
	}
	return problems
}
