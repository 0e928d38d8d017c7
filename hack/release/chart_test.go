package release_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	checkout = must(toolbox.RepositoryRoot())
	chart    = filepath.Join(checkout, "charts", "hangar")
)

func helm(t *testing.T, arguments ...string) (string, error) {
	tools, err := toolbox.Deployers(t.Context())
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("This needs micromamba, which installs Helm.")
	}
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	cmd := exec.CommandContext(t.Context(), filepath.Join(tools, "helm"), arguments...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return toolbox.Output(cmd)
}

// rendered gives the chart's objects, by their kind and name.
func rendered(t *testing.T, values string) map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, object := range must(fixtures.Parse([]byte(must(helm(t, "template", "hangar", chart, "--namespace=elsewhere", "--set", values))))) {
		objects[object.GetKind()+"/"+object.GetName()] = object
	}
	return objects
}

func TestChartPassesStrictLint(t *testing.T) {
	g := NewWithT(t)
	g.Expect(helm(t, "lint", "--strict", chart, "--set", "serviceMonitor.enabled=true,prometheusRule.enabled=true,tenantMonitor.enabled=true")).To(ContainSubstring("0 chart(s) failed"))
	g.Expect(helm(t, "template", chart, "--set", "defaultEngine=Other")).Error().To(MatchError(ContainSubstring("defaultEngine")))
}

// helm upgrade --reuse-values leaves out those that the installed chart did not have.
func TestChartLeavesAnAbsentValueToTheManager(t *testing.T) {
	manager := rendered(t, "maxConcurrentRollouts=null,kamajiProviderNamespace=null,tenantMonitor=null,furtherShard=null")["Deployment/hangar-manager"]
	NewWithT(t).Expect(string(must(manager.MarshalJSON()))).NotTo(MatchRegexp("max-concurrent-rollouts|kamaji-provider-namespace"))
}

func TestChartPassesItsValuesOn(t *testing.T) {
	g := NewWithT(t)
	objects := rendered(t, "maxConcurrentRollouts=0,kamajiProviderNamespace=theirs,kubeadmBootstrap.namespace=operator,featureGates.ExternalClusterReference=true")
	var manager appsv1.Deployment
	g.Expect(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects["Deployment/hangar-manager"].Object, &manager, true)).To(Succeed())
	g.Expect(manager.Spec.Template.Spec.Containers[0].Args).To(ContainElements(
		"--max-concurrent-rollouts=0", "--kamaji-provider-namespace=theirs", "--feature-gates=ExternalClusterReference=true"))
	g.Expect(objects["ClusterRoleBinding/hangar-control-plane-reader"].MarshalJSON()).To(ContainSubstring(`"system:serviceaccount:operator:capi-kubeadm-bootstrap-manager"`))

	crds := 0
	for name, object := range objects {
		g.Expect(object.GetNamespace()).To(BeElementOf("", "elsewhere"), name)
		if object.GetKind() == "CustomResourceDefinition" {
			crds++
			g.Expect(object.GetAnnotations()).To(And(HaveKeyWithValue("helm.sh/resource-policy", "keep"), HaveKeyWithValue("kustomize.toolkit.fluxcd.io/prune", "disabled"),
				HaveKeyWithValue("argocd.argoproj.io/sync-options", "Prune=false,Delete=false")), "deleting %s would stop every API", name)
		}
	}
	g.Expect(crds).To(Equal(6))
}

// installing is Helm against a cluster, which has the Prometheus operator's real CRDs.
func installing(t *testing.T, env *testenv.Environment) func(arguments ...string) (string, error) {
	g := NewWithT(t)
	source := must(toolbox.ModuleSource(t.Context(), "github.com/prometheus-operator/prometheus-operator@v0.94.2"))
	for _, plural := range []string{"podmonitors", "servicemonitors", "prometheusrules"} {
		file := filepath.Join(source, "example", "prometheus-operator-crd", "monitoring.coreos.com_"+plural+".yaml")
		g.Expect(fixtures.InstallCRDs(t.Context(), env.Client, must(fixtures.ReadCRDs(file))...)).To(Succeed())
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	g.Expect(os.WriteFile(kubeconfig, env.Kubeconfig(), 0o600)).To(Succeed())
	return func(arguments ...string) (string, error) {
		return helm(t, append(arguments, "--kubeconfig", kubeconfig)...)
	}
}

func TestTheChartInstallsOnceForEachShard(t *testing.T) {
	g, env := NewWithT(t), new(testenv.Environment).Second(t)
	run := installing(t, env)
	const monitoring = "serviceMonitor.enabled=true,prometheusRule.enabled=true,tenantMonitor.enabled=true,tenantMonitor.keep=apiserver_.*,"
	second := func(values string) (string, error) {
		return run("install", "hangar", chart, "--namespace=hangar-b", "--create-namespace", "--set", monitoring+values)
	}
	mayWork := func(namespace string) bool {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + namespace + ":hangar-manager",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Group: v1alpha2.GroupVersion.Group, Resource: "kamajicontrolplanes", Verb: "patch"},
		}}
		g.Expect(env.Client.Create(t.Context(), review)).To(Succeed())
		return review.Status.Allowed
	}

	g.Expect(second("furtherShard=true")).Error().To(MatchError(ContainSubstring("needs watchFilter or watchNamespace")))
	g.Expect(second("furtherShard=true,watchFilter=b")).Error().To(MatchError(ContainSubstring("the manager in the namespace hangar-system would work on the same")))
	must(run("install", "hangar", chart, "--namespace=hangar-system", "--take-ownership", "--force-conflicts", "--set", monitoring+"watchFilter=a"))
	g.Expect(second("furtherShard=true,watchFilter=a")).Error().To(MatchError(ContainSubstring("would work on the same")))
	must(second("furtherShard=true,watchFilter=b"))
	g.Eventually(mayWork, testenv.Patience).WithArguments("hangar-b").Should(BeTrue())

	must(run("uninstall", "hangar", "--namespace=hangar-b"))
	g.Eventually(mayWork, testenv.Patience).WithArguments("hangar-b").Should(BeFalse())
	g.Expect(mayWork("hangar-system")).To(BeTrue())
	g.Expect(env.Client.Get(t.Context(), client.ObjectKey{Name: "hangar-access-requests"}, &admissionv1.ValidatingAdmissionPolicy{})).To(Succeed())
}
