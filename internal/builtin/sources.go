package builtin

import (
	"cmp"
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file reads the user's Secrets and ConfigMaps that the pods depend on.

// AuditWebhook is the result of ReadAuditWebhook.
type AuditWebhook struct {
	Verdict plane.Verdict
	// Kubeconfig is nil if there is none that can be used. The pods then keep the one that they have.
	Kubeconfig []byte
}

// ReadAuditWebhook reads the Secret that spec.audit.webhook names.
func (e *Engine) ReadAuditWebhook(ctx context.Context, scope Scope) AuditWebhook {
	spec := scope.Spec
	if !workload.HasAuditWebhook(spec) {
		return AuditWebhook{}
	}
	name := spec.Spec.Audit.Webhook.KubeconfigSecretName
	secret, err := e.Keyring.SecretWatcher.GetAndWatch(ctx, scope.Targets.Management.Host, spec.Self(), spec.Key(name))
	if err != nil {
		return AuditWebhook{Verdict: plane.VerdictOf(err)}
	}
	if secret == nil {
		return AuditWebhook{Verdict: plane.Stall(v1alpha2.ReasonAuditWebhookUnusable, "Secret %s, which spec.audit.webhook.kubeconfigSecretName names, does not exist.", name)}
	}
	kubeconfig, err := workload.AuditWebhookKubeconfig(secret.Data)
	if err != nil {
		return AuditWebhook{Verdict: plane.Stall(v1alpha2.ReasonAuditWebhookUnusable, "Secret %s, which spec.audit.webhook.kubeconfigSecretName names, cannot be used: %v.", name, err)}
	}
	return AuditWebhook{Kubeconfig: kubeconfig}
}

// readPullSecrets joins the logins in the node proxy's pull secrets. It returns nothing if there are none, or one cannot be used.
func (e *Engine) readPullSecrets(ctx context.Context, scope Scope) (tenant.Logins, error) {
	spec := scope.Spec
	if !spec.NodeProxy.IsOn() {
		return nil, nil
	}
	all := tenant.Logins{}
	for _, named := range spec.Spec.Addons.NodeProxy.ImagePullSecrets {
		secret, err := e.Keyring.SecretWatcher.GetAndWatch(ctx, scope.Targets.Management.Host, spec.Self(), spec.Key(named.Name))
		if err != nil {
			return nil, err
		}
		logins, err := tenant.LoginsIn(secret)
		if err != nil {
			return nil, plane.Stall(v1alpha2.ReasonPullSecretUnusable, "Secret %s, which spec.addons.nodeProxy.imagePullSecrets names, %v.", named.Name, err)
		}
		maps.Copy(all, logins)
	}
	return all, nil
}

// A sourceReader reads a Secret or a ConfigMap beside the pods.
type sourceReader func(context.Context, Scope, workload.Source) (workload.Content, error)

// watchSource is the sourceReader that costs a settled pass no request, and brings about a pass for each change.
// Nothing in a hosting cluster is watched, so there every pass asks.
func (e *Engine) watchSource(ctx context.Context, scope Scope, source workload.Source) (workload.Content, error) {
	target := scope.Targets.Pods
	switch {
	case target.ID.IsRemote:
		return readSource(ctx, scope, source)
	case source.Secret != "":
		secret, err := e.Keyring.SecretWatcher.GetAndWatch(ctx, target.Host, scope.Spec.Self(), target.ID.Key(source.Secret))
		return workload.ContentOfSecret(secret), err
	default:
		configMap, err := e.ConfigMapWatcher.GetAndWatch(ctx, target.Host, scope.Spec.Self(), target.ID.Key(source.ConfigMap))
		return workload.ContentOfConfigMap(configMap), err
	}
}

// readSource is the sourceReader that asks the API server.
func readSource(ctx context.Context, scope Scope, source workload.Source) (workload.Content, error) {
	return readFrom(ctx, scope.Targets.Pods, source)
}

func readFrom(ctx context.Context, target hosting.Target, source workload.Source) (workload.Content, error) {
	if source.Secret != "" {
		secret, err := kube.GetLive[corev1.Secret](ctx, target.Host, target.ID.Key(source.Secret))
		return workload.ContentOfSecret(secret), err
	}
	configMap, err := kube.GetLive[corev1.ConfigMap](ctx, target.Host, target.ID.Key(source.ConfigMap))
	return workload.ContentOfConfigMap(configMap), err
}

// readEntry reads one key of a Secret or a ConfigMap. It returns nothing if the object or the key is missing.
func readEntry(ctx context.Context, target hosting.Target, entry workload.Entry) ([]byte, error) {
	found, err := readFrom(ctx, target, entry.Source)
	return found.Entries[entry.Key], err
}

// checkAnonymousPaths stalls on an authentication file with which no pod would turn ready, or no worker could join.
func (e *Engine) checkAnonymousPaths(ctx context.Context, scope Scope) error {
	for _, entry := range workload.AuthenticationConfig(scope.Spec) {
		found, err := e.watchSource(ctx, scope, entry.Source)
		if err != nil {
			return err
		}
		if closed := workload.ClosedPaths(found.Entries[entry.Key]); len(closed) > 0 {
			return plane.Stall(v1alpha2.ReasonInvalidSpec, "The file that --authentication-config names in spec.apiServer.extraArgs closes %s to anonymous callers. "+
				"The probes and joining workers need that: set anonymous.enabled, and list each path in anonymous.conditions.", strings.Join(closed, ", "))
		}
	}
	return nil
}

// mounted is what the pods take from the user's objects as they start.
type mounted struct {
	// digest is empty if they take nothing.
	digest string
	// missing is a stall if a new pod could not start. The digest then says nothing.
	missing plane.Verdict
}

// readMounted salts the digest, so that whoever may read a pod cannot test guesses at a Secret.
func readMounted(ctx context.Context, scope Scope, read sourceReader, files pki.Files, salt []byte) (found mounted, err error) {
	var parts [][]byte
	if workload.HasAuditWebhook(scope.Spec) {
		parts = append(parts, files[workload.AuditWebhookEntry])
	}
	for _, use := range workload.Uses(scope.Spec) {
		source, err := read(ctx, scope, use.Source)
		if err != nil {
			return mounted{}, err
		}
		if lack := use.Lack(source.Entries); lack != "" {
			found.missing = cmp.Or(found.missing, plane.Stall(v1alpha2.ReasonMountMissing, "%s, so no new pod can start. Create it, or take it out of spec.deployment.", lack))
		}
		if source.IsReloaded {
			source.Entries = nil
		}
		parts = append(parts, []byte(kube.Digest(use.ReadAtStart(source.Entries)...)))
	}
	if len(parts) > 0 {
		found.digest = kube.Digest(append(parts, salt)...)
	}
	return found, nil
}
