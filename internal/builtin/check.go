package builtin

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/hibernation"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

const noOwnImage = "the manager does not know its own image: start it with --sidecar-image"

// Check refuses what the built-in engine cannot serve. It does no I/O.
func (e *Engine) Check(p *plane.Plane, record plane.Record) field.ErrorList {
	path, spec := field.NewPath("spec"), p.Spec
	problems := slices.Concat(
		lifecycle.CheckRange(p.Version, record),
		lifecycle.CheckProxyAddress(p, record),
		workload.Check(p),
		workload.CheckAuthentication(p, oldestMinor(p, record), lifecycle.IssuersOf(record, p)),
		workload.CheckAudit(p, oldestMinor(p, record)),
		tenant.Check(p),
		plane.CheckStorage(p),
		backup.CheckSchedule(spec.Backup),
		backup.CheckRestore(p.Restore),
		hibernation.Check(p),
		e.Hosting.Check(p.Identity))
	if policy := spec.NetworkPolicy; policy.Disabled && len(policy.ExtraEgress) > 0 {
		problems = append(problems, field.Forbidden(path.Child("networkPolicy", "extraEgress"), "has no effect while the policy is disabled"))
	}
	if p.RunsTrustd() && e.OwnImage == "" {
		problems = append(problems, field.Forbidden(path.Child("addons", "talos"), noOwnImage))
	}
	if p.NodeProxy.IsOn() && e.OwnImage == "" {
		problems = append(problems, field.Forbidden(plane.NodeProxyPath, noOwnImage))
	}
	if spec.Hibernation.WakeOnRequest && e.OwnImage == "" {
		problems = append(problems, field.Forbidden(hibernation.Path.Child("wakeOnRequest"), noOwnImage))
	}
	if rotation := record.Rotation.Asked(p.RotateCA, record.Served); rotation.Stage != "" && spec.Addons.Talos != nil {
		problems = append(problems, field.Forbidden(field.NewPath("metadata", "annotations").Key(v1alpha2.RotateCAAnnotation), "Talos workers hold the CA in their bundle, so it cannot be rotated"))
	}
	if ref := p.Hosting; ref != nil && len(validation.IsDNS1123Label(ref.DeploymentNamespace)) > 0 {
		problems = append(problems, field.Invalid(hosting.Path.Child("deploymentNamespace"), ref.DeploymentNamespace, "must be the name of a namespace"))
	}
	return problems
}

// oldestMinor is that of the API servers which would be the first to read a new file.
func oldestMinor(p *plane.Plane, record plane.Record) uint {
	ran, err := plane.ParseVersion(record.Ran)
	if err != nil { // none has run
		return p.Version.Minor
	}
	return min(ran.Minor, p.Version.Minor)
}
