package controlplane_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func awaitSettled(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)
}

func TestAuthenticationIsReloadedAndABadOneNeverReachesThePods(t *testing.T) {
	s, people := env.NewSite(t), newIssuer(t)
	tenant := draftFrom(s, strings.ReplaceAll(recipe("Logging in with OpenID Connect", 0), "https://issuer.example.com", people.URL))
	tenant.Plane.Spec.Authentication.JWT[0].Issuer.CertificateAuthority = strings.ReplaceAll(string(caOf(people.Server)), "\n", "\r\n")
	tenant.Plane.Spec.Audit.Level = "RequestResponse"
	tenant.Apply().Serve()
	s.Eventually(func() string { return userOf(tenant, people.token(`"sub": "someone"`)) }).Should(Equal("oidc:someone"))
	awaitSettled(tenant)

	t.Log("Pod Security holds outside kube-system.")
	privileged := func(namespace string) error {
		testenv.InTenant(tenant, namespace, "default", &corev1.ServiceAccount{})
		return tenant.Admin().Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "privileged"},
			Spec:       corev1.PodSpec{HostPID: true, Containers: []corev1.Container{{Name: "a", Image: "a"}}},
		})
	}
	s.Expect(privileged("default")).To(MatchError(ContainSubstring(`violates PodSecurity "baseline`)))
	s.Expect(privileged("kube-system")).To(Succeed())

	t.Log("The fullest ready policy logs bodies, and no Secret or token.")
	keepSecret(tenant)
	expectSecretKept(tenant)
	token := newToken(tenant)
	s.Expect(userOf(tenant, token)).To(Equal(defaultAccount))
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "last", Labels: map[string]string{"in": "the-body"}}})).To(Succeed())
	s.Eventually(tenant.Output).Should(ContainSubstring("the-body"))
	s.Expect(tenant.Output()).To(And(ContainSubstring(`"name":"kept"`), ContainSubstring(`"subresource":"token"`)))
	for _, secret := range []string{base64.StdEncoding.EncodeToString([]byte("value")), token, "eyJ"} {
		s.Expect(strings.Contains(tenant.Output(), secret)).To(BeFalse(), secret)
	}

	t.Log("A change is awaited until it has been loaded, and restarts nothing.")
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		names := &kcp.Spec.Authentication.JWT[0].ClaimMappings
		names.Username.Prefix, names.Groups.Prefix = new(""), new("")
	})
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonReloadingAuthentication)
	tenant.RefreshVolumes()
	awaitSettled(tenant)
	s.Expect(userOf(tenant, people.token(`"sub": "another", "groups": ["team"]`))).To(Equal("another"))
	for _, claims := range []string{
		`"sub": "system:admin"`, `"sub": "kube-apiserver-kubelet-client"`, `"sub": "hangar:user:another"`,
		`"sub": "a", "groups": ["team", "system:masters"]`, `"sub": "a", "groups": ["kubeadm:cluster-admins"]`, `"sub": "a", "groups": "hangar:admins"`,
	} {
		s.Expect(userOf(tenant, people.token(claims))).To(BeEmpty(), claims)
	}
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	good := tenant.Secret("demo-hangar-pki").Data["authentication.yaml"]
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.Authentication.JWT[0].Issuer.Audiences = []string{"a", "b"}
	})
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.authentication.jwt[0].issuer.audienceMatchPolicy"))
	s.Expect(tenant.Secret("demo-hangar-pki").Data["authentication.yaml"]).To(Equal(good))

	t.Log("The files go once no pod mounts them.")
	s.Patch(tenant.Plane, `{"spec": {"authentication": null, "audit": null, "podSecurity": null}}`)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonPodsStarting)
	tenant.Reconcile(2)
	s.Expect(tenant.Secret("demo-hangar-pki").Data).To(HaveKey("authentication.yaml"))
	tenant.Roll()
	s.Eventually(func() map[string][]byte { return tenant.Secret("demo-hangar-pki").Data }).ShouldNot(HaveKey("authentication.yaml"))
}

