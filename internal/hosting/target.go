package hosting

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Target is a cluster that a control plane has objects in, together with the names that they have there.
// The two travel as one, so that no object goes to one cluster under the names of another.
type Target struct {
	Host kube.Host
	// ID gives the namespace, the names, the labels and the owners.
	ID plane.Identity
}

// Targets say which cluster each of a control plane's objects goes to. Without a hosting cluster, the two are the same.
type Targets struct {
	// Management has the keys and the kubeconfigs.
	Management Target
	// Pods has the Deployment, the Service, and the Secrets that the pods mount.
	Pods Target
}

// Targets opens the clusters of a control plane that the built-in engine runs.
func (c *Clusters) Targets(ctx context.Context, id plane.Identity, record plane.Record) (Targets, error) {
	management := Target{Host: c.Host, ID: id}
	if !record.Remote {
		return Targets{Management: management, Pods: management}, nil
	}
	host, err := c.Open(ctx, id)
	if err != nil {
		return Targets{}, err
	}
	return Targets{Management: management, Pods: remoteTarget(host, id, record)}, nil
}

// TargetForDeletion opens a control plane's hosting cluster. It falls back on the last connection,
// since a namespace's Secrets can go before its control planes.
func (c *Clusters) TargetForDeletion(ctx context.Context, id plane.Identity, record plane.Record) (Target, error) {
	host, err := c.Open(ctx, id)
	if err == nil {
		return remoteTarget(host, id, record), nil
	}
	if last, ok := c.last(id.Self()); ok {
		return remoteTarget(last.Host, id, record), nil
	}
	return Target{}, err
}

func remoteTarget(host kube.Host, id plane.Identity, record plane.Record) Target {
	return Target{Host: host, ID: id.InHostingCluster(record.HostNamespace, record.Tenant)}
}

// Localize returns the spec under the target's names, for a renderer.
func (t Target) Localize(p *plane.Plane) *plane.Plane { return p.WithIdentity(t.ID) }

// SyncCertificates keeps a Secret of that name and type in the target. See kube.SyncCertificates.
func (t Target) SyncCertificates(ctx context.Context, name string, kind corev1.SecretType, rotate string, renew kube.Renewer) (pki.Files, error) {
	return kube.SyncCertificates(ctx, t.Host, t.ID.Meta(name), kind, rotate, renew)
}
