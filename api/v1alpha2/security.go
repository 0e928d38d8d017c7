package v1alpha2

import (
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// Authentication says whose tokens the API server accepts, beside its own.
type Authentication struct {
	// JWT has the entries of Kubernetes' AuthenticationConfiguration, one for each issuer. A change is reloaded, with no restart.
	// Hangar adds rules that refuse the names of users and groups which start with system:, kubeadm: or hangar:.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	JWT []apiserverv1.JWTAuthenticator `json:"jwt,omitempty"`
}

// Audit says what the API server logs of each request, and where.
//
// +kubebuilder:validation:XValidation:rule="!has(self.level) || !has(self.policy) || oldSelf.?level.hasValue() && oldSelf.?policy.hasValue()",optionalOldSelf=true,message="cannot be set beside policy",fieldPath=".level"
type Audit struct {
	// Level picks a ready policy, which never logs the body of a Secret, a ConfigMap or a token. Without a policy, unset means Metadata.
	// +kubebuilder:validation:Enum=Metadata;Request;RequestResponse
	Level auditv1.Level `json:"level,omitempty"`

	// Policy is one of your own, in place of a level.
	Policy *AuditPolicy `json:"policy,omitempty"`

	// Webhook receives the log. Without it, the log goes to the output of the API server's container.
	Webhook *AuditWebhook `json:"webhook,omitempty"`
}

// AuditPolicy has the fields of Kubernetes' audit Policy.
type AuditPolicy struct {
	// Rules are tried in order, and the first that matches a request sets its level.
	// +kubebuilder:validation:MinItems=1
	// +listType=atomic
	Rules []auditv1.PolicyRule `json:"rules"`

	// OmitStages are those for which no rule logs an event.
	// +listType=atomic
	OmitStages []auditv1.Stage `json:"omitStages,omitempty"`

	// OmitManagedFields leaves those out of the bodies.
	OmitManagedFields bool `json:"omitManagedFields,omitempty"`
}

// AuditWebhook is a server that takes the audit log in batches.
type AuditWebhook struct {
	// KubeconfigSecretName is a Secret in this namespace. Its key "kubeconfig", or its only key, has the server's address and the credentials.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	KubeconfigSecretName string `json:"kubeconfigSecretName"`
}

// A PodSecurityLevel is one of Kubernetes' Pod Security Standards.
// +kubebuilder:validation:Enum=privileged;baseline;restricted
type PodSecurityLevel string

// PodSecurity has the levels for the cluster's namespaces that have no labels of their own. An unset one is privileged.
type PodSecurity struct {
	// Enforce is the level that a pod must meet.
	Enforce PodSecurityLevel `json:"enforce,omitempty"`

	// Warn is the level below which the client is warned.
	Warn PodSecurityLevel `json:"warn,omitempty"`

	// Audit is the level below which the audit event is annotated.
	Audit PodSecurityLevel `json:"audit,omitempty"`

	// ExemptNamespaces are not checked, whatever their labels. kube-system never is.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	ExemptNamespaces []string `json:"exemptNamespaces,omitempty"`
}

// ServiceAccounts configures the tokens of the cluster's service accounts.
type ServiceAccounts struct {
	// Issuer is the https URL that new tokens name, and under which their verifiers look for the keys. Tokens of former issuers stay valid.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(https://[^?#, ]+)?$')`,message="must be https://, a host and perhaps a path, and nothing else"
	Issuer string `json:"issuer,omitempty"`
}

// KeyRotation configures what the annotation rotate-keys does.
type KeyRotation struct {
	// GraceSeconds is how long tokens that the old key has signed are still accepted. Unset means a day. After a leak, set 0.
	// +kubebuilder:validation:Minimum=0
	GraceSeconds *int32 `json:"graceSeconds,omitempty"`
}
