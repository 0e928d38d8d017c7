package pacing_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/pacing"
)

// The clock in this test is simulated.
func TestSlowObjectsTakeNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, lanes := NewWithT(t), pacing.NewLanes(1)
		enter := func(name string) (pacing.Turn, bool) {
			return lanes.Enter(t.Context(), types.NamespacedName{Name: name})
		}
		for i := range pacing.WorkersPerTurn {
			turn, _ := enter(fmt.Sprint(i))
			time.Sleep(5 * time.Second)
			turn.End(true)
		}
		start, admitted := time.Now(), 0
		for i := range pacing.WorkersPerTurn {
			if turn, ok := enter(fmt.Sprint(i)); ok {
				admitted++
				defer turn.End(true)
			}
		}
		g.Expect(admitted).To(Equal(pacing.WorkersPerTurn / 2))
		healthy, _ := enter("healthy")
		g.Expect(time.Since(start)).To(BeZero())

		defer healthy.End(true)
		next, _ := enter("next")
		defer next.End(true)
		g.Expect(time.Since(start)).To(Equal(time.Second), "a pass that hangs loses its turn")
	})
}
