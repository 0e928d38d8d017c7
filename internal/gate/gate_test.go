package gate_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/gate"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

var opened = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestHoldAfterTheOpening(t *testing.T) {
	const (
		healthy   = `status: {nodeRef: {name: n}, conditions: [{type: NodeHealthy, status: "True"}]}`
		notReady  = `status: {nodeRef: {name: n}, conditions: [{type: NodeHealthy, status: "False"}]}`
		readiness = `checks: {nodeStartupTimeoutSeconds: 30, unhealthyNodeConditions: [{type: Ready, status: "False", timeoutSeconds: 90}]}`
	)
	for name, tt := range map[string]struct {
		machine, check string
		seconds        int
	}{
		"no Node gets the longest timeout":            {``, readiness, 90},
		"a Node that is not ready gets it too":        {notReady, readiness, 90},
		"the default startup timeout counts":          {``, `{}`, 600},
		"a healthy one is released":                   {healthy, readiness, 0},
		"a condition that is not shown is waited out": {healthy, `checks: {unhealthyNodeConditions: [{type: KernelDeadlock, status: "True", timeoutSeconds: 700}]}`, 700},
		"a Machine's own condition counts":            {healthy, `checks: {unhealthyMachineConditions: [{type: NodeHealthy, status: "True", timeoutSeconds: 800}]}`, 800},
		"a check for other Machines does not":         {``, `selector: {matchLabels: {pool: other}}`, 0},
		"nor does another Cluster's":                  {``, `clusterName: other`, 0},
		"a later Machine is not held":                 {`metadata: {creationTimestamp: "2030-01-01T00:00:01Z"}`, readiness, 0},
		"a person's wish outranks the gate":           {`metadata: {annotations: {cluster.x-k8s.io/remediate-machine: ""}}`, readiness, 0},
	} {
		g := NewWithT(t)
		machine, checks := &clusterv1.Machine{}, make([]clusterv1.MachineHealthCheck, 1)
		g.Expect(yaml.UnmarshalStrict([]byte(tt.machine), machine)).To(Succeed())
		g.Expect(yaml.UnmarshalStrict([]byte(tt.check), &checks[0].Spec)).To(Succeed())
		open, end := gate.Gate{On: true, Opened: opened}, opened.Add(time.Duration(tt.seconds)*time.Second)

		holds, until := open.Holds(machine, checks, opened)
		g.Expect(holds).To(Equal(tt.seconds > 0), name)
		g.Expect(!holds || until.Equal(end)).To(BeTrue(), name)
		holds, _ = open.Holds(machine, checks, end)
		g.Expect(holds).To(BeFalse(), name)
	}
}

func TestGateOpensByItsDeadlineAndNeverCloses(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	spec, waiting := &v1alpha2.RemediationGate{MaxHoldSeconds: 100}, plane.Retry(v1alpha2.ReasonWaitingForPods, "")
	for range 200 {
		record, now := plane.Record{Served: true}, opened
		var first time.Time
		for range 30 {
			pods := planetest.Pick(random, waiting, waiting, waiting, waiting, waiting, plane.Verdict{}, plane.Verdict{}, plane.Succeed(v1alpha2.ReasonPodsReady, ""))
			var verdict *plane.Verdict
			record.Gate, verdict = gate.Advance(spec, record, pods, now)
			if deadline := opened.Add(100 * time.Second); first.IsZero() && !now.Before(deadline) {
				first = deadline
			} else if first.IsZero() && pods.IsDone() {
				first = now
			}
			g.Expect(record.Gate.Opened).To(Equal(first))
			g.Expect(verdict.IsDone()).To(Equal(!first.IsZero()))
			now = now.Add(time.Duration(random.IntN(30)) * time.Second)
		}
	}
}
