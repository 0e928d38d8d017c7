package status_test

import (
	"testing"

	. "github.com/onsi/gomega"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func serving() status.Results {
	results := settled()
	results.Record.Saved.Served = true
	return results
}

func TestEachTurnOfAServingClusterHasItsHealthItsReasonAndItsWarnings(t *testing.T) {
	crash := plane.Wait(v1alpha2.ReasonContainerFailing, "")
	for name, tt := range map[string]struct {
		change func(*status.Results)
		health status.Health
		reason string
		warns  bool
	}{
		"nothing": {func(*status.Results) {}, status.HealthGood, "Available", false},
		"sleep": {func(r *status.Results) {
			why := plane.Wait(v1alpha2.ReasonSleeping, "")
			r.Scale, r.Prove.APIServer, r.Deploy.Pods = scale.Replicas{IsAsleep: true, Why: why}, why, &plane.Pods{}
		}, status.HealthSleeping, "Sleeping", false},
		"a restore":               {func(r *status.Results) { r.Prove.APIServer = plane.Wait(v1alpha2.ReasonRestoring, "") }, status.HealthProgressing, "Restoring", false},
		"a rollout":               {func(r *status.Results) { r.Deploy.Pods.RollingOut = true }, status.HealthProgressing, "PodsStarting", false},
		"a rotation":              {func(r *status.Results) { r.Record.KeyRotation = plane.Wait("GracePeriod", "") }, status.HealthProgressing, "GracePeriod", false},
		"no schedule":             {func(r *status.Results) { r.Backups.Verdict = plane.Wait(v1alpha2.ReasonNoSchedule, "") }, status.HealthGood, "Available", false},
		"a crash":                 {func(r *status.Results) { r.Prove.APIServer = crash }, status.HealthDown, "ContainerFailing", true},
		"the last pod's loss":     {func(r *status.Results) { r.Prove.APIServer = plane.Wait(v1alpha2.ReasonPodsStarting, "") }, status.HealthDown, "PodsStarting", true},
		"a crash beside old pods": {func(r *status.Results) { r.Deploy.Pods.RollingOut, r.Deploy.Pods.Trouble = true, crash }, status.HealthDegraded, "ContainerFailing", true},
		"a bad spec":              {func(r *status.Results) { r.Resolve = plane.Stall(v1alpha2.ReasonInvalidSpec, "") }, status.HealthStalled, "InvalidSpec", true},
		"a failing backup":        {func(r *status.Results) { r.Backups.Verdict = plane.Retry(v1alpha2.ReasonDestinationFails, "") }, status.HealthDegraded, "DestinationFails", true},
		"lost Nodes":              {func(r *status.Results) { r.Remediation = plane.Wait(v1alpha2.ReasonNodesLost, "") }, status.HealthDegraded, "NodesLost", true},
	} {
		t.Run(name, func(t *testing.T) {
			g, kcp, results := NewWithT(t), &v1alpha2.KamajiControlPlane{}, serving()
			kcp.Status = status.OfControlPlane(kcp, results)
			tt.change(&results)
			after := status.OfControlPlane(kcp, results)
			g.Expect(status.Diagnose(after).Health).To(Equal(tt.health))
			g.Expect(after.Reason).To(Equal(tt.reason))
			hasWarning := ContainElement(And(HaveField("IsWarning", true), HaveField("Reason", tt.reason)))
			if !tt.warns {
				hasWarning = Not(ContainElement(HaveField("IsWarning", true)))
			}
			g.Expect(status.Changes(kcp.Status.Conditions, after.Conditions)).To(hasWarning)
		})
	}
}

func TestAFirstStartWarnsOnlyOfAFailure(t *testing.T) {
	g, kcp, results := NewWithT(t), &v1alpha2.KamajiControlPlane{}, settled()
	results.Prove.APIServer = plane.Wait(v1alpha2.ReasonPodsStarting, "")
	kcp.Status = status.OfControlPlane(kcp, results)
	g.Expect(status.Diagnose(kcp.Status).Health).To(Equal(status.HealthProgressing))
	g.Expect(status.Changes(nil, kcp.Status.Conditions)).NotTo(ContainElement(HaveField("IsWarning", true)))

	results.Prove.APIServer = plane.Wait(v1alpha2.ReasonImageUnavailable, "")
	after := status.OfControlPlane(kcp, results)
	g.Expect(status.Diagnose(after).Health).To(Equal(status.HealthDegraded))
	g.Expect(status.Changes(kcp.Status.Conditions, after.Conditions)).To(ConsistOf(HaveField("IsWarning", true)))
}

func TestAStoresSizeIsTrueAndHoldsStill(t *testing.T) {
	g, random, store := NewWithT(t), planetest.Random(), &hangarv1.DataStore{}
	measure := func(size int64) int64 {
		store.Status = status.OfDataStore(store, status.StoreResults{Measure: status.StoreFigures{Usage: &status.StoreUsage{Size: size, Quota: 4 << 30}}})
		return store.Status.Size.Value()
	}
	measure(1_600_000)
	g.Expect(store.Status.Size.String()).To(Equal("1563Ki"))
	for range 1000 {
		size := random.Int64N(1<<(16+random.IntN(17))) + 1
		store.Status.Size = nil
		shown := measure(size)
		g.Expect(shown).To(BeNumerically("~", size, max(size/20, 1<<10)))
		g.Expect(measure(shown+shown/50)).To(Equal(shown), "a small change costs no write")
		g.Expect(measure(2*size + 1<<20)).To(BeNumerically(">=", 2*size+1<<20))
	}
}
