package seed_test

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/seed"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// expectCurrent compares a seed with what that release of Kubernetes makes. To add a release, create its empty file, and run the tests with -update.
func expectCurrent(t *testing.T, version string) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		t.Skip("This test runs a controller manager, which micromamba installs.")
	}
	g := NewWithT(t)
	var made bytes.Buffer
	take := func(admin kubernetes.Interface, path string) {
		text, err := admin.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		g.Expect(err).NotTo(HaveOccurred())
		var list unstructured.UnstructuredList
		g.Expect(list.UnmarshalJSON(text)).To(Succeed())
		for _, object := range list.Items {
			if object.GetKind() == "ServiceAccount" && object.GetName() == "default" { // it is no controller's
				continue
			}
			for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields"} {
				unstructured.RemoveNestedField(object.Object, "metadata", field)
			}
			line, err := object.MarshalJSON()
			g.Expect(err).NotTo(HaveOccurred())
			made.Write(line)
		}
	}
	_, err := testenv.Bare{
		Version: version,
		// The controller manager would fill in the aggregated roles.
		OnceReady: func(admin kubernetes.Interface) {
			for _, resource := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
				take(admin, "/apis/rbac.authorization.k8s.io/v1/"+resource)
			}
		},
		OnceSigned: func(admin kubernetes.Interface) { take(admin, "/api/v1/namespaces/kube-system/serviceaccounts") },
	}.Run(t.Context())
	g.Expect(err).NotTo(HaveOccurred())
	if flag.Lookup("update").Value.String() == "true" {
		g.Expect(os.WriteFile(version+seed.Extension, made.Bytes(), 0o644)).To(Succeed())
	}
	g.Expect(os.ReadFile(version + seed.Extension)).To(Equal(made.Bytes()))
}

func TestTheSeedIsWhatKubernetesMakes(t *testing.T) { expectCurrent(t, toolbox.KubernetesVersion) }

func TestLongEverySeedIsWhatKubernetesMakes(t *testing.T) {
	for _, version := range seed.Versions() {
		t.Run(version, func(t *testing.T) { expectCurrent(t, version) })
	}
}

func TestASeedIsOnlyForItsMinorVersionAndDefaultFlags(t *testing.T) {
	for spec, want := range map[string]string{
		"version: v1.34.3": "v1.34.3",
		"version: 1.34.9":  "v1.34.3",
		"version: v1.34.2": "",
		"version: v1.35.0": "",
		"dataStoreOverrides: [{resource: /events, dataStore: other}]":          "v1.34.3",
		"dataStoreOverrides: [{resource: /serviceaccounts, dataStore: other}]": "",
		`apiServer: {extraArgs: ["--v=2"]}`:                                    "v1.34.3",
		`apiServer: {extraArgs: ["--feature_gates", "AllBeta=false"]}`:         "",
		`apiServer: {extraArgs: ["--encryption-provider-config=/a"]}`:          "",
	} {
		NewWithT(t).Expect(seed.VersionFor(planetest.Valid(t, spec, ""))).To(Equal(want), spec)
	}
}

func TestNoTwoObjectsShareAUID(t *testing.T) {
	g, uids := NewWithT(t), map[string]bool{}
	for _, version := range append(seed.Versions(), seed.Versions()...) {
		records, err := seed.Records(version, time.Now())
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(records).To(ContainElements(HaveField("Key", "clusterroles/view"), HaveField("Key", "serviceaccounts/kube-system/bootstrap-signer")))
		for _, record := range records {
			var object unstructured.Unstructured
			g.Expect(object.UnmarshalJSON(record.Value)).To(Succeed())
			g.Expect(uids).NotTo(HaveKey(string(object.GetUID())))
			uids[string(object.GetUID())] = true
		}
	}
}
