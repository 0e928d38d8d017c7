package builtin

import (
	"context"
	"crypto/tls"
	"net/http"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/readiness"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file has those who trust a cluster's keys follow a rotation.

// SyncTrust rids the tenant of replaced keys. It goes on after a rotation, since the data may go back to before that.
// The client is nil unless the API server has answered.
func (e *Engine) SyncTrust(ctx context.Context, record plane.Record, c *tenant.Client, keys Keys, deployed Deployed) plane.Verdict {
	hasOtherKeys := record.Rotation.WasAsked() || record.KeyRotation.WasAsked() || keys.HasRotatedTokenKey()
	if !hasOtherKeys || c == nil || !deployed.IsRolledOut() {
		return plane.Verdict{}
	}
	if err := c.SyncTrust(ctx, tenant.Trust{CA: keys.CA, FrontProxy: keys.FrontProxy, RetiredTokenKeys: keys.RetiredTokenKeys}); err != nil {
		return plane.Retry(v1alpha2.ReasonTenantWriteFailed, "In the cluster: %v", err)
	}
	return plane.Verdict{}
}

// AwaitPublishedKey is unmet while the key set that the user has published lacks the token key that is about to sign.
func (e *Engine) AwaitPublishedKey(ctx context.Context, scope Scope, record plane.Record, keys Keys) plane.Verdict {
	address, network := workload.PublicKeySetURL(scope.Spec, record.Issuers), scope.Targets.Management.Host.Network
	isAboutToSign := record.KeyRotation.Stage == plane.TrustingBoth && keys.Unfinished.Next != keys.TokenKeyID()
	if address == "" || !isAboutToSign {
		return plane.Verdict{}
	}
	transport := &http.Transport{
		DialContext: network.DialContext, Proxy: dial.GuardProxy(network, http.ProxyFromEnvironment),
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, DisableKeepAlives: true,
	}
	key, next := scope.Spec.Self(), keys.Unfinished.Next
	isAwaited, err := readiness.AwaitsKey(ctx, transport, address, keys.TokenKeyID(), next)
	if err != nil {
		// One failure must not end a wait of hours. If the key set has never answered, nothing shows that anyone goes by it.
		awaited, _ := e.unpublished.Load(key)
		isAwaited = awaited == next
	}
	if !isAwaited {
		e.unpublished.Delete(key)
		return plane.Verdict{}
	}
	e.unpublished.Store(key, next)
	return plane.Retry(v1alpha2.Reason(plane.TrustingBoth), "%s has yet to show the new token key, so a cloud would refuse its tokens. Publish the cluster's /openid/v1/jwks there again.", address)
}
