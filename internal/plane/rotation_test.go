package plane_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/plane"
)

func TestNoWorkerIsAskedForWhileANewOneWouldCountAsOld(t *testing.T) {
	g := NewWithT(t)
	second := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	facts := plane.RotationFacts{IsRolledOut: true, OldWorkers: []string{"worker-1"}}
	for _, stage := range []plane.RotationStage{plane.ReplacingWorkers, plane.ReplacingWorkersAgain} {
		for _, since := range []time.Time{second, second.Add(400 * time.Millisecond)} {
			rotation := plane.Rotation{Value: "1", Stage: stage, Next: "pin", Since: since}

			next, early := rotation.Advance(plane.CAStages, facts, second.Add(999*time.Millisecond))
			g.Expect(next).To(Equal(rotation))
			g.Expect(early.Message).NotTo(ContainSubstring("worker-1"))
			g.Expect(early.State).To(Equal(plane.Retrying), "no event tells of the next second")

			_, late := rotation.Advance(plane.CAStages, facts, second.Add(time.Second))
			g.Expect(late.Message).To(ContainSubstring("worker-1"))
		}
	}
}
