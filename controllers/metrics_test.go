package controllers_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"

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

func TestMetricsAreOnlyForATokenThatMayReadThem(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	s := env.NewSite(t, "--diagnostics-address="+address)
	tokenOf := func(name string) string {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}}
		s.Create(account)
		request := &authenticationv1.TokenRequest{}
		s.Expect(s.Client.SubResource("token").Create(t.Context(), account, request)).To(Succeed())
		return request.Status.Token
	}
	scrape := func(token string) error {
		config := &rest.Config{Host: "https://" + address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
		return must(discovery.NewDiscoveryClientForConfig(config)).RESTClient().Get().AbsPath("/metrics").Do(t.Context()).Error()
	}
	s.Create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:monitoring"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.Namespace, Name: "prometheus"}},
	})
	s.Eventually(scrape).WithArguments(tokenOf("prometheus")).Should(Succeed())
	s.Expect(scrape(tokenOf("team"))).To(Satisfy(apierrors.IsForbidden))
	s.Expect(scrape("")).To(Satisfy(apierrors.IsUnauthorized))
}

func TestTheMetricsAddressHasTwoNames(t *testing.T) {
	g := NewWithT(t)
	for _, name := range []string{"--metrics-bind-address", "--diagnostics-address"} {
		var options controllers.Options
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		options.Flags(flags)
		g.Expect(flags.Parse([]string{name + "=127.0.0.1:9090"})).To(Succeed())
		g.Expect(options.Diagnostics.DiagnosticsAddress).To(Equal("127.0.0.1:9090"), name)
	}
}
