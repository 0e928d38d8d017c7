package kube

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestPodTrouble(t *testing.T) {
	for status, want := range map[string]plane.Verdict{
		`conditions: [{type: PodScheduled, reason: Unschedulable, message: no nodes}]`:                           plane.Wait(v1alpha2.ReasonPodUnschedulable, "no nodes"),
		`initContainerStatuses: [{image: "a:1", state: {waiting: {reason: ImagePullBackOff}}}]`:                  plane.Wait(v1alpha2.ReasonImageUnavailable, "a:1"),
		`containerStatuses: [{lastState: {terminated: {exitCode: 1, message: "usage\nError: unknown flag\n"}}}]`: plane.Wait(v1alpha2.ReasonContainerFailing, "code 1: Error: unknown flag"),
		`containerStatuses: [{ready: true, lastState: {terminated: {exitCode: 1}}}]`:                             {},
	} {
		g := NewWithT(t)
		var pod corev1.Pod
		g.Expect(yaml.UnmarshalStrict([]byte(status), &pod.Status)).To(Succeed())
		got, _ := PodTrouble([]corev1.Pod{pod})
		g.Expect(got.Reason).To(Equal(want.Reason))
		g.Expect(got.Message).To(ContainSubstring(want.Message))
	}
}
