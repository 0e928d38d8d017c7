package release_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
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
	g.Expect(helm(t, "lint", "--strict", chart, "--set", "serviceMonitor.enabled=true,prometheusRule.enabled=true")).To(ContainSubstring("0 chart(s) failed"))
	g.Expect(helm(t, "template", chart, "--set", "defaultEngine=Other")).Error().To(MatchError(ContainSubstring("defaultEngine")))
}

// helm upgrade --reuse-values leaves out those that the installed chart did not have.
func TestChartLeavesAnAbsentValueToTheManager(t *testing.T) {
	manager := rendered(t, "maxConcurrentRollouts=null,kamajiProviderNamespace=null")["Deployment/hangar-manager"]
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
	g.Expect(crds).To(Equal(5))
}

func TestAlertRulesParseAndNameOnlyMetricsThatExist(t *testing.T) {
	g := NewWithT(t)
	rules := must(yaml.Marshal(rendered(t, "prometheusRule.enabled=true")["PrometheusRule/hangar"].Object["spec"]))
	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", testenv.FreePort())
	g.Expect(testenv.WriteFiles(dir, pki.Files{"rules.yaml": rules, "config.yaml": []byte("rule_files: [rules.yaml]")})).To(Succeed())
	// Prometheus exits on a rule that it cannot parse.
	prometheus := must(testenv.Start(dir, must(toolbox.Prometheus(t.Context())),
		"--config.file="+filepath.Join(dir, "config.yaml"), "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address))
	defer prometheus.Stop()
	g.Eventually(http.Get, testenv.Patience, 100*time.Millisecond).WithArguments("http://"+address+"/api/v1/rules").
		Should(HaveHTTPBody(ContainSubstring("HangarManagerDown")), prometheus.Log)

	defined := string(must(os.ReadFile(filepath.Join(checkout, "internal", "metrics", "metrics.go"))))
	for _, metric := range regexp.MustCompile(`hangar_(\w+)`).FindAllStringSubmatch(string(rules), -1) {
		g.Expect(strings.Contains(defined, `"`+metric[1]+`"`)).To(BeTrue(), "%s does not exist", metric[0])
	}
}
