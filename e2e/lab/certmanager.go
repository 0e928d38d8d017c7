//go:build linux

package lab

import (
	"context"
	"errors"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// issueCertificates does cert-manager's job once, for the webhooks of a namespace, or with none of all. Hangar has no webhook.
func issueCertificates(ctx context.Context, admin client.Client, namespace string) error {
	ca, err := pki.NewAuthority("lab", time.Now())
	if err != nil {
		return err
	}
	certificates := &unstructured.UnstructuredList{}
	certificates.SetGroupVersionKind(fixtures.Object("cert-manager.io/v1", "CertificateList", "", "").GroupVersionKind())
	if err := admin.List(ctx, certificates, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, certificate := range certificates.Items {
		name, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
		hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
		if certificate.GetNamespace() == "cert-manager-test" {
			continue // clusterctl's own check, on its way out
		}
		pair, err := pki.Leaf{Issuer: ca, User: name, Hosts: hosts}.Issue(time.Now())
		if err != nil {
			return err
		}
		if err := admin.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: certificate.GetNamespace(), Name: name},
			Data:       map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key, "ca.crt": ca.Bundle()},
		}); err != nil {
			return err
		}
	}
	return injectCA(ctx, admin, namespace, ca.Bundle())
}

// InjectCAAgain does cert-manager's job for webhooks that were installed anew, and that serve with the same Secret.
func InjectCAAgain(ctx context.Context, admin client.Client, serving client.ObjectKey) error {
	var secret corev1.Secret
	if err := admin.Get(ctx, serving, &secret); err != nil {
		return err
	}
	return injectCA(ctx, admin, serving.Namespace, secret.Data["ca.crt"])
}

func injectCA(ctx context.Context, admin client.Client, namespace string, ca []byte) error {
	var mutating admissionv1.MutatingWebhookConfigurationList
	var validating admissionv1.ValidatingWebhookConfigurationList
	var crds apiextensionsv1.CustomResourceDefinitionList
	err := errors.Join(admin.List(ctx, &mutating), admin.List(ctx, &validating), admin.List(ctx, &crds))
	inject := func(object client.Object, change func()) {
		source := object.GetAnnotations()["cert-manager.io/inject-ca-from"]
		if before, ok := object.DeepCopyObject().(client.Object); ok && source != "" && strings.HasPrefix(source, namespace) {
			change()
			err = errors.Join(err, admin.Patch(ctx, object, client.MergeFrom(before)))
		}
	}
	for _, hooks := range mutating.Items {
		inject(&hooks, func() {
			for i := range hooks.Webhooks {
				hooks.Webhooks[i].ClientConfig.CABundle = ca
			}
		})
	}
	for _, hooks := range validating.Items {
		inject(&hooks, func() {
			for i := range hooks.Webhooks {
				hooks.Webhooks[i].ClientConfig.CABundle = ca
			}
		})
	}
	for _, crd := range crds.Items {
		if conversion := crd.Spec.Conversion; conversion != nil && conversion.Webhook != nil {
			inject(&crd, func() { conversion.Webhook.ClientConfig.CABundle = ca })
		}
	}
	return err
}
