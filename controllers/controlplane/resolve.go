package controlplane

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/check"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/lastgood"
	"github.com/hangar-capi/hangar/internal/lifecycle"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/storage"
)

// +kubebuilder:rbac:groups=apps,resources=controllerrevisions,verbs=list;watch;create;delete

// A resolvedSpec is the result of resolve.
type resolvedSpec struct {
	// Plane is the spec to act on: the present one, or else the last good one. It is nil if there is neither.
	Plane *plane.Plane
	// Verdict is a stall if the present spec is refused.
	Verdict plane.Verdict
	// Names are those that the Plane may have routed.
	Names claimedNames
	// Read is the verdict on a last good spec that could not be read.
	Read plane.Verdict
	// Choice is unmet while a selector has found no store.
	Choice plane.Verdict
	// IsRestoreWithdrawn is true if the last good spec names another backup than the present one does.
	IsRestoreWithdrawn bool
}

// resolve settles the spec to act on, and claims its names.
func (s *pass) resolve(ctx context.Context) resolvedSpec {
	resolved := s.chooseSpec(ctx)
	if resolved.Plane == nil {
		return resolved
	}
	var err error
	resolved.Names, err = s.claimNames(ctx, resolved.Plane)
	if err != nil {
		return resolvedSpec{Verdict: plane.Worst(resolved.Verdict, plane.VerdictOf(err))}
	}
	return resolved
}

// chooseSpec defaults and checks the spec. While that is refused, a built-in control plane that has served goes on from its last good one.
func (s *pass) chooseSpec(ctx context.Context) resolvedSpec {
	spec, problems, err := s.checkSpec(ctx)
	if err != nil {
		return resolvedSpec{Verdict: plane.VerdictOf(err)}
	}
	if len(problems) > 0 {
		resolved := s.lastGoodSpec(ctx)
		resolved.Verdict = plane.InvalidSpec(problems)
		if resolved.Plane != nil {
			resolved.Verdict.Message = plane.ListProblems(problems) + "." + lastGoodStays
		}
		return resolved
	}

	names := plane.VerdictOf(s.checkNames(ctx, spec))
	if !names.IsUnmet() {
		return resolvedSpec{Plane: spec}
	}
	if names.Reason != v1alpha2.ReasonHostnameTaken || !s.mayHaveRoutes() {
		return resolvedSpec{Verdict: names}
	}
	resolved := s.lastGoodSpec(ctx)
	resolved.Verdict = names
	if resolved.Plane != nil {
		resolved.Verdict.Message += lastGoodStays
	} else if !resolved.Read.IsUnmet() {
		resolved.Plane = spec // its routes may have that name, and have to lose it
	}
	return resolved
}

const lastGoodStays = " The last good spec stays in force until this is corrected."

// checkSpec makes every check of the present spec, but for that of its names.
func (s *pass) checkSpec(ctx context.Context) (*plane.Plane, field.ErrorList, error) {
	spec, problems := s.resolveObjects(ctx, s.kcp, s.cluster)
	if len(problems) == 0 {
		problems = s.checkPodRange(ctx, spec)
	}
	if len(problems) > 0 {
		return nil, problems, nil
	}
	problems, err := s.checkOwnAddress(ctx, spec)
	return spec, problems, err
}

// hasLastGoodSpec says whether this is a control plane that goes on from one.
func (s *pass) hasLastGoodSpec() bool {
	return s.record.Engine == v1alpha2.EngineBuiltin && s.record.Served
}

// mayHaveRoutes says whether the built-in engine has come as far as writing any.
func (s *pass) mayHaveRoutes() bool {
	return s.record.Engine == v1alpha2.EngineBuiltin && s.record.Endpoint.IsSet()
}

// lastGoodSpec has no Plane if there is none to go on from.
func (s *pass) lastGoodSpec(ctx context.Context) resolvedSpec {
	if !s.hasLastGoodSpec() {
		return resolvedSpec{}
	}
	snapshot, err := lastgood.Newest(ctx, s.Host, s.id)
	if snapshot == nil {
		return resolvedSpec{Read: plane.VerdictOf(err)}
	}
	kcp, cluster := snapshot.ApplyTo(s.kcp, s.cluster, s.record.Endpoint)
	spec, problems := s.resolveObjects(ctx, kcp, cluster)
	if len(problems) > 0 {
		return resolvedSpec{}
	}
	return resolvedSpec{Plane: spec, IsRestoreWithdrawn: storage.RestoreDigest(spec.Restore) != storage.RestoreDigest(s.kcp.Spec.Restore)}
}

