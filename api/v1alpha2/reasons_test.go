package v1alpha2_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestEveryReasonThatIsNotASuccessIsInTheManual(t *testing.T) {
	g := NewWithT(t)
	source, err := os.ReadFile("reasons.go")
	g.Expect(err).NotTo(HaveOccurred())
	manual, err := os.ReadFile("../../docs/reasons.md")
	g.Expect(err).NotTo(HaveOccurred())
	successes := strings.Fields("Settled NotStalled Allocated Published Issued Claimed Serving Answering JoinProven BackendsKnown PodsReady UpToKamaji NotRotating Complete Restored UpToDate AgentsConnected NoAgentsToAwait OnOwnNodes WithinQuota Drained AskedToSleep Scheduled Idle")
	reasons := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	g.Expect(reasons).NotTo(BeEmpty())
	for _, reason := range reasons {
		g.Expect(slices.Contains(successes, reason[1]) || strings.Contains(string(manual), "`"+reason[1]+"`")).To(BeTrue(), reason[1])
	}
}
