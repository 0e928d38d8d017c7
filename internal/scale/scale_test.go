package scale_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scale"
)

func TestDecide(t *testing.T) {
	g, copying := NewWithT(t), plane.Retry(v1alpha2.ReasonMigrating, "Copying.")
	const awake, asleep = false, true
	g.Expect(scale.Decide(&plane.Plane{Replicas: 3}, awake, plane.Verdict{})).To(Equal(scale.Replicas{Count: 3}))
	for _, replicas := range []int32{0, 3} {
		g.Expect(scale.Decide(&plane.Plane{Replicas: replicas}, asleep, copying)).To(Equal(scale.Replicas{Why: copying, IsForcedDown: true}))
	}
	sleeps := And(HaveField("Count", BeZero()), HaveField("IsAsleep", true), HaveField("IsForcedDown", false), HaveField("Why.Reason", v1alpha2.ReasonSleeping))
	g.Expect(scale.Decide(&plane.Plane{}, awake, plane.Verdict{})).To(sleeps)
	g.Expect(scale.Decide(&plane.Plane{Replicas: 3}, asleep, plane.Verdict{})).To(sleeps)
}
