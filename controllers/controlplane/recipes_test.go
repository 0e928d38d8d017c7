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
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../docs/recipes.md"))), "## "+heading+"\n")
	return strings.Split(strings.Split(section, "```yaml\n")[index+1], "```")[0]
}

// oidcIssuer serves one key on loopback, and returns a token that it signed.
func oidcIssuer(t *testing.T) (server *httptest.Server, token string) {
	key, encode := must(rsa.GenerateKey(rand.Reader, 2048)), base64.RawURLEncoding.EncodeToString
	// One document serves as the discovery document and as the key set.
	server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys", "keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, r.Host, encode(key.N.Bytes()))
	}))
	t.Cleanup(server.Close)
	token = encode([]byte(`{"alg": "RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"iss": %q, "aud": "kubernetes", "sub": "someone", "exp": %d}`, server.URL, time.Now().Add(time.Hour).Unix()))
	digest := sha256.Sum256([]byte(token))
	return server, token + "." + encode(must(rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])))
}

func withRecipe(s *testenv.Site, text, secret, key string, content []byte) *testenv.Tenant {
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: secret}, Data: map[string][]byte{key: content}})
	tenant := s.Draft("demo")
	s.Expect(yaml.UnmarshalStrict([]byte(text), &tenant.Plane.Spec)).To(Succeed())
	return tenant.Apply().Serve()
}

func TestOIDCRecipe(t *testing.T) {
	s := env.NewSite(t)
	issuer, token := oidcIssuer(t)
	tenant := withRecipe(s, strings.ReplaceAll(recipe("OIDC", 0), "https://issuer.example.com", issuer.URL),
		"oidc", "ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	s.Eventually(func() (string, error) {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		err := tenant.Admin().Create(t.Context(), review)
		return review.Status.User.Username, err
	}).Should(Equal("oidc:someone"))
}

func TestAuditAndScrapingRecipes(t *testing.T) {
	s := env.NewSite(t)
	tenant := withRecipe(s, recipe("An audit log", 0), "audit", "policy.yaml", []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, nonResourceURLs: [/metrics]}]"))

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
