package builtin

import (
	"context"
	"slices"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/talos"
)

// PrepareTalos makes the Talos bundle, and says whether the InfraCluster may be given the endpoint.
// That is what sets Talos's bootstrap provider to work. OpenKeys meets any failure again, and reports it.
func (e *Engine) PrepareTalos(ctx context.Context, scope Scope, record plane.Record) (isPrepared bool) {
	if scope.Spec.Spec.Addons.Talos == nil {
		return true
	}
	if awaitsKeys := scope.Spec.Restore != nil && scope.Choice.IsUnmet(); awaitsKeys {
		return false
	}
	if err := e.importKeys(ctx, scope, record); err != nil {
		return false
	}
	_, err := e.Keyring.OpenTalos(ctx, scope.Spec, record, scope.Now)
	return err == nil
}

// issueTalos keeps talosctl's configuration and trustd's files up to date. The bundle is nil if the add-on is off.
func issueTalos(ctx context.Context, scope Scope, bundle *talos.Bundle, exposure plane.Exposure) error {
	if bundle == nil {
		return nil
	}
	spec, management, pods := scope.Spec, scope.Targets.Management, scope.Targets.Pods
	_, err := management.SyncCertificates(ctx, management.ID.TalosConfigSecret(), "", spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		config, err := bundle.ClientConfig(spec.Cluster, current[talos.ConfigKey], scope.Now)
		return pki.Files{talos.ConfigKey: config}, err
	})
	if err != nil || !spec.RunsTrustd() {
		return err
	}

	// Workers dial the addresses behind the endpoint's name, and verify those.
	hosts := slices.Clone(exposure.Hosts)
	for _, host := range slices.Compact(append([]string{exposure.API.Host}, exposure.Direct...)) {
		addresses, _ := dial.Resolve(ctx, management.Host.Network, host) // ReachableFromPods reports a name that does not resolve
		hosts = append(hosts, plane.Strings(addresses)...)
	}
	_, err = pods.SyncCertificates(ctx, pods.ID.TrustdSecret(), "", spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		return bundle.TrustdFiles(hosts, current, scope.Now)
	})
	return err
}
