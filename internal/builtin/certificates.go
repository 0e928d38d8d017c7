package builtin

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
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

// issue brings every certificate and kubeconfig up to date, and returns the files that the pods mount.
func (r *run) issue(ctx context.Context, reach plane.Reach) (pki.Files, error) {
	p := r.p
	files, err := kube.SyncCertificates(ctx, r.host, r.hosted.Meta(r.hosted.FilesSecret()), p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		return workload.Files(r.hosted, reach, r.keys, current.Data, r.now)
	})
	if err != nil {
		return nil, err
	}
	admins, err := kube.SyncCertificates(ctx, r.Host, p.Meta(p.AdminSecret()), p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		return adminKubeconfigs(p, reach.Endpoint, r.keys.CA, current.Data, r.now)
	})
	if err != nil {
		return nil, err
	}
	r.state.Admin = superAdminIn(admins)
	if p.KubeconfigSecret() != p.AdminSecret() {
		_, err = kube.Apply(ctx, r.Host, &corev1.Secret{
			ObjectMeta: p.Meta(p.KubeconfigSecret()), Type: clusterv1.ClusterSecretType,
			Data: map[string][]byte{contractKey: admins.Data[cmp.Or(p.KubeconfigKey, admin+".conf")]},
		})
	}
	if err != nil {
		return nil, err
	}
	return files.Data, r.issueMonitoring(ctx)
}

// issueMonitoring gives a scraper a certificate that may read /metrics and the health endpoints, and nothing else.
func (r *run) issueMonitoring(ctx context.Context) error {
	p, ca := r.p, r.keys.CA
	meta := p.Meta(p.MonitoringSecret())
	_, err := kube.SyncCertificates(ctx, r.Host, meta, p.RotateCertificates, func(current *corev1.Secret) (*corev1.Secret, error) {
		files, err := pki.Renew(current.Data, map[string]pki.Leaf{"tls": {Issuer: ca, User: "hangar:monitoring", Groups: []string{"system:monitoring"}}}, r.now)
		if err != nil {
			return nil, err
		}
		files["ca.crt"] = ca.Bundle()
		return &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeTLS, Data: files}, nil
	})
	return err
}

func adminKubeconfigs(p *plane.Plane, endpoint plane.Endpoint, ca pki.Authority, current map[string][]byte, now time.Time) (*corev1.Secret, error) {
	leaves := map[string]pki.Leaf{
		admin:      {Issuer: ca, User: "kubernetes-admin", Groups: []string{tenant.AdminGroup}},
		superAdmin: {Issuer: ca, User: "kubernetes-super-admin", Groups: []string{"system:masters"}},
	}
	pairs := pki.Files{}
	for name := range leaves {
		if credential, err := pki.CredentialIn(current[name+".conf"]); err == nil {
			pairs.SetPair(name, credential.Client)
		}
	}
	pairs, err := pki.Renew(pairs, leaves, now)
	if err != nil {
		return nil, err
	}

	secret := &corev1.Secret{ObjectMeta: p.Meta(p.AdminSecret()), Type: clusterv1.ClusterSecretType, Data: map[string][]byte{}}
	for name, leaf := range leaves {
		credential := pki.Credential{CA: ca.Bundle(), Client: pairs.Pair(name)}
		for suffix, server := range map[string]plane.Endpoint{".conf": endpoint, ".svc": p.Hosted().ServiceEndpoint()} {
			if secret.Data[name+suffix], err = credential.Kubeconfig(p.Cluster, leaf.User, server.URL()); err != nil {
				return nil, err
			}
		}
	}
	// The two names are one if the Cluster is named after the control plane with -admin added.
	if p.KubeconfigSecret() == p.AdminSecret() {
		secret.Data[contractKey] = secret.Data[cmp.Or(p.KubeconfigKey, admin+".conf")]
	}
	return secret, nil
}

// superAdminIn returns the credential that needs no binding, since it is what makes the bindings.
func superAdminIn(admins *corev1.Secret) *pki.Credential {
	credential, err := pki.CredentialIn(admins.Data[superAdmin+".conf"])
	if err != nil {
		return nil
	}
	return &credential
}
