package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/apis/audit/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has spec.audit.

const (
	auditPolicyFile = "audit-policy.yaml"
	// AuditWebhookEntry is where the pods' Secret has its copy of the webhook's kubeconfig.
	AuditWebhookEntry = "audit-webhook.conf"

	auditPolicyFlag  = "audit-policy-file"
	auditWebhookFlag = "audit-webhook-config-file"
)

func hasAudit(p *plane.Plane) bool { return p.Spec.Audit != nil }

// HasAuditWebhook says whether the audit log goes to one.
func HasAuditWebhook(p *plane.Plane) bool { return hasAudit(p) && p.Spec.Audit.Webhook != nil }

func auditPolicyFlags(p *plane.Plane) args.Flags {
	flags := args.Flags{args.Also(auditPolicyFlag, pkiFile(auditPolicyFile))}
	if HasAuditWebhook(p) {
		return flags
	}
	return append(flags, args.Default("audit-log-path", "-", auditWebhookFlag))
}

func auditWebhookFlags(*plane.Plane) args.Flags {
	// A sink that is down must not take the API with it.
	return args.Flags{args.Also(auditWebhookFlag, pkiFile(AuditWebhookEntry)), args.Default("audit-webhook-mode", "batch")}
}

func auditPolicyOf(p *plane.Plane) *auditv1.Policy {
	policy := readyPolicy(cmp.Or(p.Spec.Audit.Level, auditv1.LevelMetadata))
	if own := p.Spec.Audit.Policy; own != nil {
		policy = &auditv1.Policy{Rules: own.Rules, OmitStages: own.OmitStages, OmitManagedFields: own.OmitManagedFields}
	}
	policy.TypeMeta = metav1.TypeMeta{APIVersion: auditv1.SchemeGroupVersion.String(), Kind: "Policy"}
	return policy
}

// readyPolicy logs every request at that level, but for the probes and the heartbeats, and for the bodies that hold credentials.
func readyPolicy(level auditv1.Level) *auditv1.Policy {
	leases := []auditv1.GroupResources{{Group: "coordination.k8s.io", Resources: []string{"leases"}}}
	renewals := []string{"get", "update"}
	return &auditv1.Policy{
		OmitStages:        []auditv1.Stage{auditv1.StageRequestReceived},
		OmitManagedFields: true,
		Rules: []auditv1.PolicyRule{
			{Level: auditv1.LevelNone, NonResourceURLs: []string{"/healthz*", "/livez*", "/readyz*"}},
			{Level: auditv1.LevelNone, Verbs: renewals, Resources: leases, Users: []string{"system:apiserver", podUsers[controllerManagerConf], podUsers[schedulerConf]}},
			{Level: auditv1.LevelNone, Verbs: renewals, Resources: leases, UserGroups: []string{"system:nodes"}},
			{Level: auditv1.LevelMetadata, Resources: []auditv1.GroupResources{
				{Resources: []string{"secrets", "configmaps", "serviceaccounts/token"}},
				{Group: "authentication.k8s.io", Resources: []string{"tokenreviews"}},
			}},
			{Level: level},
		},
	}
}

func auditPolicy(from ingredients) ([]byte, error) {
	return yaml.Marshal(auditPolicyOf(from.plane))
}

func auditWebhook(from ingredients) ([]byte, error) { return from.AuditWebhook, nil }

// CheckAudit refuses what an API server of that minor version could not start with.
func CheckAudit(p *plane.Plane, minor uint) field.ErrorList {
	if !hasAudit(p) {
		return nil
	}
	path, extra := field.NewPath("spec", "audit"), p.Spec.APIServer.ExtraArgs
	problems := args.Refuse(extra, apiServerArgsPath, auditPolicyFlag, "cannot be used beside spec.audit")
	if HasAuditWebhook(p) {
		problems = append(problems, args.Refuse(extra, apiServerArgsPath, auditWebhookFlag, "cannot be used beside spec.audit.webhook")...)
	}
	if p.Spec.Audit.Policy == nil {
		return problems
	}
	if p.Spec.Audit.Level != "" {
		problems = append(problems, field.Forbidden(path.Child("level"), "cannot be set beside policy"))
	}
	var policy audit.Policy
	if err := auditv1.Convert_v1_Policy_To_audit_Policy(auditPolicyOf(p), &policy, nil); err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	if len(policy.Rules) == 0 {
		problems = append(problems, field.Required(path.Child("policy", "rules"), ""))
	}
	path = path.Child("policy")
	return slices.Concat(problems, checkSize(path, auditPolicy, p), below(path, validation.ValidatePolicy(&policy)), checkGroups(policy, minor, path))
}

// checkGroups refuses the wildcard where the API server does not know it yet.
func checkGroups(policy audit.Policy, minor uint, path *field.Path) (problems field.ErrorList) {
	const firstMinorWithWildcard = 36
	for i, rule := range policy.Rules {
		for j, resources := range rule.Resources {
			if resources.Group == "*" && minor < firstMinorWithWildcard {
				problems = append(problems, field.Invalid(path.Child("rules").Index(i).Child("resources").Index(j).Child("group"), resources.Group,
					fmt.Sprintf("can be used once Kubernetes 1.%d runs: until then, leave resources out to match all", firstMinorWithWildcard)))
			}
		}
	}
	return problems
}

// AuditWebhookKubeconfig finds the kubeconfig among a Secret's entries, if the API server could start with it. Its errors quote none of it.
func AuditWebhookKubeconfig(entries map[string][]byte) ([]byte, error) {
	file, isFound := entries["kubeconfig"]
	if !isFound && len(entries) != 1 {
		return nil, errors.New("it must have the key kubeconfig, or only one key")
	}
	if !isFound {
		for _, only := range entries {
			file = only
		}
	}
	if len(file) > largestFile {
		return nil, fmt.Errorf("it may have at most %d KiB", largestFile>>10)
	}
	file = pki.WithoutBOM(file)
	config, err := clientcmd.Load(file)
	if err != nil {
		return nil, errors.New("it is not a kubeconfig")
	}
	if kube.RefersToFiles(config) {
		return nil, errors.New("it names a file or a plugin, and must hold its certificates and its token itself")
	}
	client, err := clientcmd.NewDefaultClientConfig(*config, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, errors.New("its current-context must lead to a cluster with a server, and to at most one way of logging in")
	}
	if _, _, err := rest.DefaultServerUrlFor(client); err != nil {
		return nil, errors.New("its server is not a URL")
	}
	if _, err := rest.TLSConfigFor(client); err != nil {
		return nil, fmt.Errorf("its certificates cannot be used: %w", err)
	}
	return file, nil
}
