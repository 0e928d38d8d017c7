//go:build e2e && linux

package e2e_test

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// installRealCRDs installs those providers' CRDs, if the reference material is present.
func installRealCRDs(ctx context.Context, providers ...string) {
	for _, provider := range providers {
		if file, present := toolbox.Shared("infra/crds/" + provider + ".yaml"); present {
			Expect(fixtures.InstallCRDs(ctx, admin, must(fixtures.ReadCRDs(file))...)).To(Succeed())
		}
	}
}

// known leaves out the objects whose CRDs are not installed.
func known(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		_, err := admin.IsObjectNamespaced(object)
		return meta.IsNoMatchError(err)
	})
}

// generate runs clusterctl generate cluster on a flavor of the release.
func generate(ctx context.Context, flavor, namespace string) []*unstructured.Unstructured {
	GinkgoHelper()
	command := []string{"env"}
	for name := range strings.FieldsSeq(`CLOUDSTACK_ZONE_NAME CLOUDSTACK_NETWORK_NAME CLOUDSTACK_WORKER_MACHINE_OFFERING CLOUDSTACK_TEMPLATE_NAME
		OPENSTACK_NODE_MACHINE_FLAVOR OPENSTACK_IMAGE_NAME NODE_VM_IMAGE_TEMPLATE GATEWAY_DOMAIN`) {
		command = append(command, name+"=example")
	}
	template := filepath.Join(must(theLab.Release()).Repository(), "cluster-template-"+flavor+".yaml")
	return must(fixtures.Parse([]byte(must(management.Run(ctx, append(command, must(toolbox.Clusterctl.Path(ctx)), "generate", "cluster", namespace, "--from", template,
		"--target-namespace", namespace, "--kubernetes-version", toolbox.KubernetesVersion, "--worker-machine-count=1")...)))))
}

var _ = Describe("The templates", func() {
	BeforeEach(needsLab)

	It("pass a server-side dry run, for each kind whose CRD is here", func(ctx context.Context) {
		installRealCRDs(ctx, "cloudstack", "openstack", "kubevirt")
		for flavor := range strings.FieldsSeq("hetzner hetzner-shared cloudstack openstack kubevirt clusterclass") {
			objects := known(generate(ctx, flavor, metav1.NamespaceDefault))
			Expect(len(objects)).To(BeNumerically(">=", 3), flavor)
			for _, object := range objects {
				Expect(admin.Create(ctx, object, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))).To(Succeed(), "%s in %s", object.GetKind(), flavor)
			}
		}
	})

	It("give a ClusterClass cluster a worker, with no write fight", Label("slow"), func(ctx context.Context) {
		c := draft(ctx, 1, nil)
		for _, object := range generate(ctx, "clusterclass", c.Namespace) {
			if object.GetKind() == v1alpha2.Kind+"Template" {
				Expect(unstructured.SetNestedField(object.Object, int64(0), "spec", "template", "spec", "addons", "kubeProxy", "config", "conntrack", "maxPerCore")).To(Succeed())
			}
			Expect(admin.Create(ctx, object)).To(Succeed())
		}
		c.awaitWorker(ctx)
		c.runPod(ctx)

		spec := get(ctx, admin, c.key(""), &clusterv1.Cluster{}).Spec
		versions := func() []string {
			return []string{
				get(ctx, admin, client.ObjectKey{Namespace: c.Namespace, Name: spec.ControlPlaneRef.Name}, &v1alpha2.KamajiControlPlane{}).ResourceVersion,
				get(ctx, admin, client.ObjectKey{Namespace: c.Namespace, Name: spec.InfrastructureRef.Name}, fixtures.Object(fixtures.HetznerVersion, "HetznerCluster", "", "")).GetResourceVersion(),
			}
		}
		// TunnelReady changes until the new worker's agent has reached both pods.
		var before []string
		Eventually(ctx, func() bool {
			before = versions()
			time.Sleep(5 * time.Second)
			return slices.Equal(versions(), before)
		}).Should(BeTrue(), "the objects come to rest")
		patch(ctx, admin, get(ctx, admin, c.key(""), &clusterv1.Cluster{}), `{"metadata": {"annotations": {"test.example/wake": "the topology controller"}}}`)
		Consistently(ctx, versions, 10*time.Second, time.Second).Should(Equal(before))
	})
})

var _ = Describe("Manifests that people wrote for Kamaji", Label("slow"), func() {
	It("are accepted unedited, start or say what is missing, and show no drift", func(ctx context.Context) {
		needsLab()
		dir, present := toolbox.Shared("manifests")
		if !present {
			Skip("The manifests are not beside this checkout, in ../shared/manifests.")
		}
		installRealCRDs(ctx, "dev", "kubevirt", "metalstack", "openstack", "outscale")
		// That manifest's ProxmoxCluster is abridged, and would not pass its provider's schema.
		Expect(fixtures.InstallCRDs(ctx, admin, fixtures.OpenCRD(fixtures.InfraGroup, "v1alpha1", "ProxmoxCluster"))).To(Succeed())
		for _, file := range must(filepath.Glob(filepath.Join(dir, "*.yaml"))) {
			if !strings.HasPrefix(filepath.Base(file), "06-") { // it has fields that no version of the API has
				By(filepath.Base(file))
				tryManifest(ctx, known(must(fixtures.Parse(must(os.ReadFile(file))))))
			}
		}
	})
})

func tryManifest(ctx context.Context, objects []*unstructured.Unstructured) {
	kubectl := func(object *unstructured.Unstructured, verb string) (string, error) {
		file := filepath.Join(theLab.Dir(), "manifest.json")
		Expect(os.WriteFile(file, must(object.MarshalJSON()), 0o600)).To(Succeed())
		return management.Run(ctx, "kubectl", verb, "--server-side", "--filename", file)
	}
	keyOf := func(object *unstructured.Unstructured) client.ObjectKey {
		return client.ObjectKey{Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName()}
	}
	for _, object := range objects {
		Expect(client.IgnoreAlreadyExists(admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: keyOf(object).Namespace}}))).To(Succeed())
		must(kubectl(object, "apply"))
	}
	for _, object := range objects {
		if object.GetKind() == v1alpha2.Kind {
			Eventually(ctx, func() bool {
				kcp := get(ctx, admin, keyOf(object), &v1alpha2.KamajiControlPlane{})
				if stalled := meta.FindStatusCondition(kcp.Status.Conditions, v1alpha2.StalledCondition); stalled != nil && stalled.Status == metav1.ConditionTrue {
					GinkgoWriter.Println("    stalled:", stalled.Message)
					return Expect(stalled.Message).To(MatchRegexp(`spec\.\w+|DataStore \S+ does not exist`))
				}
				return kcp.Spec.ControlPlaneEndpoint.Host != "" && admin.Get(ctx, keyOf(object), &appsv1.Deployment{}) == nil
			}).Should(BeTrue())
		}
		if strings.HasPrefix(object.GetKind(), v1alpha2.Kind) {
			// kubectl reads the object twice, so it shows a status that is written in between.
			Eventually(ctx, func() (string, error) { return kubectl(object, "diff") }).WithTimeout(time.Minute).Should(BeEmpty())
		}
	}
	// Clusters first, since a ClusterClass cannot go while one uses it.
	for _, clusters := range []bool{true, false} {
		for _, object := range objects {
			if object.GetKind() == clusterv1.ClusterKind == clusters {
				must(management.Run(ctx, "kubectl", "delete", object.GetKind()+"."+object.GroupVersionKind().Group, object.GetName(), "--namespace", keyOf(object).Namespace, "--ignore-not-found"))
			}
		}
	}
}
