package readiness

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

const (
	proofTokenID = "hangar"
	// proofTokenLife only matters if Hangar stops halfway: the token is deleted as soon as it has served.
	proofTokenLife                    = 15 * time.Minute
	signaturePatience, signaturePause = 3 * time.Second, 100 * time.Millisecond
)

// FirstJoin does what kubeadm join does before it starts the kubelet. It has a new token signed, verifies
// the signature as an anonymous client, and reads the configuration with the token.
func FirstJoin(ctx context.Context, admin *tenant.Client, now time.Time) error {
	h, err := admin.Host()
	if err != nil {
		return err
	}
	token, err := proofToken(ctx, h, now)
	if err != nil {
		return plane.Retry(v1alpha2.ReasonTenantWriteFailed, "In the cluster: %v", err)
	}
	secret := string(token.Data[bootstrapapi.BootstrapTokenSecretKey])

	anyone, err := admin.Anonymous()
	if err != nil {
		return err
	}
	defer anyone.Close()
	if err := awaitSignature(ctx, anyone, secret); err != nil {
		return err
	}
	for _, name := range []string{tenant.KubeadmConfig, tenant.KubeletConfig} {
		if _, err := get(ctx, anyone, configMapPath(metav1.NamespaceSystem, name), bootstraputil.TokenFromIDAndSecret(proofTokenID, secret)); err != nil {
			return err
		}
	}
	return kube.WriteError(client.IgnoreNotFound(h.Client.Delete(ctx, token)), token)
}

// awaitSignature waits a few seconds for the token's signature. The controller manager is starting, and whole passes would only slow it.
func awaitSignature(ctx context.Context, anyone *tenant.Client, secret string) error {
	err := wait.PollUntilContextTimeout(ctx, signaturePause, signaturePatience, true, func(context.Context) (bool, error) {
		info, err := clusterInfo(ctx, anyone) // a request is not cut short when the patience ends
		if err != nil {
			return false, err
		}
		signature := info[bootstrapapi.JWSSignatureKeyPrefix+proofTokenID]
		return jws.DetachedTokenIsValid(signature, info[bootstrapapi.KubeConfigKey], proofTokenID, secret), nil
	})
	if wait.Interrupted(err) {
		return plane.Retry(v1alpha2.ReasonWaitingForSigner, "Waiting for kube-controller-manager to sign a bootstrap token in cluster-info.")
	}
	return err
}

// LaterJoin checks, without a write, that a worker could still find the cluster.
func LaterJoin(ctx context.Context, admin *tenant.Client) error {
	anyone, err := admin.Anonymous()
	if err != nil {
		return err
	}
	defer anyone.Close()
	_, err = clusterInfo(ctx, anyone)
	return err
}

func proofToken(ctx context.Context, h kube.Host, now time.Time) (*corev1.Secret, error) {
	key := types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(proofTokenID)}
	token, err := kube.GetCachedOrLive[corev1.Secret](ctx, h, key)
	if token != nil || err != nil {
		return token, err
	}
	random, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return nil, fmt.Errorf("generating a token: %w", err)
	}
	token = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenDescriptionKey:      "Hangar's proof that workers can join",
			bootstrapapi.BootstrapTokenIDKey:               proofTokenID,
			bootstrapapi.BootstrapTokenSecretKey:           random[len(random)-bootstrapapi.BootstrapTokenSecretBytes:],
			bootstrapapi.BootstrapTokenExpirationKey:       now.Add(proofTokenLife).UTC().Format(time.RFC3339),
			bootstrapapi.BootstrapTokenUsageSigningKey:     "true",
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
			bootstrapapi.BootstrapTokenExtraGroupsKey:      tenant.JoinerGroup,
		},
	}
	return token, kube.WriteError(h.Client.Create(ctx, token), token)
}

func clusterInfo(ctx context.Context, anyone *tenant.Client) (map[string]string, error) {
	body, err := get(ctx, anyone, configMapPath(metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo), "")
	if err != nil {
		return nil, err
	}
	var info corev1.ConfigMap
	if json.Unmarshal(body, &info) != nil || info.Data[bootstrapapi.KubeConfigKey] == "" {
		return nil, plane.Retry(v1alpha2.ReasonNotReady, "cluster-info at %s holds no kubeconfig.", anyone.Endpoint)
	}
	return info.Data, nil
}

func configMapPath(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + name
}
