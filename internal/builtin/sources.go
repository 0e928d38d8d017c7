package builtin

import (
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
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

// A sourceReader gives the entries of a Secret or a ConfigMap beside the pods. They are nil if it does not exist.
type sourceReader func(context.Context, Scope, workload.Source) (map[string][]byte, error)

// watchSource is the sourceReader that costs a settled pass no request, and brings about a pass for each change. Nothing in a hosting cluster is watched.
func (e *Engine) watchSource(ctx context.Context, scope Scope, source workload.Source) (map[string][]byte, error) {
	target := scope.Targets.Pods
	switch {
	case target.ID.IsRemote:
		return readSource(ctx, scope, source)
	case source.Secret != "":
		secret, err := e.Keyring.SecretWatcher.GetAndWatch(ctx, target.Host, scope.Spec.Self(), target.ID.Key(source.Secret))
		return entriesOfSecret(secret), err
	default:
		configMap, err := e.ConfigMapWatcher.GetAndWatch(ctx, target.Host, scope.Spec.Self(), target.ID.Key(source.ConfigMap))
		return entriesOfConfigMap(configMap), err
	}
}

// readSource is the sourceReader that asks the API server.
func readSource(ctx context.Context, scope Scope, source workload.Source) (map[string][]byte, error) {
	return readFrom(ctx, scope.Targets.Pods, source)
}

func readFrom(ctx context.Context, target hosting.Target, source workload.Source) (map[string][]byte, error) {
	if source.Secret != "" {
		secret, err := kube.GetLive[corev1.Secret](ctx, target.Host, target.ID.Key(source.Secret))
		return entriesOfSecret(secret), err
	}
	configMap, err := kube.GetLive[corev1.ConfigMap](ctx, target.Host, target.ID.Key(source.ConfigMap))
	return entriesOfConfigMap(configMap), err
}

// readEntry reads one key of a Secret or a ConfigMap. It returns nothing if the object or the key is missing.
func readEntry(ctx context.Context, target hosting.Target, entry workload.Entry) ([]byte, error) {
	entries, err := readFrom(ctx, target, entry.Source)
	return entries[entry.Key], err
}

func entriesOfSecret(secret *corev1.Secret) map[string][]byte {
	if secret == nil {
		return nil
	}
	entries := map[string][]byte{}
	maps.Copy(entries, secret.Data)
	return entries
}

func entriesOfConfigMap(configMap *corev1.ConfigMap) map[string][]byte {
	if configMap == nil {
		return nil
	}
	entries := map[string][]byte{}
	maps.Copy(entries, configMap.BinaryData)
	for key, text := range configMap.Data {
		entries[key] = []byte(text)
	}
	return entries
}

// digestMounted sums up what the pods take from the user's objects as they start. The salt keeps whoever may read a pod from testing guesses at a Secret.
// While one is missing, the digest stays the current Deployment's, since new pods could not start.
func digestMounted(ctx context.Context, scope Scope, read sourceReader, salt []byte, current *appsv1.Deployment) (string, error) {
	var parts [][]byte
	canStart := true
	for _, use := range workload.Uses(scope.Spec) {
		if use.Source == (workload.Source{}) { // Kubernetes refuses the Deployment
			continue
		}
		entries, err := read(ctx, scope, use.Source)
		if err != nil {
			return "", err
		}
		canStart = canStart && use.CanStartWith(entries)
		parts = append(parts, []byte(kube.Digest(use.ReadAtStart(entries)...)))
	}
	switch {
	case len(parts) == 0:
		return "", nil
	case !canStart:
		return current.Spec.Template.Annotations[workload.MountedAnnotation], nil
	default:
		return kube.Digest(append(parts, salt)...), nil
	}
}
