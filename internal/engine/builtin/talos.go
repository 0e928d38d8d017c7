package builtin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// Prepare implements engine.Keeper. The InfraCluster's endpoint is what sets Talos's bootstrap provider to work.
func (e *Engine) Prepare(ctx context.Context, p *plane.Plane) error {
	_, err := e.Keyring.OpenTalos(ctx, p, e.Now())
	return err
}

// issueTalos keeps talosctl's configuration and trustd's files up to date. The bundle is nil if the add-on is off.
func (e *Engine) issueTalos(ctx context.Context, p *plane.Plane, reach plane.Reach, bundle *talos.Bundle) error {
	if bundle == nil {
		return nil
	}
	meta := p.Meta(p.TalosConfigSecret())
	_, err := kube.SyncCertificates(ctx, e.Host, meta, p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		config, err := bundle.ClientConfig(p.Cluster, current.Data[talos.ConfigKey], e.Now())
		return &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{talos.ConfigKey: config}}, err
	})
	if err != nil || !p.RunsTrustd() {
		return err
	}

	// Workers dial the addresses behind the endpoint's name, and verify those.
	hosts := slices.Clone(reach.Hosts)
	for _, host := range slices.Compact(append([]string{reach.Endpoint.Host}, reach.Offer.Direct...)) {
		addresses, _ := kube.Resolve(ctx, e.Host.Network, host) // ReachableFromPods reports a name that does not resolve
		hosts = append(hosts, plane.Strings(addresses)...)
	}
	meta = p.Meta(p.TrustdSecret())
	_, err = kube.SyncCertificates(ctx, e.Host, meta, p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		files, err := bundle.TrustdFiles(hosts, current.Data, e.Now())
		return &corev1.Secret{ObjectMeta: meta, Data: files}, err
	})
	return err
}
