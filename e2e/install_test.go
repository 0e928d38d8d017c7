//go:build e2e && linux

package e2e_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

var managerKey = client.ObjectKey{Namespace: "hangar-system", Name: "hangar-manager"}

// withTools runs a command in the management cluster's node, with Helm, Tilt and this machine's Go.
func withTools(ctx context.Context, dir string, command ...string) (string, error) {
	environment := []string{"env", "-C", dir, "HOME=" + GinkgoT().TempDir(), "HANGAR_LAB=1", "TILT_DISABLE_ANALYTICS=1", "GOPROXY=off", "GOTOOLCHAIN=local",
		"PATH=" + strings.Join([]string{must(toolbox.Deployers(ctx)), must(toolbox.Kubernetes(ctx, toolbox.KubernetesVersion)), os.Getenv("PATH")}, ":")}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"} {
		environment = append(environment, name+"="+strings.TrimSpace(must(toolbox.Output(exec.CommandContext(ctx, "go", "env", name)))))
	}
	return management.Run(ctx, append(environment, command...)...)
}

var _ = Describe("A tenant keeps serving, with its data,", Ordered, Label("slow"), func() {
	var c *cluster
	var pod corev1.Pod
	var built release.Release
	marker := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}, StringData: map[string]string{"key": "kept"}}

	stillServes := func(ctx context.Context) {
		GinkgoHelper()
		Expect(get(ctx, c.tenant(ctx), client.ObjectKeyFromObject(marker), &corev1.Secret{}).Data).To(HaveKeyWithValue("key", BeEquivalentTo("kept")))
		Expect(c.pods(ctx)).To(ConsistOf(HaveField("UID", pod.UID)))
	}
	// isManaged shows that a manager is at work: it puts back what is taken away.
	isManaged := func(ctx context.Context) {
		GinkgoHelper()
		must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "rollout", "status", "deployment/hangar-manager"))
		Expect(admin.Delete(ctx, get(ctx, admin, c.key("-monitoring"), &corev1.Secret{}))).To(Succeed())
		get(ctx, admin, c.key("-monitoring"), &corev1.Secret{})
		stillServes(ctx)
	}
	isUninstalled := func(ctx context.Context) {
		GinkgoHelper()
		Eventually(ctx, func() error { return admin.Get(ctx, managerKey, &appsv1.Deployment{}) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Eventually(ctx, func() []corev1.Pod {
			return list(ctx, admin, &corev1.PodList{}, client.InNamespace(managerKey.Namespace)).Items
		}).Should(BeEmpty())
		stillServes(ctx)
	}
	removeNamespace := func(ctx context.Context) {
		must(management.Run(ctx, "kubectl", "delete", "namespace", managerKey.Namespace, "--ignore-not-found"))
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		built = must(theLab.Release())
		c = draft(ctx, 0, nil).create(ctx)
		c.awaitSettled(ctx)
		pod = c.pods(ctx)[0]
		Expect(c.tenant(ctx).Create(ctx, marker)).To(Succeed())
	})

	It("through clusterctl upgrade apply, and back", func(ctx context.Context) {
		former := built
		built.Version, built.Image = "v0.2.99", "localhost/hangar:v0.2.99"
		Expect(built.Build(ctx)).To(Succeed())
		Expect(management.Load(ctx, built.Archive())).To(Succeed())
		Expect(management.Clusterctl(ctx, "upgrade", "plan")).To(MatchRegexp(`control-plane-hangar .* v0\.2\.99`))
		for _, next := range []release.Release{built, former} {
			must(management.Clusterctl(ctx, "upgrade", "apply", "--control-plane", "hangar:"+next.Version))
			Expect(get(ctx, admin, managerKey, &appsv1.Deployment{}).Spec.Template.Spec.Containers[0].Image).To(Equal(next.Image))
			isManaged(ctx)
			Expect(management.Run(ctx, "kubectl", "--namespace", managerKey.Namespace, "exec", "deployment/"+managerKey.Name, "--", "/hangar", "--version")).To(Equal(next.Version + "\n"))
		}
	})

	It("through clusterctl delete --include-namespace", func(ctx context.Context) {
		must(management.Clusterctl(ctx, "delete", "--control-plane", "hangar", "--include-namespace"))
		isUninstalled(ctx)
		removeNamespace(ctx)
	})

	It("through helm install, upgrade and uninstall", func(ctx context.Context) {
		helm := func(arguments ...string) (string, error) {
			return withTools(ctx, built.Dir, append([]string{"helm", "--namespace", managerKey.Namespace}, arguments...)...)
		}
		Expect(fixtures.InstallCRDs(ctx, admin, fixtures.OpenCRD("monitoring.coreos.com", "v1", "ServiceMonitor"), fixtures.OpenCRD("monitoring.coreos.com", "v1", "PrometheusRule"))).To(Succeed())
		must(helm("install", "hangar", built.Chart(), "--create-namespace", "--take-ownership", "--force-conflicts"))
		isManaged(ctx)

		const crd = "crd/datastores.hangar.cluster.x-k8s.io"
		must(management.Run(ctx, "kubectl", "patch", crd, "--type=json", "--patch", `[{"op": "remove", "path": "/spec/names/categories"}]`))
		must(helm("upgrade", "hangar", built.Chart(), "--set", "serviceMonitor.enabled=true,prometheusRule.enabled=true", "--set", "featureGates.ExternalClusterReference=true"))
		Expect(management.Run(ctx, "kubectl", "get", crd, "--output=jsonpath={.spec.names.categories}")).To(ContainSubstring("cluster-api"), "the CRDs are upgraded too")
		must(management.Run(ctx, "kubectl", "--namespace", managerKey.Namespace, "get", "servicemonitor/hangar", "prometheusrule/hangar", "service/hangar-metrics"))
		isManaged(ctx)

		must(helm("uninstall", "hangar"))
		isUninstalled(ctx)
		Expect(c.plane(ctx).DeletionTimestamp).To(BeNil())
	})

	It("through tilt ci", func(ctx context.Context) {
		must(withTools(ctx, built.Source, "tilt", "ci", "--port=0", "--timeout=10m"))
		isManaged(ctx)
		must(withTools(ctx, built.Source, "tilt", "down"))
		isUninstalled(ctx)
		removeNamespace(ctx)
	})

	It("through an install by cluster-api-operator", func(ctx context.Context) {
		stopOperator := startOperator(ctx)
		must(management.Run(ctx, "kubectl", "apply", "--server-side", "--filename", built.ForOperator()))
		provider := []string{"--namespace", managerKey.Namespace, "controlplaneprovider/hangar"}
		must(management.Run(ctx, append([]string{"kubectl", "wait", "--for=condition=Ready", "--timeout=5m"}, provider...)...))
		// The operator has installed Cluster API's core anew.
		Expect(lab.InjectCAAgain(ctx, admin, client.ObjectKey{Namespace: "capi-system", Name: "capi-webhook-service-cert"})).To(Succeed())
		isManaged(ctx)

		const settings = `{"spec": {"manager": {"verbosity": 2, "syncPeriod": "7m", "health": {"healthProbeBindAddress": ":8081"}, "featureGates": {"ExternalClusterReference": true}}}}`
		must(management.Run(ctx, append([]string{"kubectl", "patch", "--type=merge", "--patch", settings}, provider...)...))
		Eventually(ctx, func() []string {
			return get(ctx, admin, managerKey, &appsv1.Deployment{}).Spec.Template.Spec.Containers[0].Args
		}).Should(ContainElements("--v=2", "--sync-period=420s"))
		isManaged(ctx)

		must(management.Run(ctx, append([]string{"kubectl", "delete"}, provider...)...))
		isUninstalled(ctx)
		Expect(c.plane(ctx).DeletionTimestamp).To(BeNil())
		stopOperator()
		removeNamespace(ctx)
	})

	It("through a new clusterctl init, from the release of a fresh clone", func(ctx context.Context) {
		clone, elsewhere := filepath.Join(GinkgoT().TempDir(), "clone"), GinkgoT().TempDir()
		must(toolbox.Output(exec.CommandContext(ctx, "git", "clone", "--quiet", "file://"+built.Source, clone)))
		must(toolbox.Output(exec.CommandContext(ctx, "git", "-C", clone, "tag", "v0.2.100")))
		must(toolbox.Output(exec.CommandContext(ctx, "make", "-C", clone, "dist")))
		cloned := release.Of(clone, "v0.2.100")
		Expect(filepath.Glob(filepath.Join(cloned.Dir, "kubectl-hangar_v0.2.100_*.tar.gz"))).To(HaveLen(4))
		Expect(management.Load(ctx, cloned.Archive())).To(Succeed())

		// The lab has no route to where Cluster API's own releases are, so its local ones are named too.
		config := strings.ReplaceAll(string(must(os.ReadFile(filepath.Join(theLab.Dir(), "clusterctl.yaml")))), must(theLab.Release()).Components(), cloned.Components())
		Expect(os.WriteFile(filepath.Join(elsewhere, "clusterctl.yaml"), []byte(config), 0o600)).To(Succeed())
		Expect(config).To(ContainSubstring(strings.TrimPrefix(string(must(os.ReadFile(filepath.Join(cloned.Dir, "clusterctl.yaml")))), "providers:\n")))
		must(withTools(ctx, elsewhere, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", must(toolbox.Clusterctl.Path(ctx)), "init", "--config", "clusterctl.yaml", "--control-plane", "hangar"))
		isManaged(ctx)
	})
})
