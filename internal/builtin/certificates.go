package builtin

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/workload"
)

// The administrators' kubeconfigs, under Kamaji's keys: each name with .conf for the endpoint, and with .svc for the Service.
const (
	admin      = "admin"
	superAdmin = "super-admin"

	// contractKey is where Cluster API looks for its kubeconfig.
	contractKey = "value"
)

// Certificates is the result of IssueCertificates.
type Certificates struct {
	status.Certificates
	// PodFiles are what the pods mount.
	PodFiles pki.Files
	// Admin may do anything in the tenant. It is nil if this pass has not come so far.
	Admin *pki.Credential
}

// IssueInputs are the results that IssueCertificates needs.
type IssueInputs struct {
	Keys         Keys
	Exposure     plane.Exposure
	Claim        Claim
	AuditWebhook AuditWebhook
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
}

// IssueCertificates brings every certificate and kubeconfig up to date, but for the login at the store. So it does with the pods' other files.
func (e *Engine) IssueCertificates(ctx context.Context, scope Scope, in IssueInputs) (issued Certificates) {
	// Without the Service, its addresses and ports would drop out of the certificate.
	if !in.Keys.Verdict.IsDone() || !in.Exposure.IsComplete {
		issued.Verdict = plane.Skip(v1alpha2.ReasonEarlierStage, "The certificates need the Service and the endpoint.")
		return issued
	}
	issued, err := issue(ctx, scope, workload.FileInputs{Exposure: in.Exposure, Keys: in.Keys.Keys, AuditWebhook: in.AuditWebhook.Kubeconfig, Pods: in.Pods})
	issued.Verdict = plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonIssued, "The certificates and kubeconfigs are up to date."))
	if err == nil && in.Claim.IsGranted {
		issued.Expiry = plane.Earliest(issued.PodFiles.Expiry(), in.Claim.Connection.Files.Expiry())
	}
	return issued
}

func issue(ctx context.Context, scope Scope, in workload.FileInputs) (issued Certificates, err error) {
	spec, management, pods := scope.Spec, scope.Targets.Management, scope.Targets.Pods
	issued.PodFiles, err = pods.SyncCertificates(ctx, pods.ID.FilesSecret(), "", spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		return workload.Files(pods.Localize(spec), in, current, scope.Now)
	})
	if err != nil {
		return issued, err
	}
	admins, err := management.SyncCertificates(ctx, management.ID.AdminSecret(), clusterv1.ClusterSecretType, spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		return adminKubeconfigs(scope, in.Exposure.API, in.Keys.Authorities, current)
	})
	if err != nil {
		return issued, err
	}
	issued.Admin = superAdminIn(admins)
	if err := applyContractKubeconfig(ctx, scope, admins); err != nil {
		return issued, err
	}
	if err := issueMonitoring(ctx, scope, in.Keys.Authorities); err != nil {
		return issued, err
	}
	return issued, issueTalos(ctx, scope, in.Keys.Talos, in.Exposure)
}

// applyContractKubeconfig gives Cluster API one of the administrators' kubeconfigs, unless adminKubeconfigs has.
func applyContractKubeconfig(ctx context.Context, scope Scope, admins pki.Files) error {
	management := scope.Targets.Management
	if management.ID.KubeconfigSecret() == management.ID.AdminSecret() {
		return nil
	}
	_, err := kube.Apply(ctx, management.Host, &corev1.Secret{
		ObjectMeta: management.ID.Meta(management.ID.KubeconfigSecret()),
		Type:       clusterv1.ClusterSecretType,
		Data:       pki.Files{contractKey: admins[cmp.Or(scope.Spec.KubeconfigKey, admin+".conf")]},
	})
	return err
}

// issueMonitoring gives a scraper a certificate that may read /metrics and the health endpoints, and nothing else.
func issueMonitoring(ctx context.Context, scope Scope, authorities keyring.Authorities) error {
	management := scope.Targets.Management
	leaves := map[string]pki.Leaf{"tls": {Issuer: authorities.ClientSigner, User: plane.NamePrefix + "monitoring", Groups: []string{plane.MonitoringGroup}}}
	_, err := management.SyncCertificates(ctx, management.ID.MonitoringSecret(), corev1.SecretTypeTLS, scope.Spec.RotateCertificates, func(current pki.Files) (pki.Files, error) {
		files, err := pki.Renew(current, leaves, scope.Now)
		if err != nil {
			return nil, err
		}
		files["ca.crt"] = authorities.CA.Bundle()
		return files, nil
	})
	return err
}

// adminKubeconfigs renders the administrators' Secret, and keeps the current certificates for as long as they fit.
func adminKubeconfigs(scope Scope, endpoint plane.Endpoint, authorities keyring.Authorities, current pki.Files) (pki.Files, error) {
	p := scope.Spec
	leaves := map[string]pki.Leaf{
		admin:      {Issuer: authorities.ClientSigner, User: plane.Admin, Groups: []string{tenant.AdminGroup}},
		superAdmin: {Issuer: authorities.ClientSigner, User: plane.SuperAdmin, Groups: []string{"system:masters"}},
	}
	pairs := pki.Files{}
	for name := range leaves {
		if credential, err := pki.CredentialIn(current[name+".conf"]); err == nil {
			pairs.SetPair(name, credential.Client)
		}
	}
	pairs, err := pki.Renew(pairs, leaves, scope.Now)
	if err != nil {
		return nil, err
	}

	files := pki.Files{}
	for name, leaf := range leaves {
		credential := pki.Credential{CA: authorities.CA.Bundle(), Client: pairs.Pair(name)}
		for suffix, server := range map[string]plane.Endpoint{".conf": endpoint, ".svc": scope.Targets.Pods.ID.ServiceEndpoint()} {
			files[name+suffix], err = credential.Kubeconfig(p.Cluster, leaf.User, server.URL())
			if err != nil {
				return nil, err
			}
		}
	}
	// The two names are one if the Cluster is named after the control plane with -admin added.
	if p.KubeconfigSecret() == p.AdminSecret() {
		files[contractKey] = files[cmp.Or(p.KubeconfigKey, admin+".conf")]
	}
	return files, nil
}

// superAdminIn returns the credential that needs no binding, since it is what makes the bindings.
func superAdminIn(admins pki.Files) *pki.Credential {
	credential, err := pki.CredentialIn(admins[superAdmin+".conf"])
	if err != nil {
		return nil
	}
	return &credential
}
