package tenant_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func render(t *testing.T, spec, network string) tenant.Contents {
	t.Helper()
	contents, err := tenant.Render(planetest.Valid(t, spec, network), tenant.Inputs{
		Exposure: plane.NewExposure(plane.Endpoint{Host: "192.0.2.1", Port: 6443}, nil, plane.Offer{TunnelPort: 8132}, ""), CA: []byte("the CA"),
	})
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
	ofNodeProxy := HaveField("GetName()", plane.NodeProxyName)
	NewWithT(t).Expect(contents.Unwanted).To(ConsistOf(BeAssignableToTypeOf(&appsv1.Deployment{}), ofNodeProxy, ofNodeProxy, HaveField("GetName()", tenant.BackgroundSchema)),
		"the agents' other mode, an add-on that is off, and what only hibernation needs")
	planetest.Golden(t, "contents", append(contents.Wanted, contents.DNSService))
}

func TestCoreDNSAndKubeletsAgreeOnAnIPv6Address(t *testing.T) {
	g := NewWithT(t)
	contents := render(t, `addons: {coreDNS: {}}`, `{services: {cidrBlocks: ["fd00:20::/112"]}, serviceDomain: inner.example}`)
	g.Expect(contents.DNSService.Spec.ClusterIP).To(Equal("fd00:20::a"))
	g.Expect(find[*corev1.ConfigMap](contents, "kubelet-config").Data["kubelet"]).To(And(ContainSubstring("- fd00:20::a"), ContainSubstring("inner.example")))
	g.Expect(find[*corev1.ConfigMap](contents, "coredns").Data["Corefile"]).To(ContainSubstring("kubernetes inner.example "))
}

func TestAStoppingCoreDNSPodAnswersUntilKubeProxyHasForgottenIt(t *testing.T) {
	const probeFailures, forKubeProxy, gracePeriod = 3, 10 * time.Second, 30 * time.Second
	g := NewWithT(t)
	contents := render(t, `addons: {coreDNS: {}}`, "")
	setting := regexp.MustCompile(`lameduck (\S+)`).FindStringSubmatch(find[*corev1.ConfigMap](contents, "coredns").Data["Corefile"])
	probe := find[*appsv1.Deployment](contents, "coredns").Spec.Template.Spec.Containers[0].ReadinessProbe
	untilUnready := probeFailures * time.Duration(probe.PeriodSeconds) * time.Second
	g.Expect(time.ParseDuration(setting[1])).To(And(BeNumerically(">=", untilUnready+forKubeProxy), BeNumerically("<", gracePeriod)))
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

func TestKubeletPatchesFindDefaultedPathsAndAreChecked(t *testing.T) {
	g := NewWithT(t)
	contents := render(t, `kubelet: {configurationJSONPatches: [{op: replace, path: /maxPods, value: 250}, {op: remove, path: /staticPodPath},
  {op: add, path: /featureGates/A, value: true}, {op: replace, path: /clusterDNS/0, value: 169.254.20.10}, {op: add, path: /tlsCipherSuites/-, value: a}]}`, "")
	g.Expect(find[*corev1.ConfigMap](contents, "kubelet-config").Data["kubelet"]).To(MatchYAML(`{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration,
  cgroupDriver: systemd, clusterDomain: cluster.local, clusterDNS: [169.254.20.10], maxPods: 250, featureGates: {A: true}, tlsCipherSuites: [a]}`))

	for _, patch := range []string{`{op: add, path: /maxPod, value: 1}`, `{op: add, path: /maxPods, value: many}`, `{op: add, path: "", value: {}}`, `{op: add, path: /a/99999999999/b, value: 1}`} {
		g.Expect(tenant.Check(planetest.Valid(t, `kubelet: {configurationJSONPatches: [`+patch+`]}`, ""))).
			To(ConsistOf(MatchError(ContainSubstring("spec.kubelet.configurationJSONPatches[0]"))), patch)
	}
}

func TestExtraZonesStayThroughAnUpgrade(t *testing.T) {
	g := NewWithT(t)
	for _, version := range []string{"v1.33.4", "v1.34.3"} {
		contents := render(t, `{version: `+version+`, addons: {coreDNS: {extraConfig: "corp.example:53 {\n  forward . 192.0.2.53%s\n}"}}}`, "")
		g.Expect(find[*corev1.ConfigMap](contents, "coredns").Data["Corefile"]).To(And(HavePrefix(".:53 {"), HaveSuffix("}\ncorp.example:53 {\n  forward . 192.0.2.53%s\n}")))
	}
	g.Expect(tenant.Check(planetest.Valid(t, `addons: {coreDNS: {extraConfig: "corp.example {"}}`, ""))).To(ConsistOf(MatchError(ContainSubstring("extraConfig"))))
}

func TestAgentsAsADeploymentWithAnImageByDigest(t *testing.T) {
	g, digest := NewWithT(t), "v0.30.3@sha256:"+strings.Repeat("a", 64)
	contents := render(t, `addons: {konnectivity: {agent: {mode: Deployment, replicas: 3, version: "`+digest+`"}}}`, "")
	agents := find[*appsv1.Deployment](contents, "konnectivity-agent").Spec
	g.Expect(agents.Replicas).To(HaveValue(BeEquivalentTo(3)))
	g.Expect(agents.Template.Spec.Containers[0].Image).To(HaveSuffix("/proxy-agent:" + digest))
	g.Expect(contents.Unwanted).To(ContainElement(And(BeAssignableToTypeOf(&appsv1.DaemonSet{}), HaveField("Name", "konnectivity-agent"))))
}

func TestEveryAddonTakesPlacementAndResources(t *testing.T) {
	const pods = `tolerations: [{key: dedicated}], nodeSelector: {pool: system}, resources: {limits: {memory: 1Gi}}`
	g := NewWithT(t)
	contents := render(t, `addons: {coreDNS: {`+pods+`}, kubeProxy: {`+pods+`}, konnectivity: {agent: {`+pods+`}}}`, "")
	for _, template := range []corev1.PodTemplateSpec{
		find[*appsv1.Deployment](contents, "coredns").Spec.Template,
		find[*appsv1.DaemonSet](contents, "kube-proxy").Spec.Template,
		find[*appsv1.DaemonSet](contents, "konnectivity-agent").Spec.Template,
	} {
		g.Expect(template.Spec.Tolerations).To(ConsistOf(HaveField("Key", "dedicated")))
		g.Expect(template.Spec.NodeSelector).To(Equal(map[string]string{"pool": "system", corev1.LabelOSStable: "linux"}))
		g.Expect(template.Spec.Containers[0].Resources.Limits.Memory().String()).To(Equal("1Gi"))
	}
}

func TestTalosWorkersFindDNSInEachServiceRange(t *testing.T) {
	contents := render(t, `addons: {coreDNS: {}, talos: {}}`, `{services: {cidrBlocks: [10.96.0.0/16, "fd00:20::/112"]}}`)
	NewWithT(t).Expect(contents.DNSService.Spec.ClusterIPs).To(Equal([]string{"10.96.0.10", "fd00:20::a"}))
}
