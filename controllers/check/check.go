// Package check holds the checks of a spec that need no request. The manager and the plugin both call it, so they agree.
package check

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Setting is all that the checks of a control plane depend on, beside its own object.
type Setting struct {
	Builtin *builtin.Engine
	Kamaji  *kamaji.Engine
	Mirror  plane.Mirror

	Cluster *clusterv1.Cluster
	// Record has at least the engine.
	Record plane.Record
	// IsPrivileged is true if the namespace has isolation.PrivilegedLabels.
	IsPrivileged bool
}

// WithoutManager is a Setting whose engines can only check, for the plugin. The caller fills in the rest.
func WithoutManager(allowsHosting bool) Setting {
	hosts := &hosting.Clusters{Allow: allowsHosting, AllowForeignSecret: allowsHosting}
	return Setting{
		Builtin: &builtin.Engine{Hosting: hosts, OwnImage: "hangar"}, // a manager in a pod always knows its image
		Kamaji:  &kamaji.Engine{Hosting: hosts},
	}
}

// ControlPlane defaults and checks one. Each problem names its field, and with any the result must not be acted on.
func ControlPlane(kcp *v1alpha2.KamajiControlPlane, in Setting) (*plane.Plane, field.ErrorList) {
	record := in.Record
	spec, problems := plane.Resolve(kcp, in.Cluster, in.Mirror)
	problems = append(problems, lifecycle.CheckEngine(kcp.Spec.Engine, spec.Hosting, record)...)
	if len(problems) > 0 {
		return nil, problems
	}
	if problems := lifecycle.CheckSkew(spec.Version, record); len(problems) > 0 {
		return nil, problems
	}
	if record.HasData() {
		if problems := lifecycle.CheckNetwork(spec.Network, record.Network); len(problems) > 0 {
			return nil, problems
		}
	}
	if !in.IsPrivileged {
		problems = isolation.CheckBaseline(spec)
	}
	if record.Engine == v1alpha2.EngineKamaji && !lifecycle.AsksConversion(kcp.Spec.Engine, record) {
		return spec, slices.Concat(problems, in.Kamaji.Check(spec, record), backup.CheckSchedule(spec.Spec.Backup))
	}
	return spec, append(problems, in.Builtin.Check(spec, record)...)
}
