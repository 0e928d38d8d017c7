package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// SyncCertificates is Sync for a Secret with certificates. For each new value of rotate, it shows the renderer none to keep.
// Each Secret notes the value that it has met, so a rotation that is cut short goes on where it stopped.
func SyncCertificates(ctx context.Context, h Host, meta metav1.ObjectMeta, rotate string, render func(*corev1.Secret) (*corev1.Secret, error)) (*corev1.Secret, error) {
	const annotation = v1alpha2.RotateCertificatesAnnotation
	return Sync(ctx, h, &corev1.Secret{ObjectMeta: meta}, func(current *corev1.Secret) (*corev1.Secret, error) {
		asked := cmp.Or(rotate, current.Annotations[annotation])
		if asked != current.Annotations[annotation] {
			current = &corev1.Secret{}
		}
		secret, err := render(current)
		if err == nil && asked != "" {
			secret.Annotations = map[string]string{annotation: asked}
		}
		return secret, err
	})
}
