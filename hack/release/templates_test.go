package release_test

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// eachObject visits every object of every template, filled in with the defaults, as YAML.
func eachObject(t *testing.T, visit func(flavor string, object *unstructured.Unstructured, text string)) {
	files := must(filepath.Glob(filepath.Join(checkout, "templates", "*.yaml")))
	NewWithT(t).Expect(files).NotTo(BeEmpty())
	for _, file := range files {
		flavor := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), "cluster-template-"), ".yaml")
		// clusterctl sets the machine count to 1 unless it is told otherwise.
		for _, object := range must(fixtures.Template(flavor, map[string]string{"CLUSTER_NAME": "demo", "CONTROL_PLANE_MACHINE_COUNT": "1"})) {
			visit(flavor, object, string(must(yaml.Marshal(object.Object))))
		}
	}
}

func TestTemplatesAreSafeByDefault(t *testing.T) {
	g := NewWithT(t)
	eachObject(t, func(flavor string, object *unstructured.Unstructured, text string) {
		switch object.GetKind() {
		case "KamajiControlPlane":
			g.Expect(text).To(ContainSubstring("replicas: 2\n"), "%s: a drain would stop the API", flavor)
		case "HelmChartProxy":
			g.Expect(text).To(MatchRegexp(`\n  version: \d+\.\d+\.\d+\n`), "%s: the chart would upgrade itself", flavor)
		case "MachineHealthCheck":
			g.Expect(text).To(ContainSubstring("unhealthyLessThanOrEqualTo: 40%"), "%s: a fault at the endpoint would delete every worker", flavor)
		case "HetznerCluster", "HetznerClusterTemplate":
			g.Expect(text).To(ContainSubstring("name: demo-hetzner\n"), "%s: clusters would share a token", flavor)
		}
	})
}

// The provider knows a Machine as cloudstack:///ID, and deletes one whose Node does not say the same.
func TestCloudStackWorkersCarryTheirMachinesID(t *testing.T) {
	g, workers := NewWithT(t), 0
	eachObject(t, func(flavor string, object *unstructured.Unstructured, text string) {
		if !strings.HasPrefix(flavor, "cloudstack") {
			return
		}
		g.Expect(text).NotTo(ContainSubstring("cloud-provider"), "no cloud controller would take the taint off")
		if object.GroupVersionKind().Group == "bootstrap.cluster.x-k8s.io" {
			workers++
			g.Expect(text).To(MatchRegexp(`name: provider-id\s+value: cloudstack:///'{{ ds.meta_data.instance_id }}'\n`), flavor)
		}
	})
	g.Expect(workers).To(Equal(1))
}
