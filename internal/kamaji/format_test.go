package kamaji

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

// The file is a TenantControlPlane as the first release wrote it for this spec. It is never made again.
func TestRenderedAnnotationOfFormat1ChangesNoSpec(t *testing.T) {
	const spec = `{dataStoreName: shared, apiServer: {extraArgs: [--v=2]}, addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {agent: {tolerations: [{key: a}]}}}}`
	g := NewWithT(t)
	text, err := os.ReadFile("testdata/format-1.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	stored, err := fixtures.Parse(text)
	g.Expect(stored, err).To(HaveLen(1))
	owned, err := home{}.next(stored[0], planetest.Valid(t, spec, ""), plane.Record{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(owned.Object["spec"]).To(Equal(stored[0].Object["spec"]))
	g.Expect(owned.GetOwnerReferences()).To(ContainElement(HaveField("Kind", "Cluster")))
	g.Expect(home{}.next(owned, planetest.Valid(t, spec, ""), plane.Record{})).To(BeNil())

	edited, err := home{}.next(stored[0], planetest.Valid(t, strings.Replace(spec, "--v=2", "--v=3", 1), ""), plane.Record{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(edited.MarshalJSON()).To(And(ContainSubstring("--v=3"), Not(ContainSubstring("--v=2"))))
}
