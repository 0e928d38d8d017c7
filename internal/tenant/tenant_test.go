package tenant_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/plane/planetest"
	"github.com/hangar-capi/hangar/internal/tenant"
)

func render(t *testing.T, spec, network string) tenant.Contents {
	t.Helper()
	contents, err := tenant.Render(planetest.Valid(t, spec, network), plane.Reach{Endpoint: plane.Endpoint{Host: "192.0.2.1", Port: 6443}, Offer: plane.Offer{TunnelPort: 8132}}, []byte("the CA"), "")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return contents
}

func find[T client.Object](contents tenant.Contents, name string) T {
	found, _ := contents.Wanted[slices.IndexFunc(contents.Wanted, func(object client.Object) bool {
		_, ok := object.(T)
		return ok && object.GetName() == name
	})].(T)
	return found
}

// The oldest version, since its kubelet and kubeadm refuse every field that is newer than they are.
func TestContentsAreAsReleased(t *testing.T) {
	contents := render(t, `{version: v1.31.4, addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {}}}`, "")
	NewWithT(t).Expect(contents.Unwanted).To(BeEmpty())
	planetest.Golden(t, "contents", contents.Wanted)
}

func TestCoreDNSAndKubeletsAgreeOnAnIPv6Address(t *testing.T) {
	g := NewWithT(t)
	contents := render(t, `addons: {coreDNS: {}}`, `{services: {cidrBlocks: ["fd00:20::/112"]}, serviceDomain: inner.example}`)
	g.Expect(find[*corev1.Service](contents, "kube-dns").Spec.ClusterIP).To(Equal("fd00:20::a"))
	g.Expect(find[*corev1.ConfigMap](contents, "kubelet-config").Data["kubelet"]).To(And(ContainSubstring("- fd00:20::a"), ContainSubstring("inner.example")))
	g.Expect(find[*corev1.ConfigMap](contents, "coredns").Data["Corefile"]).To(ContainSubstring("kubernetes inner.example "))
}

func TestKubeProxyConfigIsMergedAndChecked(t *testing.T) {
	g := NewWithT(t)
	contents := render(t, `addons: {kubeProxy: {config: {conntrack: {maxPerCore: 0}, clientConnection: {qps: 9}}}}`, "")
	g.Expect(find[*corev1.ConfigMap](contents, "kube-proxy").Data["config.conf"]).To(And(
		ContainSubstring("maxPerCore: 0"), ContainSubstring("qps: 9"), ContainSubstring("kubeconfig: /var/lib/kube-proxy/kubeconfig.conf")))

	for config, want := range map[string]string{
		`{conntrack: {maxPerCor: 0}}`: "conntrack.maxPerCor",
		`{mode: 3}`:                   "mode",
		`{kind: Other}`:               "kind cannot be changed",
	} {
		problems := tenant.Check(planetest.Valid(t, `addons: {kubeProxy: {config: `+config+`}}`, ""))
		g.Expect(problems).To(ConsistOf(MatchError(And(ContainSubstring("spec.addons.kubeProxy.config"), ContainSubstring(want)))))
	}
}
