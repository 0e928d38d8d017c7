//go:build e2e && linux

package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

// conformanceGroups are those whose tests are about the control plane. The others' are about the workers, which the lab only stands in for.
var conformanceGroups = []string{"api-machinery", "apps", "auth", "cli"}

// conformanceTenant starts a cluster with two workers that have the suite's images.
func conformanceTenant(ctx context.Context, store string) *cluster {
	GinkgoHelper()
	// Some tests start as many pods as the workers say they have room for.
	c := draftWith(ctx, 2, `{dataStoreName: `+store+`, kubelet: {configurationJSONPatches: [{op: add, path: /maxPods, value: 40}]}}`, "").create(ctx)
	Eventually(ctx, func() *int32 {
		return get(ctx, admin, c.key("-workers"), &clusterv1.MachineDeployment{}).Status.ReadyReplicas
	}).
		Should(HaveValue(BeEquivalentTo(c.Workers)))
	Expect(theLab.LoadOnWorkers(ctx, c.tenant(ctx), must(lab.ConformanceImages(ctx))...)).To(Succeed())
	return c
}

// runConformance runs the suite from the management cluster's node, and leaves its log and report in that folder.
func runConformance(ctx context.Context, programs, dir string, kubeconfig []byte) error {
	file := filepath.Join(theLab.Dir(), filepath.Base(dir)+".kubeconfig")
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755), os.WriteFile(file, kubeconfig, 0o600)); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(dir, "suite.log"))
	if err != nil {
		return err
	}
	focus := `\[sig-(` + strings.Join(conformanceGroups, "|") + `)\].*\[Conformance\]`
	cmd := management.Command(ctx, filepath.Join(programs, "ginkgo"), "--procs=6", "--timeout=90m", "--no-color", "--silence-skips", "--focus="+focus,
		"--output-dir="+dir, "--json-report=report.json", filepath.Join(programs, "e2e.test"), "--", "--kubeconfig="+file, "--provider=skeleton")
	cmd.Stdout, cmd.Stderr = log, log
	return errors.Join(cmd.Run(), log.Close())
}

// conformanceResults counts the tests that passed in each group, and names those that ran and did not.
func conformanceResults(dir string) (passed map[string]int, others []string) {
	GinkgoHelper()
	var reports []types.Report
	Expect(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "report.json"))), &reports)).To(Succeed())
	passed = map[string]int{}
	for _, test := range reports[0].SpecReports.WithLeafNodeType(types.NodeTypeIt) {
		for _, group := range conformanceGroups {
			switch name := test.FullText(); {
			case !strings.HasPrefix(name, "[sig-"+group+"]") || !strings.Contains(name, "[Conformance]"):
			case test.State == types.SpecStatePassed:
				passed[group]++
			default:
				others = append(others, fmt.Sprint(test.State, ": ", name))
			}
		}
	}
	return passed, others
}

var _ = Describe("Kubernetes' conformance suite", Label("conformance"), func() {
	It("passes on etcd and on PostgreSQL", func(ctx context.Context) {
		needsLab()
		programs := must(toolbox.Conformance(ctx))
		stores := []string{hangarv1.DefaultDataStore, sqlStore(ctx, hangarv1.DriverPostgreSQL).Name}
		kubeconfigs := make([][]byte, len(stores))
		for i, store := range stores {
			kubeconfigs[i] = conformanceTenant(ctx, store).kubeconfig(ctx)
		}
		dirOf := func(store string) string { return filepath.Join(toolbox.CacheDir(), "logs", "conformance-"+store) }

		// The tests mostly wait, so the two runs share the time.
		outcomes := make([]error, len(stores))
		var runs sync.WaitGroup
		for i, store := range stores {
			By("running on DataStore " + store + ", with its log in " + dirOf(store))
			runs.Go(func() { outcomes[i] = runConformance(ctx, programs, dirOf(store), kubeconfigs[i]) })
		}
		runs.Wait()

		var notPassed []string
		for _, store := range stores {
			passed, others := conformanceResults(dirOf(store))
			GinkgoWriter.Printf("DataStore %s: passed %v, not passed %d\n", store, passed, len(others))
			Expect(passed).To(HaveLen(len(conformanceGroups)))
			for _, other := range others {
				notPassed = append(notPassed, store+" "+other)
			}
		}
		Expect(notPassed).To(BeEmpty())
		Expect(errors.Join(outcomes...)).To(Succeed())
	})
})
