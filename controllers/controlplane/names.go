package controlplane

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/builtin"
	"github.com/hangar-capi/hangar/internal/hostname"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=hostnameclaims,verbs=get;list;watch;create;patch;delete

// claimedNames are the names that a control plane holds on its router.
type claimedNames struct {
	holder hangarv1.HostnameHolder
	builtin.Names
}

// checkNames stalls if another cluster has a name that the spec asks for.
func (s *pass) checkNames(ctx context.Context, spec *plane.Plane) error {
	request, err := s.namesRequest(ctx, spec)
	if err != nil {
		return err
	}
	return s.Hostnames.Check(ctx, request)
}

// claimNames takes those of the spec's names that no other cluster has.
func (s *pass) claimNames(ctx context.Context, spec *plane.Plane) (claimedNames, error) {
	request, err := s.namesRequest(ctx, spec)
	if err != nil {
		return claimedNames{}, err
	}
	held, err := s.Hostnames.Claim(ctx, request)
	if err != nil {
		return claimedNames{}, err
	}
	lacksHostname := spec.Routed.IsSet() && !slices.Contains(held, spec.Routed.Host)
	if lacksHostname && !s.mayHaveRoutes() {
		return claimedNames{}, plane.Retry(v1alpha2.ReasonHostnameTaken, "Another cluster has just taken the name %s.", spec.Routed.Host)
	}
	hasGateway, err := s.Hostnames.HoldsOnGateway(ctx, s.id.Self())
	return claimedNames{holder: request.Asker, Names: builtin.Names{Held: held, IsOnGateway: hasGateway}}, err
}

// namesRequest says who asks, and for which names. Without a router, it asks for none.
func (s *pass) namesRequest(ctx context.Context, spec *plane.Plane) (hostname.Request, error) {
	request := hostname.Request{
		Asker:   hangarv1.HostnameHolder{Namespace: spec.Namespace, ControlPlane: spec.Name, Cluster: spec.Cluster},
		Created: s.kcp.CreationTimestamp.Time,
		Asked:   spec.AskedNames(s.record).All(),
		Used:    spec.UsedNames(s.record).All(),
		Served:  hostname.ServedNames(s.kcp),
	}
	if !spec.Routed.IsSet() {
		return request, nil
	}
	var hostingCluster kube.Host
	var err error
	if spec.Hosting != nil {
		hostingCluster, err = s.Builtin.Hosting.Open(ctx, spec.Identity)
	}
	request.Asker.Router = hostname.RouterOf(spec.Spec.Network, hostingCluster.Address)
	if err != nil || s.record.Engine != v1alpha2.EngineBuiltin {
		return request, err
	}
	clusterID, claimKey, err := s.Keyring.ReadIdentity(ctx, spec.Identity)
	if clusterID != "" {
		request.Asker.ClusterID = clusterID
		request.Asker.KeyHash = kube.Digest([]byte("hostname claim"), claimKey)
	}
	return request, err
}

// byHostname wakes the control planes that have or want a claim's name.
func (r *Reconciler) byHostname(ctx context.Context, claim client.Object) (requests []reconcile.Request) {
	users, err := r.Hostnames.UsersOf(ctx, claim.GetName())
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot find the control planes of a HostnameClaim")
	}
	for _, user := range users {
		requests = append(requests, request(user.Namespace, user.Name)...)
	}
	return requests
}
