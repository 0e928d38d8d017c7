package builtin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/hangar-capi/hangar/internal/expose"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Names are what a control plane has on routers.
type Names struct {
	// Held are those that it may have routed.
	Held []string
	// IsOnGateway is true while it has a claim on any Gateway. That outlasts the routes there.
	IsOnGateway bool
}

// Expose applies the Service and any Ingress or routes, and reads the address. It routes only the names that the control plane holds.
// A hostname that it holds is offered at once, whether or not its route works yet.
func (e *Engine) Expose(ctx context.Context, scope Scope, record plane.Record, claimed Names) (plane.Offer, plane.Verdict) {
	target := scope.Targets.Pods
	p := target.Localize(scope.Spec)
	service, err := kube.Sync(ctx, target.Host, expose.Service(p, record), func(current *corev1.Service) (*corev1.Service, error) {
		return expose.KeepClass(expose.Service(p, record), current), nil
	})
	applied := plane.VerdictOf(err)
	if applied.State == plane.Stalled {
		service = usableService(ctx, target, p)
	}
	if service == nil {
		return plane.Offer{}, applied
	}
	offer, allocated := expose.Offer(p, service)
	lacksHostname := p.Routed.IsSet() && !slices.Contains(claimed.Held, p.Routed.Host)
	offer.IsOutdated = applied.IsUnmet() || lacksHostname
	names := p.UsedNames(record).Only(claimed.Held)
	class := plane.VerdictOf(expose.CheckClass(p, service))
	ingress := plane.VerdictOf(syncIngress(ctx, target.Host, p, names))
	var routes plane.Verdict
	// In a hosting cluster, each look for a route is a request.
	if !p.IsRemote || p.Spec.Network.Gateway != nil || claimed.IsOnGateway {
		offer.SharedTunnelPort, routes = e.syncRoutes(ctx, target.Host, p, record, names)
	}
	return offer, plane.Worst(applied, class, ingress, routes, allocated)
}

// usableService returns the Service as it stands, if it has the ports that the pods need, and otherwise nil.
// The later steps go on with it while a change is refused, or that would stop renewal and keep the pods down after a transfer.
func usableService(ctx context.Context, target hosting.Target, p *plane.Plane) *corev1.Service {
	service, _ := kube.GetCached[corev1.Service](ctx, target.Host, target.ID.Self()) // without it, the refusal is all there is to say
	if service == nil || kube.CheckOwner(service, target.ID.Name) != nil {
		return nil
	}
	offer, _ := expose.Offer(p, service)
	if p.Spec.Addons.Konnectivity != nil && offer.TunnelPort == 0 {
		return nil
	}
	return service
}

func syncIngress(ctx context.Context, host kube.Host, p *plane.Plane, names plane.RoutedNames) error {
	if p.Spec.Network.Ingress == nil || len(names.All()) == 0 {
		return kube.Prune(ctx, host, &networkingv1.Ingress{ObjectMeta: p.Meta(p.Name)})
	}
	_, err := kube.Apply(ctx, host, expose.Ingress(p, names))
	return err
}

// ServiceType is the type that the Service has. It is empty if there is none, or it is being deleted.
func (e *Engine) ServiceType(ctx context.Context, id plane.Identity, record plane.Record) (corev1.ServiceType, error) {
	targets, err := e.Hosting.Targets(ctx, id, record)
	if err != nil {
		return "", err
	}
	service, err := kube.GetCached[corev1.Service](ctx, targets.Pods.Host, targets.Pods.ID.Self())
	if service == nil || service.DeletionTimestamp != nil {
		return "", err
	}
	return service.Spec.Type, nil
}
