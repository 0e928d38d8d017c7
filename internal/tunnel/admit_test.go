package tunnel_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

func TestAdmit(t *testing.T) {
	const unknown = tunnel.Uncounted
	for name, tt := range map[string]struct {
		facts tunnel.Facts
		want  v1alpha2.Reason
	}{
		"the only pod goes in at once":     {tunnel.Facts{}, v1alpha2.ReasonNoAgentsToAwait},
		"so does one without workers":      {tunnel.Facts{Serving: []int{0, 0}}, v1alpha2.ReasonNoAgentsToAwait},
		"one agent of many is too few":     {tunnel.Facts{Serving: []int{1, 3}, Own: 1, Waited: 4 * time.Minute}, v1alpha2.ReasonWaitingForAgents},
		"all of them are enough":           {tunnel.Facts{Serving: []int{1, 3}, Own: 3}, v1alpha2.ReasonAgentsConnected},
		"one count among others serves":    {tunnel.Facts{Serving: []int{unknown, 3}, Own: 2, Waited: 2 * time.Minute}, v1alpha2.ReasonWaitingForAgents},
		"the wait has an end":              {tunnel.Facts{Serving: []int{3}, Waited: 5 * time.Minute}, v1alpha2.ReasonAgentsLate},
		"some agents are better than none": {tunnel.Facts{Serving: []int{3}, Own: 1, Waited: 5 * time.Minute}, v1alpha2.ReasonAgentsConnected},
		"no count is not no agent":         {tunnel.Facts{Serving: []int{unknown, 0}, Own: 1}, v1alpha2.ReasonWaitingForAgents},
		"without counts, a minute passes":  {tunnel.Facts{Serving: []int{unknown}, Own: unknown, Waited: time.Minute}, v1alpha2.ReasonAgentsUncounted},
	} {
		verdict := tunnel.Admit(tt.facts)
		NewWithT(t).Expect(verdict.Reason).To(Equal(tt.want), name)
		NewWithT(t).Expect(verdict.IsDone()).To(Equal(tt.want != v1alpha2.ReasonWaitingForAgents), name)
	}
}

func TestAcceptsTokensOf(t *testing.T) {
	podWith := func(keys string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{plane.TokenKeysAnnotation: keys}}}
	}
	for name, tt := range map[string]struct {
		own, others string
		want        bool
	}{
		"never rotated":                   {"", "", true},
		"the first rotation starts":       {"old new", "", true},
		"it starts with no grace":         {"new", "", false},
		"a later one starts with none":    {"new", "old", false},
		"the new key starts to sign":      {"new old", "old new", true},
		"the grace is ended at that time": {"new", "old new", false},
		"the old key is dropped":          {"new", "new old", true},
	} {
		NewWithT(t).Expect(tunnel.AcceptsTokensOf(podWith(tt.own), podWith(tt.others))).To(Equal(tt.want), name)
	}
}