// resolveObjects makes every check that needs no request. Each problem names its field.
func (s *pass) resolveObjects(ctx context.Context, kcp *v1alpha2.KamajiControlPlane, cluster *clusterv1.Cluster) (*plane.Plane, field.ErrorList) {
	return check.ControlPlane(kcp, check.Setting{
		Builtin: s.Builtin, Kamaji: s.Kamaji, Mirror: s.Mirror, Cluster: cluster, Record: s.record, IsPrivileged: s.isPrivileged(ctx),
	})
}

// isPrivileged says whether the namespace has isolation.PrivilegedLabels. The cache holds no other.
func (s *pass) isPrivileged(ctx context.Context) bool {
	namespace, _ := kube.GetCached[corev1.Namespace](ctx, s.Host, types.NamespacedName{Name: s.id.Namespace}) // the cache does not fail
	return namespace != nil && isolation.IsPrivileged(namespace)
}

// checkPodRange refuses a pod range that leaves out a Node's part, since the controller manager would not start. It asks the tenant only about a narrower range.
func (s *pass) checkPodRange(ctx context.Context, spec *plane.Plane) field.ErrorList {
	wanted, inUse := lifecycle.NetworkOf(spec).Pods, s.record.Network.Pods
	if !s.record.Served || wanted.Covers(inUse) {
		return nil
	}
	workload, access := s.observe(ctx)
	session := s.connect(ctx, access, workload, scale.Replicas{}, s.resumeAttempts())
	defer session.close()
	if session.client == nil {
		return lifecycle.RefusePodRange(spec, inUse, "only a cluster that serves can show that no Node has a part of it")
	}
	node, err := session.client.NodeOutside(session.ctx, wanted)
	if err != nil {
		return lifecycle.RefusePodRange(spec, inUse, "the cluster's Nodes could not be listed")
	}
	if node != "" {
		return lifecycle.RefusePodRange(spec, inUse, "Node "+node+" has a part of it")
	}
	return nil
}

// checkOwnAddress refuses to cut workers off by giving up the Service's address for a router's. It asks the tenant only about such a spec.
func (s *pass) checkOwnAddress(ctx context.Context, spec *plane.Plane) (field.ErrorList, error) {
	if !spec.Routed.IsSet() || !s.hasLastGoodSpec() {
		return nil, nil
	}
	present, err := s.Builtin.ServiceType(ctx, s.id, s.record)
	if !lifecycle.GivesUpOwnAddress(spec, present) {
		return nil, err
	}
	workload, access := s.observe(ctx)
	session := s.connect(ctx, access, workload, scale.Replicas{}, s.resumeAttempts())
	defer session.close()
	all, allErr := s.workersNotAfter(session, s.Now().Add(time.Hour)) // whatever the API servers' clocks say
	older, olderErr := s.workersNotAfter(session, s.record.RoutedSince)
	if err := errors.Join(allErr, olderErr); err != nil {
		return nil, err
	}
	return lifecycle.CheckOwnAddress(spec, s.record, present, lifecycle.Workers{All: all, Older: older}), nil
}

// saveSpec keeps the present spec as the last good one, if it is valid.
func (s *pass) saveSpec(ctx context.Context, resolved resolvedSpec) plane.Verdict {
	if resolved.Verdict.IsUnmet() {
		return plane.Verdict{}
	}
	return plane.VerdictOf(lastgood.Save(ctx, s.Host, s.id, lastgood.SnapshotOf(s.kcp, s.cluster)))
}

// lastDeployedSpec is the last spec whose Deployment was accepted, at the version that the Deployment has. It is nil if there is none.
func (s *pass) lastDeployedSpec(ctx context.Context, pods plane.Pods) (*plane.Plane, error) {
	if !s.record.Served {
		return nil, nil
	}
	snapshot, err := lastgood.LastDeployed(ctx, s.Host, s.id)
	if snapshot == nil {
		return nil, err
	}
	kcp, cluster := snapshot.ApplyTo(s.kcp, s.cluster, s.record.Endpoint)
	kcp.Spec.Version = cmp.Or(pods.Version, s.record.Ran)
	spec, problems := s.resolveObjects(ctx, kcp, cluster)
	if len(problems) > 0 {
		return nil, nil
	}
	return spec, nil
}

// holdUpgrade returns the spec at the version that may run now, and why that is not the spec's own, if it is not. Everything else goes on.
func (s *pass) holdUpgrade(ctx context.Context, spec *plane.Plane, pods *plane.Pods) (*plane.Plane, plane.Verdict) {
	facts := lifecycle.UpgradeFacts{Ran: s.record.Ran, Pods: pods}
	machines, err := gate.MachinesOf(ctx, s.Host, spec.Key(spec.Cluster))
	if err == nil {
		facts.Workers = map[string]string{}
	}
	for _, machine := range machines {
		facts.Workers[machine.Name] = machine.Spec.Version
	}
	version, why := lifecycle.HoldUpgrade(spec.Version, facts)
	return spec.WithVersion(version), plane.VerdictOr(err, why)
}
