package controlplane_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// recipe is one of the blocks of YAML under a heading of the manual.
func recipe(heading string, index int) string {
	manual := string(must(os.ReadFile("../../docs/recipes.md"))) + string(must(os.ReadFile("../../docs/access.md")))
	_, section, _ := strings.Cut(manual, "## "+heading+"\n")
	return strings.Split(strings.Split(section, "```yaml\n")[index+1], "```")[0]
}

// An issuer serves one key on loopback.
type issuer struct {
	*httptest.Server
	key *rsa.PrivateKey
}

var encode = base64.RawURLEncoding.EncodeToString

func newIssuer(t *testing.T) issuer {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	// One document serves as the discovery document and as the key set.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys", "keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, r.Host, encode(key.N.Bytes()))
	}))
	t.Cleanup(server.Close)
	return issuer{server, key}
}

func caOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// token has those claims, beside the usual ones.
func (i issuer) token(claims string) string {
	token := encode([]byte(`{"alg": "RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"iss": %q, "aud": "kubernetes", "exp": %d, %s}`, i.URL, time.Now().Add(time.Hour).Unix(), claims))
	digest := sha256.Sum256([]byte(token))
	return token + "." + encode(must(rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])))
}

// userOf is whom the tenant takes a token for. It is empty if the token is refused.
func userOf(tenant *testenv.Tenant, token string) string {
	tenant.T.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	tenant.Expect(tenant.Admin().Create(tenant.T.Context(), review)).To(Succeed())
	return review.Status.User.Username
}

func withRecipe(s *testenv.Site, text, secret, key string, content []byte) *testenv.Tenant {
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: secret}, Data: map[string][]byte{key: content}})
	return draftFrom(s, text).Apply().Serve()
}

// draftFrom is the example, with those further settings.
func draftFrom(s *testenv.Site, text string) *testenv.Tenant {
	tenant := s.Draft("demo")
	s.Expect(yaml.UnmarshalStrict([]byte(text), &tenant.Plane.Spec)).To(Succeed())
	return tenant
}

// flagsOfFirstRelease are its manual's way to OIDC and to an audit policy.
const flagsOfFirstRelease = `
apiServer:
  extraArgs:
  - --oidc-issuer-url=https://issuer.example.com
  - --oidc-client-id=kubernetes
  - "--oidc-username-prefix=oidc:"
  - --oidc-ca-file=/etc/oidc/ca.crt
  - --audit-policy-file=/etc/audit/policy.yaml
  - --audit-log-path=-
  extraVolumeMounts:
  - {name: oidc, mountPath: /etc/oidc, readOnly: true}
  - {name: audit-policy, mountPath: /etc/audit, readOnly: true}
deployment:
  extraVolumes:
  - {name: oidc, secret: {secretName: oidc}}
  - {name: audit-policy, secret: {secretName: audit}}`

func TestOIDCAndAuditByFlagsFollowTheirMountedFiles(t *testing.T) {
	s, people := env.NewSite(t), newIssuer(t)
	policyAt := func(level string) map[string][]byte {
		return map[string][]byte{"policy.yaml": []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: " + level + ", resources: [{group: authentication.k8s.io}]}]")}
	}
	policy := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "audit"}, Data: policyAt("None")}
	s.Create(policy)
	tenant := withRecipe(s, strings.ReplaceAll(flagsOfFirstRelease, "https://issuer.example.com", people.URL), "oidc", "ca.crt", caOf(people.Server))
	review := func() string { return userOf(tenant, people.token(`"sub": "someone"`)) }
	s.Eventually(review).Should(Equal("oidc:someone"))
	s.Expect(tenant.Output()).NotTo(ContainSubstring(`"resource":"tokenreviews"`))

	testenv.Edit(s, policy, func(policy *corev1.Secret) { policy.Data = policyAt("Metadata") })
	tenant.Roll()
	review()
	s.Eventually(tenant.Output).Should(ContainSubstring(`"resource":"tokenreviews"`))
}

func TestAuditAndScrapingRecipes(t *testing.T) {
	s := env.NewSite(t)
	tenant := draftFrom(s, recipe("An audit log in a file", 0)).Apply().Serve()

	files, config := tenant.Secret("demo-monitoring").Data, rest.AnonymousClientConfig(tenant.AdminConfig())
	config.TLSClientConfig = rest.TLSClientConfig{ServerName: "kubernetes", CAData: files["ca.crt"], CertData: files["tls.crt"], KeyData: files["tls.key"]}
	scraper := must(kubernetes.NewForConfig(config)).RESTClient()
	s.Expect(scraper.Get().AbsPath("/metrics").DoRaw(t.Context())).To(ContainSubstring("apiserver_request_total"))
	s.Expect(scraper.Get().AbsPath("/api/v1/secrets").Do(t.Context()).Error()).To(MatchError(apierrors.IsForbidden, "IsForbidden"))
	s.Eventually(func() ([]byte, error) {
		return os.ReadFile(filepath.Join(tenant.Volume("hangar-audit-log"), "audit.log"))
	}).Should(ContainSubstring("hangar:monitoring"))
}

func TestBothVersionsAndAnySpellingOfAManifestMeanTheSame(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	const group = "controlplane.cluster.x-k8s.io/"
	var specs []v1alpha2.KamajiControlPlaneSpec
	for i, text := range []string{
		"apiVersion: " + group + "v1alpha2\nkind: KamajiControlPlane\nspec:\n  version: v1.34.3\n  addons: {coreDNS: {}}\n  readiness: {maxAttempts: 2}\n",
		"spec:\r\n    readiness:\r\n        maxAttempts: 2\r\n    addons:\r\n        coreDNS:\r\n            {}\r\n    version: 'v1.34.3'\r\nkind: KamajiControlPlane\r\napiVersion: " + group + "v1alpha1\r\n",
		`{"kind": "KamajiControlPlane", "apiVersion": "` + group + `v1alpha1", "spec": {"controlPlaneEndpoint": {"host": "", "port": 0}, "network": {"certSANs": null},
			"readiness": {"maxAttempts": 2}, "version": "v1.34.3", "addons": {"coreDNS": {}}}}`,
	} {
		object := must(fixtures.Parse([]byte(text)))[0]
		object.SetNamespace(s.Namespace)
		object.SetName(fmt.Sprint("demo", i))
		s.Create(object)
		specs = append(specs, testenv.Await(s, object.GetName(), &v1alpha2.KamajiControlPlane{}).Spec)
	}
	s.Expect(specs).To(HaveEach(BeComparableTo(specs[0])))
}
