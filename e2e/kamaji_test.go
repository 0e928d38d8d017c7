//go:build e2e && linux

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// installKamaji installs the one that the variables name, and serves the images for its tenants of that version.
func installKamaji(ctx context.Context, version string) {
	GinkgoHelper()
	program, chart := os.Getenv("KAMAJI"), os.Getenv("KAMAJI_CHART")
	if program == "" || chart == "" {
		skip("This needs Kamaji. Set KAMAJI to its program, and KAMAJI_CHART to its chart's folder.")
	}
	images := append(must(lab.ControlPlaneImages(ctx, version)), must(lab.KamajisKine(ctx)))
	DeferCleanup(must(management.ServeImages(ctx, images...)).Close)
	Expect(management.InstallKamaji(ctx, program, chart)).To(Succeed())
	DeferCleanup(func(ctx context.Context) {
		must(management.Run(ctx, "sh", "-c", "kubectl --namespace=kamaji-system get deployments --output=name | xargs -r kubectl --namespace=kamaji-system scale --replicas=0"))
	})
}

// createKamajisStore takes the spec of one of Hangar's, since the two kinds have the same fields.
func createKamajisStore(ctx context.Context, name string, spec hangarv1.DataStoreSpec) {
	GinkgoHelper()
	spec.AllowedNamespaces = nil
	manifest := fmt.Appendf(nil, `{"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "DataStore", "metadata": {"name": %q}, "spec": %s}`, name, must(json.Marshal(spec)))
	Eventually(ctx, func() error { return admin.Create(ctx, must(fixtures.Parse(manifest))[0]) }).Should(Succeed())
}

// draftForKamaji is the example on that engine and in that DataStore of Kamaji's, with the images that the lab has.
func draftForKamaji(ctx context.Context, workers int, version, store string) *cluster {
	GinkgoHelper()
	images := plane.DefaultImages(must(plane.ParseVersion(version)))
	dnsImage, dnsTag, _ := strings.Cut(images.CoreDNS, ":")
	_, tunnelTag, _ := strings.Cut(images.KonnectivityServer, ":")
	c := draft(ctx, workers, func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.Engine, kcp.Spec.DataStoreName, kcp.Spec.Registry = v1alpha2.EngineKamaji, store, lab.NodeRegistry
		// Kamaji writes the defaults of its own library's version, which these kubelets refuse.
		Expect(yaml.Unmarshal([]byte(`[{op: remove, path: /crashLoopBackOff}, {op: remove, path: /imagePullCredentialsVerificationPolicy}, {op: replace, path: /failCgroupV1, value: false}]`),
			&kcp.Spec.Kubelet.ConfigurationJSONPatches)).To(Succeed())
		addons := &kcp.Spec.Addons
		addons.KubeProxy = &v1alpha2.KubeProxy{AddonImage: v1alpha2.AddonImage{ImageRepository: lab.KamajisKubeProxyRepository}}
		addons.CoreDNS.AddonImage = v1alpha2.AddonImage{ImageRepository: strings.TrimSuffix(dnsImage, "/coredns"), ImageTag: dnsTag}
		addons.Konnectivity.Server.Image = lab.NodeRegistry + "/kas-network-proxy/proxy-server"
		addons.Konnectivity.Server.Version, addons.Konnectivity.Agent.Version = tunnelTag, tunnelTag
	})
	c.Version = version
	// Kamaji's pods run as root.
	patch(ctx, admin, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}, `{"metadata": {"labels": {"`+enforce+`": "baseline"}}}`)
	return c
}
