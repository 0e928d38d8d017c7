package builtin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// Prepare implements engine.Keeper. The InfraCluster's endpoint is what sets Talos's bootstrap provider to work.
func (e *Engine) Prepare(ctx context.Context, p *plane.Plane) error {
	if p.Spec.Addons.Talos == nil {
		return nil
	}
	if err := e.Mover.Seed(ctx, p); err != nil {
		return err
	}
	_, err := e.Keyring.OpenTalos(ctx, p, e.Now())
	return err
}

// issueTalos keeps talosctl's configuration and trustd's files up to date. The bundle is nil if the add-on is off.
func (r *run) issueTalos(ctx context.Context, reach plane.Reach) error {
	p, bundle := r.p, r.keys.Talos
	if bundle == nil {
		return nil
	}
	meta := p.Meta(p.TalosConfigSecret())
	_, err := kube.SyncCertificates(ctx, r.Host, meta, p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		config, err := bundle.ClientConfig(p.Cluster, current.Data[talos.ConfigKey], r.now)
		return &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{talos.ConfigKey: config}}, err
	})
	if err != nil || !p.RunsTrustd() {
		return err
	}

	// Workers dial the addresses behind the endpoint's name, and verify those.
	hosts := slices.Clone(reach.Hosts)
	for _, host := range slices.Compact(append([]string{reach.Endpoint.Host}, reach.Offer.Direct...)) {
		addresses, _ := dial.Resolve(ctx, r.Host.Network, host) // ReachableFromPods reports a name that does not resolve
		hosts = append(hosts, plane.Strings(addresses)...)
	}
	meta = r.hosted.Meta(r.hosted.TrustdSecret())
	_, err = kube.SyncCertificates(ctx, r.host, meta, p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		files, err := bundle.TrustdFiles(hosts, current.Data, r.now)
		return &corev1.Secret{ObjectMeta: meta, Data: files}, err
	})
	return err
}
