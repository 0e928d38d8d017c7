//go:build e2e && linux

package e2e_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// coreProvider hands Cluster API's core to the operator, which installs nothing else without it.
const coreProvider = `
apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: CoreProvider
metadata: {name: cluster-api, namespace: capi-system}
spec: {version: %s, fetchConfig: {selector: {matchLabels: {provider-components: core}}}}
`

// startOperator runs the real cluster-api-operator in the management node, without its webhooks, until the result is called.
func startOperator(ctx context.Context) (stop func()) {
	GinkgoHelper()
	source := must(toolbox.ModuleSource(ctx, "sigs.k8s.io/cluster-api-operator@"+toolbox.ClusterAPIOperator.Version))
	for _, file := range must(filepath.Glob(filepath.Join(source, "config", "crd", "bases", "*.yaml"))) {
		Expect(fixtures.InstallCRDs(ctx, admin, must(fixtures.ReadCRDs(file))...)).To(Succeed())
	}
	dir := filepath.Join(theLab.Dir(), "operator")
	serving := must(pki.Leaf{Issuer: must(pki.NewAuthority("operator", time.Now())), User: "operator", Hosts: []string{"localhost"}}.Issue(time.Now()))
	Expect(testenv.WriteFiles(dir, pki.Files{"tls.crt": serving.Cert, "tls.key": serving.Key})).To(Succeed())
	// nsenter passes no signal on, so the command ends itself when the file appears.
	operator := management.Command(context.Background(), "sh", "-c",
		`"$0" --webhook-cert-dir="$1" --profiler-address= --diagnostics-address=0 >"$1.log" 2>&1 & until test -e "$1/stop"; do sleep 1; done; kill $!`,
		must(toolbox.ClusterAPIOperator.Path(ctx)), dir)
	Expect(operator.Start()).To(Succeed())

	metadata := must(os.ReadFile(filepath.Join(must(toolbox.ClusterAPISource(ctx)), "metadata.yaml")))
	components := must(os.ReadFile(filepath.Join(theLab.Dir(), "providers", "cluster-api", toolbox.ClusterAPIVersion, "components.yaml")))
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	must(compressor.Write(components))
	Expect(compressor.Close()).To(Succeed())
	Expect(admin.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "capi-system", Name: toolbox.ClusterAPIVersion,
			Labels: map[string]string{"provider-components": "core"}, Annotations: map[string]string{"provider.cluster.x-k8s.io/compressed": "true"},
		},
		Data: map[string]string{"metadata": string(metadata)}, BinaryData: map[string][]byte{"components": compressed.Bytes()},
	})).To(Succeed())
	Expect(admin.Create(ctx, must(fixtures.Parse(fmt.Appendf(nil, coreProvider, toolbox.ClusterAPIVersion)))[0])).To(Succeed())
	return func() {
		Expect(os.WriteFile(filepath.Join(dir, "stop"), nil, 0o600)).To(Succeed())
		Expect(operator.Wait()).To(Succeed())
	}
}
