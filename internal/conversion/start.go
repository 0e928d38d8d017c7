package conversion

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// This file finds what would keep the built-in engine from starting its pods. That would find it only after the switch, with no engine serving.

// checkStart has those checks.
func checkStart(ctx context.Context, reader client.Reader, spec *plane.Plane) (Findings, error) {
	contents := map[workload.Source]workload.Content{}
	for _, source := range sourcesOf(spec) {
		content, err := readSource(ctx, reader, spec.Identity, source)
		if err != nil {
			return nil, err
		}
		contents[source] = content
	}
	added, err := readAdditions(ctx, reader, spec)
	if err != nil {
		return nil, err
	}
	overQuota, err := checkQuotas(ctx, reader, spec.Namespace, added)
	return slices.Concat(checkContents(spec, contents), checkNames(spec, added), overQuota), err
}

// sourcesOf are the user's objects that the pods depend on.
func sourcesOf(spec *plane.Plane) (sources []workload.Source) {
	for _, use := range workload.Uses(spec) {
		sources = append(sources, use.Source)
	}
	if workload.HasAuditWebhook(spec) {
		sources = append(sources, auditWebhookOf(spec))
	}
	return sources
}

func auditWebhookOf(spec *plane.Plane) workload.Source {
	return workload.Source{Secret: spec.Spec.Audit.Webhook.KubeconfigSecretName}
}

func readSource(ctx context.Context, reader client.Reader, id plane.Identity, source workload.Source) (workload.Content, error) {
	h := kube.Host{Live: reader}
	if source.Secret != "" {
		secret, err := kube.GetLive[corev1.Secret](ctx, h, id.Key(source.Secret))
		return workload.ContentOfSecret(secret), err
	}
	configMap, err := kube.GetLive[corev1.ConfigMap](ctx, h, id.Key(source.ConfigMap))
	return workload.ContentOfConfigMap(configMap), err
}

// checkContents refuses a source that is missing, or with which no pod would turn ready.
func checkContents(spec *plane.Plane, contents map[workload.Source]workload.Content) (findings Findings) {
	for _, use := range workload.Uses(spec) {
		if lack := use.Lack(contents[use.Source].Entries); lack != "" {
			findings = append(findings, refusal("spec.deployment", "%s, so no pod could start.", lack))
		}
	}
	for _, entry := range workload.AuthenticationConfig(spec) {
		if closed := workload.ClosedPaths(contents[entry.Source].Entries[entry.Key]); len(closed) > 0 {
			findings = append(findings, refusal(apiServerArgs, "the file of --authentication-config closes %s to anonymous callers, which the probes and joining workers need. "+
				"List each path in its anonymous.conditions.", strings.Join(closed, ", ")))
		}
	}
	if !workload.HasAuditWebhook(spec) {
		return findings
	}
	const subject = "spec.audit.webhook.kubeconfigSecretName"
	source := auditWebhookOf(spec)
	if contents[source].Entries == nil {
		return append(findings, refusal(subject, "%s does not exist.", source))
	}
	if _, err := workload.AuditWebhookKubeconfig(contents[source].Entries); err != nil {
		return append(findings, refusal(subject, "%s cannot be used: %v.", source, err))
	}
	return findings
}

// readAdditions reads the objects that the built-in engine makes and Kamaji does not have, by their names. One that does not exist is blank.
func readAdditions(ctx context.Context, reader client.Reader, spec *plane.Plane) (map[string]client.Object, error) {
	added := map[string]client.Object{
		spec.KeysSecret():       &corev1.Secret{},
		spec.MonitoringSecret(): &corev1.Secret{},
		spec.KamajiSecret():     &corev1.Secret{},
		spec.FilesSecret():      &corev1.Secret{},
		spec.DataStoreSecret():  &corev1.Secret{},
		spec.Name:               &policyv1.PodDisruptionBudget{},
	}
	if !spec.Spec.NetworkPolicy.Disabled {
		added[isolation.PolicyName(spec.Identity)] = &networkingv1.NetworkPolicy{}
	}
	for name, object := range added {
		if err := reader.Get(ctx, spec.Key(name), object); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("looking whether the name %s is taken: %w", name, err)
		}
	}
	return added, nil
}

// checkNames refuses an object of the user's under one of those names.
func checkNames(spec *plane.Plane, added map[string]client.Object) (findings Findings) {
	for name, object := range added {
		// The keys' Secret is accepted whoever made it, since a person may have put it back.
		if object.GetUID() == "" || name == spec.KeysSecret() {
			continue
		}
		if taken := kube.CheckOwner(object, spec.Name); taken != nil {
			findings = append(findings, refusal("metadata.name", "%v", taken))
		}
	}
	return findings
}