func TestAuditWebhookGetsThePolicysEventsAndFollowsItsSecret(t *testing.T) {
	s := env.NewSite(t)
	var received sync.Map
	sink := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if strings.Contains(string(must(io.ReadAll(r.Body))), `"name":"kept"`) {
			received.Store(r.Header.Get("Authorization"), true)
		}
	}))
	t.Cleanup(sink.Close)
	kubeconfig := func(token string) map[string][]byte {
		return map[string][]byte{"sink.conf": fmt.Appendf(nil, "\ufeffcurrent-context: a\r\ncontexts: [{name: a, context: {cluster: a, user: a}}]\r\nusers: [{name: a, user: {token: %s}}]\r\n"+
			"clusters: [{name: a, cluster: {server: %q, certificate-authority-data: %s}}]\r\n", token, sink.URL, base64.StdEncoding.EncodeToString(caOf(sink)))}
	}
	tenant := draftFrom(s, recipe("The audit log", 0))
	tenant.Plane.Spec.APIServer.ExtraArgs = []string{"--audit-webhook-batch-max-wait=100ms"}
	tenant.Apply().Allocate(testenv.Address)
	s.ServeStore()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonAuditWebhookUnusable)).To(ContainSubstring("Secret sink"))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "sink"}, Data: kubeconfig("first")}
	s.Create(secret)
	tenant.Serve()
	keepSecret(tenant)
	hasHeardFrom := func(token string) func() bool {
		return func() bool {
			_, has := received.Load("Bearer " + token)
			return has
		}
	}
	s.Eventually(hasHeardFrom("first")).Should(BeTrue())
	s.Expect(tenant.Output()).NotTo(ContainSubstring("audit.k8s.io/v1"))

	t.Log("A broken Secret stalls, and the pods keep the last good one.")
	testenv.Edit(s, secret, func(secret *corev1.Secret) { secret.Data["sink.conf"] = []byte("hunter2: [") })
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonAuditWebhookUnusable)).To(And(ContainSubstring("not a kubeconfig"), Not(ContainSubstring("hunter2"))))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	testenv.Edit(s, secret, func(secret *corev1.Secret) { secret.Data = kubeconfig("second") })
	tenant.Roll()
	expectSecretKept(tenant)
	s.Eventually(hasHeardFrom("second")).Should(BeTrue())
}

func TestANewIssuerIsAcceptedBeforeItSignsAndTheFormerStaysValid(t *testing.T) {
	const public = "https://oidc.example.com/demo"
	s := env.NewSite(t)
	tenant := draftFrom(s, `apiServer: {extraArgs: ["--service-account-issuer=https://former.example.com"]}`).Apply().Serve()
	former := newToken(tenant)
	issuerOf := func(token string) string {
		var claims struct{ Iss string }
		s.Expect(json.Unmarshal(must(base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])), &claims)).To(Succeed())
		return claims.Iss
	}

	s.Patch(tenant.Plane, `{"spec": {"apiServer": null, "serviceAccounts": {"issuer": "`+public+`"}}}`)
	s.Eventually(func() []string { return tenant.Container("kube-apiserver").Args }).
		Should(ContainElements("--service-account-issuer="+public, "--service-account-jwks-uri=https://former.example.com/openid/v1/jwks"))
	tenant.Roll()
	s.Expect(issuerOf(newToken(tenant))).To(Equal("https://former.example.com"))
	tenant.Roll()
	awaitSettled(tenant)
	s.Expect(issuerOf(newToken(tenant))).To(Equal(public))
	s.Expect(userOf(tenant, former)).To(Equal(defaultAccount))
	discovery := must(must(kubernetes.NewForConfig(tenant.AdminConfig())).RESTClient().Get().AbsPath("/.well-known/openid-configuration").DoRaw(t.Context()))
	s.Expect(string(discovery)).To(And(ContainSubstring(`"issuer":"`+public+`"`), ContainSubstring(`"jwks_uri":"`+public+`/openid/v1/jwks"`)))
}
