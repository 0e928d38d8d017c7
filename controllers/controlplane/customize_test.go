package controlplane_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// asSavedOnWindows gives a file a byte order mark and CRLF.
func asSavedOnWindows(file []byte) []byte {
	return []byte("\ufeff" + strings.ReplaceAll(string(file), "\n", "\r\n"))
}

func TestOwnIssuerAndTheKeysThatKubeadmControlPlaneWouldTake(t *testing.T) {
	s := env.NewSite(t)
	key, frontProxy := must(rsa.GenerateKey(rand.Reader, 2048)), must(pki.NewAuthority("their proxy", time.Now()))
	s.Create(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-sa"}, Data: map[string][]byte{
			"tls.key": asSavedOnWindows(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})),
		}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-proxy"}, Data: map[string][]byte{
			"tls.crt": asSavedOnWindows(frontProxy.Pair().Cert), "tls.key": asSavedOnWindows(frontProxy.Pair().Key),
		}})
	tenant := s.Draft("demo")
	tenant.Plane.Spec.APIServer.ExtraArgs = []string{"--service-account-issuer=https://oidc.example.com/demo", "--service-account-issuer=https://former.example.com"}
	tenant.Apply().Serve()
	read := func(path string) ([]byte, error) {
		return must(kubernetes.NewForConfig(tenant.AdminConfig())).RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	}

	s.Expect(read("/.well-known/openid-configuration")).To(ContainSubstring(`"jwks_uri":"https://oidc.example.com/demo/openid/v1/jwks"`))
	s.Expect(read("/openid/v1/jwks")).To(ContainSubstring(base64.RawURLEncoding.EncodeToString(key.N.Bytes())))
	s.Expect(read("/api")).To(ContainSubstring(`"serverAddress":"` + allocated.String() + `"`))
	s.Eventually(func() map[string]string {
		return testenv.InTenant(tenant, "kube-system", "extension-apiserver-authentication", &corev1.ConfigMap{}).Data
	}).Should(HaveKeyWithValue("requestheader-client-ca-file", string(frontProxy.Bundle())))
}

func TestAnonymousAccessRecipe(t *testing.T) {
	s := env.NewSite(t, "--resync-period=1s")
	file := recipe("Anonymous access to the health paths alone", 1)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "authentication"},
		StringData: map[string]string{"config.yaml": strings.Replace(file, "/readyz", "/healthz", 1)},
	}
	s.Create(secret)
	tenant := s.Draft("demo")
	s.Expect(yaml.UnmarshalStrict([]byte(recipe("Anonymous access to the health paths alone", 0)), &tenant.Plane.Spec)).To(Succeed())
	tenant.Apply().Allocate(testenv.Address).ServeStore()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("closes /readyz to"))

	testenv.Edit(s, secret, func(secret *corev1.Secret) { secret.Data["config.yaml"] = []byte(file) })
	serveAsIs(tenant)
	anyone := must(kubernetes.NewForConfig(rest.AnonymousClientConfig(tenant.AdminConfig()))).RESTClient()
	s.Expect(anyone.Get().AbsPath("/livez").Param("exclude", "etcd").Do(t.Context()).Error()).To(Succeed())
	s.Expect(anyone.Get().AbsPath("/version").Do(t.Context()).Error()).To(MatchError(apierrors.IsUnauthorized, "IsUnauthorized"))
}

func TestPodThatCannotRunSaysWhyAndWhatToChange(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	for _, trouble := range []struct {
		state, words string
		reason       v1alpha2.Reason
	}{
		{`{"waiting": {"reason": "ImagePullBackOff"}}`, "cannot pull the image absent", v1alpha2.ReasonImageUnavailable},
		{`{"terminated": {"exitCode": 1, "message": "open /var/log/audit.log: permission denied"}}`, "spec.deployment.podSecurityContext", v1alpha2.ReasonContainerFailing},
	} {
		pod := addPod(tenant, `{"initContainerStatuses": [{"name": "kube-apiserver", "image": "absent", "state": `+trouble.state+`}]}`)
		s.Expect(tenant.AwaitCondition(v1alpha2.APIServerReadyCondition, isFalse, trouble.reason)).To(ContainSubstring(trouble.words))
		s.Delete(pod)
	}
}
