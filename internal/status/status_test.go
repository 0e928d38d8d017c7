package status_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestConditionsAgreeWithEachOtherInAnyState(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	kcp, initialized := &v1alpha2.KamajiControlPlane{}, false
	for range 2000 {
		done := plane.Succeed("Done", "")
		verdict := func() plane.Verdict {
			return planetest.Pick(random, done, done, done, done, done, done, plane.Wait("Waits", "a"), plane.Retry("Retries", "b"), plane.Stall("Stalls", "c"))
		}
		report := status.Report{
			Allocated: verdict(), Published: verdict(), Certificates: verdict(), DataStore: verdict(), APIServer: verdict(), Join: verdict(),
			Pods: &plane.Pods{Wanted: 1, Total: 1, UpToDate: 1, Available: 1}, Record: plane.Record{Served: random.IntN(500) == 0},
		}
		kcp.Status = status.From(kcp, report)
		isTrue := func(name string) bool { return meta.IsStatusConditionTrue(kcp.Status.Conditions, name) }
		_, stalled := report.First(plane.Stalled)
		_, unfinished := report.First(plane.Waiting, plane.Retrying)
		initialized = initialized || report.Record.Served

		g.Expect(validation.ValidateConditions(kcp.Status.Conditions, nil)).To(BeEmpty())
		g.Expect(isTrue("Stalled")).To(Equal(stalled))
		g.Expect(isTrue("Reconciling")).To(Equal(unfinished && !stalled))
		g.Expect(isTrue("Available")).To(Equal(isTrue("APIServerReady") && isTrue("WorkersCanJoin")))
		g.Expect(kcp.Status.Initialization.ControlPlaneInitialized).To(HaveValue(Equal(initialized)))

		again := status.From(kcp, report)
		g.Expect(again).To(Equal(kcp.Status))
		g.Expect(status.Changes(kcp.Status.Conditions, again.Conditions)).To(BeEmpty())
	}
}

func TestVersionIsTheOldestServing(t *testing.T) {
	g := NewWithT(t)
	pods := &plane.Pods{Versions: map[string]int32{"v1.34.10": 2, "v1.34.9": 1}}
	g.Expect(status.From(&v1alpha2.KamajiControlPlane{}, status.Report{Pods: pods}).Version).To(BeEmpty(), "none before workers could join")
	got := status.From(&v1alpha2.KamajiControlPlane{}, status.Report{Pods: pods, Record: plane.Record{Served: true}})
	g.Expect(got.Version).To(Equal("v1.34.9"))
	g.Expect(got.Versions).To(Equal([]v1alpha2.VersionCount{{Version: "v1.34.9", Replicas: 1}, {Version: "v1.34.10", Replicas: 2}}))
}
