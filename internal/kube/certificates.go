package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
)

// A Renewer makes the content of a Secret, and keeps those of the current certificates that still fit. It does no I/O.
type Renewer func(current pki.Files) (pki.Files, error)

// SyncCertificates is Sync for a Secret with certificates, and returns its content. For each new value of rotate, it shows the
// Renewer none to keep. Each Secret notes the value that it has met, so a rotation that is cut short goes on where it stopped.
func SyncCertificates(ctx context.Context, h Host, meta metav1.ObjectMeta, kind corev1.SecretType, rotate string, renew Renewer) (pki.Files, error) {
	const annotation = v1alpha2.RotateCertificatesAnnotation
	secret, err := Sync(ctx, h, &corev1.Secret{ObjectMeta: meta}, func(current *corev1.Secret) (*corev1.Secret, error) {
		asked := cmp.Or(rotate, current.Annotations[annotation])
		toKeep := current.Data
		if asked != current.Annotations[annotation] {
			toKeep = nil
		}
		files, err := renew(toKeep)
		wanted := &corev1.Secret{ObjectMeta: meta, Type: kind, Data: files}
		if kind != "" && current.UID != "" {
			wanted.Type = current.Type // it cannot be changed, and one that Kamaji has made is Opaque
		}
		if asked != "" {
			wanted.Annotations = map[string]string{annotation: asked}
		}
		return wanted, err
	})
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}
