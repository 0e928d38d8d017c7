package tenant

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
)

// This file rids a tenant of the keys that a rotation has replaced.

const (
	// tokenKeyAnnotation is on the add-ons' pods, so that each new key gives them new pods, and so new tokens.
	tokenKeyAnnotation = "hangar.cluster.x-k8s.io/token-key"
	// renewedAnnotation is a digest of the retired keys that no stored token is from. It goes back in time with those tokens.
	renewedAnnotation = "hangar.cluster.x-k8s.io/tokens-renewed"
)

// trustedCAs is the ConfigMap from which aggregated API servers learn whose certificates to accept. Kubernetes only ever adds to it.
var trustedCAs = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}

func (c *Contents) noteTokenKey(id string) {
	for _, object := range c.Wanted {
		template := templateOf(object)
		hasToken := template != nil && ptr.Deref(template.Spec.AutomountServiceAccountToken, true)
		if hasToken && id != "" {
			template.Annotations = kube.Merge(template.Annotations, map[string]string{tokenKeyAnnotation: id})
		}
	}
}

// Trust is whom the API servers trust.
type Trust struct {
	CA, FrontProxy pki.Authority
	// RetiredTokenKeys are the ids of those that they no longer accept.
	RetiredTokenKeys []string
}

// SyncTrust has the aggregated API servers trust the same, and renews the stored tokens that have died. No pod may have other keys.
func (c *Client) SyncTrust(ctx context.Context, trust Trust) error {
	h, err := c.Host()
	if err != nil {
		return err
	}
	var current corev1.ConfigMap
	if err := h.Client.Get(ctx, trustedCAs, &current); err != nil {
		return fmt.Errorf("reading ConfigMap %s: %w", trustedCAs, err)
	}
	bundles := map[string]string{}
	for key, ca := range map[string]pki.Authority{"client-ca-file": trust.CA, "requestheader-client-ca-file": trust.FrontProxy} {
		if !holdsExactly(current.Data[key], ca.Trusted) {
			bundles[key] = string(ca.Bundle())
		}
	}
	if len(bundles) > 0 {
		before := current.DeepCopy()
		current.Data = kube.Merge(current.Data, bundles)
		if err := h.Client.Patch(ctx, &current, client.MergeFrom(before)); err != nil {
			return fmt.Errorf("writing ConfigMap %s: %w", trustedCAs, err)
		}
	}

	retired := kube.Digest([]byte(strings.Join(trust.RetiredTokenKeys, " ")))
	if len(trust.RetiredTokenKeys) == 0 || current.Annotations[renewedAnnotation] == retired {
		return nil
	}
	if err := renewTokens(ctx, h, trust.RetiredTokenKeys); err != nil {
		return err
	}
	before := current.DeepCopy()
	metav1.SetMetaDataAnnotation(&current.ObjectMeta, renewedAnnotation, retired)
	if err := h.Client.Patch(ctx, &current, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("annotating ConfigMap %s: %w", trustedCAs, err)
	}
	return nil
}

func holdsExactly(bundle string, wanted []*x509.Certificate) bool {
	held, _ := cert.ParseCertsPEM([]byte(bundle)) // one that cannot be read holds none
	isAbsent := func(one *x509.Certificate) bool { return !slices.ContainsFunc(held, one.Equal) }
	return len(held) == len(wanted) && !slices.ContainsFunc(wanted, isAbsent)
}

// renewTokens empties each Secret whose service account token one of those keys has signed. The controller manager then fills it again.
func renewTokens(ctx context.Context, h kube.Host, retiredKeys []string) error {
	const pageSize = 100
	withoutToken := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: null}}`, corev1.ServiceAccountTokenKey))
	for next := ""; ; {
		var page corev1.SecretList
		if err := h.Client.List(ctx, &page, client.MatchingFields{"type": string(corev1.SecretTypeServiceAccountToken)}, client.Limit(pageSize), client.Continue(next)); err != nil {
			return fmt.Errorf("listing the Secrets of service accounts: %w", err)
		}
		for _, secret := range page.Items {
			isImmutable := secret.Immutable != nil && *secret.Immutable
			if isImmutable || !slices.Contains(retiredKeys, signerOf(secret.Data[corev1.ServiceAccountTokenKey])) {
				continue
			}
			if err := h.Client.Patch(ctx, &secret, withoutToken); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("renewing the token in Secret %s: %w", client.ObjectKeyFromObject(&secret), err)
			}
		}
		next = page.Continue
		if next == "" {
			return nil
		}
	}
}

// signerOf is the id of the key that a token names. It is empty for anything but a token.
func signerOf(token []byte) string {
	encoded, _, _ := strings.Cut(string(token), ".")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	var header struct {
		KeyID string `json:"kid"`
	}
	if err != nil || json.Unmarshal(text, &header) != nil {
		return ""
	}
	return header.KeyID
}
