package status_test

import (
	"errors"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func condition(of v1alpha2.KamajiControlPlaneStatus, name string) metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(of.Conditions, name), metav1.Condition{})
}

// settled are the results of a pass in which all is well.
func settled() status.Results {
	done := plane.Succeed("Done", "")
	return status.Results{
		Expose: done, Publish: done, Keys: done, Claim: done, Issue: status.Certificates{Verdict: done},
		Deploy: status.Workload{Verdict: done, Pods: &plane.Pods{Wanted: 1, Total: 1, UpToDate: 1, Available: 1}},
		Prove:  status.Proof{APIServer: done, Join: done},
	}
}

// requiredOf lists the verdicts that must reach Stalled and Reconciling, apart from the code under test.
func requiredOf(r *status.Results) []*plane.Verdict {
	return []*plane.Verdict{
		&r.Resolve, &r.LastGood, &r.Record.Copy, &r.Deploy.Fallback, &r.Upgrade, &r.Expose, &r.Publish, &r.Keys, &r.Storage.Verdict, &r.Claim, &r.Issue.Verdict,
		&r.Deploy.Verdict, &r.Deploy.RolloutFailure, &r.Retain, &r.Sync.Verdict, &r.Prove.APIServer, &r.Prove.Join, &r.Record.Verdict,
	}
}

func TestConditionsAgreeWithEachOtherInAnyState(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	kcp, initialized := &v1alpha2.KamajiControlPlane{}, false
	for range 2000 {
		results := settled()
		results.Record.Saved.Served = random.IntN(500) == 0
		results.Prove.Tunnel = planetest.Pick(random, plane.Verdict{}, plane.Stall("Optional", "d"))
		verdicts := requiredOf(&results)
		for range random.IntN(4) {
			*planetest.Pick(random, verdicts...) = planetest.Pick(random, plane.Skip("Skips", ""), plane.Wait("Waits", "a"), plane.Retry("Retries", "b"), plane.Stall("Stalls", "c"))
		}
		has := func(state plane.State) bool {
			return slices.ContainsFunc(verdicts, func(verdict *plane.Verdict) bool { return verdict.State == state })
		}
		kcp.Status = status.OfControlPlane(kcp, results)
		isTrue := func(name string) bool { return meta.IsStatusConditionTrue(kcp.Status.Conditions, name) }
		initialized = initialized || results.Record.Saved.Served

		g.Expect(isTrue("Stalled")).To(Equal(has(plane.Stalled)))
		g.Expect(isTrue("Reconciling")).To(Equal((has(plane.Waiting) || has(plane.Retrying)) && !has(plane.Stalled)))
		g.Expect(isTrue("Available")).To(Equal(isTrue("APIServerReady") && isTrue("WorkersCanJoin")))
		g.Expect(kcp.Status.Initialization.ControlPlaneInitialized).To(HaveValue(Equal(initialized)))
		g.Expect(validation.ValidateConditions(kcp.Status.Conditions, nil)).To(BeEmpty())

		again := status.OfControlPlane(kcp, results)
		g.Expect(again).To(Equal(kcp.Status))
		g.Expect(status.Changes(kcp.Status.Conditions, again.Conditions)).To(BeEmpty())
	}
}

func TestNoLesserResultHidesAStall(t *testing.T) {
	for stalled := range requiredOf(&status.Results{}) {
		results := settled()
		for i, verdict := range requiredOf(&results) {
			*verdict = plane.Retry("Lesser", "")
			if i == stalled {
				*verdict = plane.Stall("TheStall", "Act.")
			}
		}
		got := condition(status.OfControlPlane(&v1alpha2.KamajiControlPlane{}, results), v1alpha2.StalledCondition)
		NewWithT(t).Expect([]string{string(got.Status), got.Reason}).To(Equal([]string{"True", "TheStall"}), "verdict %d", stalled)
	}
}

func TestOnlyPlainErrorsAreUnexpected(t *testing.T) {
	g, results := NewWithT(t), settled()
	results.Claim = plane.VerdictOf(plane.Retry(v1alpha2.ReasonTimedOut, "A store is silent."))
	g.Expect(results.Unexpected()).To(Succeed())
	results.Deploy.Verdict = plane.VerdictOf(errors.New("the cache has failed"))
	results.Prove.APIServer = results.Deploy.Verdict
	g.Expect(results.Unexpected()).To(MatchError("the cache has failed"))
}

func TestRestoredIsUnknownWhileTheStoreIsSilent(t *testing.T) {
	kcp, results := &v1alpha2.KamajiControlPlane{}, settled()
	kcp.Spec.Restore = &v1alpha2.Restore{BackupName: "first"}
	results.Storage.Restore = plane.Retry(v1alpha2.ReasonTimedOut, "A store is silent.")
	got := condition(status.OfControlPlane(kcp, results), v1alpha2.RestoredCondition)
	NewWithT(t).Expect([]string{string(got.Status), got.Message}).To(Equal([]string{"Unknown", "A store is silent."}))
}

func TestVersionIsTheOldestServing(t *testing.T) {
	g, results := NewWithT(t), settled()
	results.Deploy.Pods = &plane.Pods{Versions: map[string]int32{"v1.34.10": 2, "v1.34.9": 1}}
	g.Expect(status.OfControlPlane(&v1alpha2.KamajiControlPlane{}, results).Version).To(BeEmpty(), "none before workers could join")
	results.Record.Saved.Served = true
	got := status.OfControlPlane(&v1alpha2.KamajiControlPlane{}, results)
	g.Expect(got.Version).To(Equal("v1.34.9"))
	g.Expect(got.Versions).To(Equal([]v1alpha2.VersionCount{{Version: "v1.34.9", Replicas: 1}, {Version: "v1.34.10", Replicas: 2}}))
}
