package controllers_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/hangar-capi/hangar/controllers"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scrape"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestMetricsFollowAControlPlane(t *testing.T) {
	s := env.NewSite(t)
	series := func() (found []string) {
		for _, family := range must(metrics.Registry.Gather()) {
			for _, metric := range family.GetMetric() {
				values := []string{}
				for _, label := range metric.GetLabel() {
					values = append(values, label.GetValue())
				}
				if i := slices.Index(values, s.Namespace); i >= 0 {
					found = append(found, fmt.Sprint(family.GetName(), slices.Delete(values, i, i+1), metric.GetGauge().GetValue()))
				}
			}
		}
		return found
	}
	tenant := s.Draft("demo").Apply()
	s.Eventually(series).Should(ContainElements("hangar_control_plane_stage[demo EndpointAllocated] 1", "hangar_control_plane_condition[Available demo] 0"))
	tenant.Serve()
	s.Eventually(series).Should(And(Not(ContainElement(ContainSubstring("EndpointAllocated"))), ContainElements(
		"hangar_control_plane_stage[demo Done] 1", "hangar_control_plane_condition[Available demo] 1", HavePrefix("hangar_control_plane_time_to_ready_seconds"), HavePrefix("hangar_certificate_expiry"))))
	testenv.DeleteTenant(tenant)
	s.Eventually(series).Should(BeEmpty())
}

// tokenOf makes a service account that has that ClusterRole, if one is named.
func tokenOf(s *testenv.Site, name, role string) string {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}}
	s.Create(account)
	if role != "" {
		s.Create(&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-" + name},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.Namespace, Name: name}},
		})
	}
	request := &authenticationv1.TokenRequest{}
	s.Expect(s.Client.SubResource("token").Create(s.T.Context(), account, request)).To(Succeed())
	return request.Status.Token
}

func scrapeAs(token, server, path string) ([]byte, error) {
	config := &rest.Config{Host: server, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	body, err := must(discovery.NewDiscoveryClientForConfig(config)).RESTClient().Get().RequestURI(path).DoRaw(context.Background())
	if err != nil {
		return nil, err
	}
	return body, nil
}

func TestMetricsAreOnlyForATokenThatMayReadThem(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	s := env.NewSite(t, "--diagnostics-address="+address)
	server := "https://" + address
	s.Eventually(scrapeAs).WithArguments(tokenOf(s, "prometheus", "system:monitoring"), server, "/metrics").Should(ContainSubstring("controller_runtime"))
	s.Expect(scrapeAs(tokenOf(s, "team", ""), server, "/metrics")).Error().To(Satisfy(apierrors.IsForbidden))
	s.Expect(scrapeAs("", server, "/metrics")).Error().To(Satisfy(apierrors.IsUnauthorized))
}

// The pod is one that a namespace's user could make, with a server of their own in it.
func TestATenantsMetricsNeedTheirOwnRightAndGetNoToken(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	s := env.NewSite(t, "--diagnostics-address="+address)
	ca := must(pki.NewAuthority("tenant", time.Now()))
	serving := must(pki.Leaf{Issuer: ca, User: "server", Hosts: []string{"kubernetes"}}.Issue(time.Now()))
	tenant := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "path=%s authorization=%s.", r.URL, r.Header.Get("Authorization"))
	}))
	tenant.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(serving.Cert, serving.Key))}}
	tenant.StartTLS()
	defer tenant.Close()

	labels := map[string]string{plane.OwnerLabel: "demo", plane.PodLabel: "demo"}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo", Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "own", Image: "own"}}}}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{scrape.Path}, Verbs: []string{"get"}}}}
	s.Patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}}`)
	s.Eventually(func() error { return s.Client.Create(t.Context(), pod) }).Should(Succeed())
	s.Create(role, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-monitoring", Labels: labels}, Data: pki.Files{"ca.crt": ca.Bundle()}})
	s.Patch(pod, `{"status": {"podIP": "10.8.0.1"}}`, "status")
	s.Network.Route("10.8.0.1:6443", tenant.Listener.Addr().(*net.TCPAddr).Port)

	server, path, scraper := "https://"+address, scrape.Path+"?namespace="+s.Namespace+"&pod=demo", tokenOf(s, "scraper", role.Name)
	s.Eventually(scrapeAs).WithArguments(scraper, server, path).Should(BeEquivalentTo("path=/metrics authorization=."))
	s.Expect(scrapeAs(scraper, server, path+"-other")).Error().To(Satisfy(apierrors.IsNotFound))
	s.Expect(scrapeAs(tokenOf(s, "prometheus", "system:monitoring"), server, path)).Error().To(Satisfy(apierrors.IsForbidden))
	s.Expect(scrapeAs("", server, path)).Error().To(Satisfy(apierrors.IsUnauthorized))

	s.StartManager("--diagnostics-address="+address, "--insecure-diagnostics")
	s.Eventually(scrapeAs).WithArguments("", "http://"+address, "/metrics").Should(ContainSubstring("controller_runtime"))
	s.Expect(scrapeAs("", "http://"+address, path)).Error().To(Satisfy(apierrors.IsNotFound))
}

func TestTheMetricsAddressHasSeveralNames(t *testing.T) {
	g := NewWithT(t)
	for _, name := range []string{"--metrics-bind-address", "--diagnostics-address", "--metrics-bind-addr"} {
		var options controllers.Options
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		options.Flags(flags)
		g.Expect(flags.Parse([]string{name + "=127.0.0.1:9090"})).To(Succeed())
		g.Expect(options.Diagnostics.DiagnosticsAddress).To(Equal("127.0.0.1:9090"), name)
	}
}
