package kube

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

func TestContains(t *testing.T) {
	for name, tt := range map[string]struct {
		have, want string
		satisfied  bool
	}{
		"a default was added":           {`{a: 1, b: 2}`, `{a: 1}`, true},
		"a value was changed":           {`{a: 2}`, `{a: 1}`, false},
		"a value became a map":          {`{a: {b: 1}}`, `{a: 1}`, false},
		"a sidecar was injected":        {`containers: [{name: x}, {name: a}]`, `containers: [{name: a}]`, true},
		"a container was removed":       {`containers: [{name: x}]`, `containers: [{name: a}]`, false},
		"an argument was added":         {`args: [a, b]`, `args: [a]`, false},
		"arguments were reordered":      {`args: [b, a]`, `args: [a, b]`, false},
		"a key was added to a selector": {`selector: {a: b, c: d}`, `selector: {a: b}`, false},
	} {
		g := NewWithT(t)
		var have, want any
		g.Expect(yaml.Unmarshal([]byte(tt.have), &have)).To(Succeed())
		g.Expect(yaml.Unmarshal([]byte(tt.want), &want)).To(Succeed())
		g.Expect(contains("", have, want)).To(Equal(tt.satisfied), name)
	}
}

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
