//go:build e2e && linux

package e2e_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/oauth2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// logIn does what a browser and kubelogin do: it signs in with a password, and exchanges the code for an ID token.
func logIn(ctx context.Context, provider *testenv.Server) string {
	GinkgoHelper()
	const callback = "http://localhost:9999/auth/callback"
	browser := &http.Client{
		Transport: &http.Transport{DialContext: management.Dial, TLSClientConfig: must(pki.Credential{CA: provider.CA.Bundle()}.TLS())},
		CheckRedirect: func(next *http.Request, _ []*http.Request) error {
			if strings.HasPrefix(next.URL.String(), callback) {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	base, verifier := provider.Address.URL(), oauth2.GenerateVerifier()
	config := oauth2.Config{
		ClientID: "kubernetes", ClientSecret: "secret", RedirectURL: callback, Scopes: []string{"openid"},
		Endpoint: oauth2.Endpoint{AuthURL: base + "/auth", TokenURL: base + "/oauth/token"},
	}
	var form *url.URL
	Eventually(ctx, func() error {
		page, err := browser.Get(config.AuthCodeURL(rand.Text(), oauth2.S256ChallengeOption(verifier)))
		if err != nil {
			return err
		}
		form = page.Request.URL
		return page.Body.Close()
	}).Should(Succeed())
	back, err := browser.PostForm(base+form.Path, url.Values{"id": {form.Query().Get("authRequestID")}, "username": {"test-user2"}, "password": {"verysecure"}})
	Expect(err).NotTo(HaveOccurred())
	Expect(back.Body.Close()).To(Succeed())
	code := must(back.Location()).Query().Get("code")
	token, _ := must(config.Exchange(context.WithValue(ctx, oauth2.HTTPClient, browser), code, oauth2.VerifierOption(verifier))).Extra("id_token").(string)
	return token
}

// auditLog is what the cluster's API servers have logged of one user.
func (c *cluster) auditLog(ctx context.Context, user string) (events []auditv1.Event) {
	GinkgoHelper()
	for line := range strings.Lines(must(management.Run(ctx, "kubectl", "--namespace", c.Namespace, "logs", "deployment/"+c.Name, "--container=kube-apiserver"))) {
		var event auditv1.Event
		if json.Unmarshal([]byte(line), &event) == nil && event.User.Username == user {
			events = append(events, event)
		}
	}
	return events
}

// withoutCredentials reaches the cluster's endpoint as no one.
func (c *cluster) withoutCredentials(ctx context.Context) *rest.Config {
	return rest.AnonymousClientConfig(must(management.ConfigFrom(c.kubeconfig(ctx))))
}

var _ = Describe("A cluster for a team", Ordered, func() {
	const person = "oidc:id2"
	var (
		c        *cluster
		provider *testenv.Server
		asPerson client.Client
	)
	privileged := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "privileged"}, Spec: corev1.PodSpec{
		HostPID: true, Containers: []corev1.Container{{Name: "probe", Image: lab.ToolsImage}},
	}}
	tryPrivileged := func(ctx context.Context) error { return asPerson.Create(ctx, privileged.DeepCopy()) }
	isRefusal := And(HaveField("Verb", "create"), HaveField("ObjectRef.Name", privileged.Name), HaveField("ResponseStatus.Code", BeEquivalentTo(http.StatusForbidden)))

	BeforeAll(func(ctx context.Context) {
		needsLab()
		provider = outside()
		Expect(provider.StartIdentityProvider(ctx)).To(Succeed())
		c = draftWith(ctx, 0, fmt.Sprintf(`
authentication:
  jwt:
  - issuer: {url: "%s/", audiences: [kubernetes], certificateAuthority: %q}
    claimMappings: {username: {claim: sub, prefix: "oidc:"}}
audit: {level: Metadata}
podSecurity: {enforce: baseline}`, provider.Address.URL(), provider.CA.Bundle()), "").create(ctx)
		c.awaitSettled(ctx)
		Expect(c.tenant(ctx).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "team"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: person}},
		})).To(Succeed())
		config := c.withoutCredentials(ctx)
		config.BearerToken = logIn(ctx, provider)
		asPerson = must(lab.NewClient(config))
	})

	It("refuses the privileged pod of a person who has logged in, and logs that under their name", func(ctx context.Context) {
		Eventually(ctx, tryPrivileged).Should(MatchError(ContainSubstring(`violates PodSecurity "baseline`)))
		Eventually(ctx, c.auditLog).WithArguments(person).Should(ContainElement(And(isRefusal, HaveField("RequestObject", BeNil()))))
	})

	It("gives a viewer of its namespace a kubeconfig, and none as admin or elsewhere", func(ctx context.Context) {
		const viewer = "viewer@example.com"
		Expect(admin.Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "team"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "hangar-cluster-viewer"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: viewer}},
		})).To(Succeed())
		own := rest.CopyConfig(managementConfig)
		own.Impersonate.UserName = viewer
		asViewer, key := must(lab.NewClient(own)), must(pki.NewTokenKey())
		request := func(namespace string, role hangarv1.AccessRole) *hangarv1.AccessRequest {
			return &hangarv1.AccessRequest{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: string(role)},
				Spec:       hangarv1.AccessRequestSpec{ControlPlaneName: c.Name, User: viewer, Role: role, PublicKey: string(key.Cert)},
			}
		}
		granted := request(c.Namespace, hangarv1.RoleViewer)
		Eventually(ctx, func() error { return asViewer.Create(ctx, granted) }).Should(Succeed())
		Expect(asViewer.Create(ctx, request(c.Namespace, hangarv1.RoleAdmin))).To(MatchError(ContainSubstring("admin-access")))
		Expect(asViewer.Create(ctx, request("default", hangarv1.RoleViewer))).To(MatchError(ContainSubstring("forbidden")))
		Eventually(ctx, func() string {
			return fixtures.Describe(get(ctx, asViewer, client.ObjectKeyFromObject(granted), granted).Status.Conditions)
		}).Should(ContainSubstring("Issued=True"))

		status := granted.Status
		kubeconfig := must(pki.Credential{CA: []byte(status.CertificateAuthority), Client: pki.Pair{Cert: []byte(status.Certificate), Key: key.Key}}.Kubeconfig(c.Name, viewer, status.Server))
		tenant := must(lab.NewClient(must(management.ConfigFrom(kubeconfig))))
		Expect(list(ctx, tenant, &corev1.ServiceList{}).Items).NotTo(BeEmpty())
		Expect(tenant.List(ctx, &corev1.SecretList{})).To(MatchError(ContainSubstring("forbidden")))
		Eventually(ctx, c.auditLog).WithArguments("hangar:user:" + viewer).Should(ContainElement(HaveField("RequestURI", "/api/v1/secrets")))
	})

	It("follows a changed audit policy, with nothing else done", func(ctx context.Context) {
		c.awaitNewPods(ctx, `{"spec": {"audit": {"level": null, "policy": {"rules": [{"level": "Request", "resources": [{"resources": ["pods"]}]}]}}}}`)
		Eventually(ctx, tryPrivileged).Should(MatchError(ContainSubstring("violates PodSecurity")))
		Eventually(ctx, c.auditLog).WithArguments(person).Should(ContainElement(And(isRefusal, HaveField("RequestObject.Raw", ContainSubstring("hostPID")))))
	})

	It("reloads a changed issuer in the pods that run", Label("slow"), func(ctx context.Context) {
		before := c.pods(ctx)
		kcp := c.plane(ctx)
		kcp.Spec.Authentication.JWT[0].ClaimMappings.Username.Prefix = new("renamed:")
		patch(ctx, admin, kcp, fmt.Sprintf(`{"spec": {"authentication": %s}}`, must(json.Marshal(kcp.Spec.Authentication))))
		c.awaitSettled(ctx)
		Expect(tryPrivileged(ctx)).To(MatchError(ContainSubstring(`User "renamed:id2" cannot create`)))
		Expect(c.pods(ctx)).To(ConsistOf(And(HaveField("UID", before[0].UID), HaveField("Status.InitContainerStatuses", HaveEach(HaveField("RestartCount", BeZero()))))))
	})
})
