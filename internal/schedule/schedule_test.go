package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/schedule"
)

func TestNothingIsDueBetweenTheLastAndTheNext(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(3, 3))
	pick := func(low, high int) string {
		return []string{"*", fmt.Sprint(low + random.IntN(high-low+1)), fmt.Sprint("*/", 1+random.IntN(high))}[random.IntN(3)]
	}
	for range 300 {
		text := fmt.Sprint(pick(0, 59), " ", pick(0, 23), " ", pick(1, 28), " ", pick(1, 12), " ", pick(0, 6))
		times, err := schedule.Parse(text)
		g.Expect(err).NotTo(HaveOccurred(), text)
		now := time.Unix(1_800_000_000+random.Int64N(1e8), 0).In(time.FixedZone("elsewhere", 5400))
		last, next := times.Around(now)
		g.Expect(!last.After(now) && next.After(now)).To(BeTrue(), text)
		same, following := times.Around(last)
		g.Expect([]time.Time{same, following}).To(Equal([]time.Time{last, next}), text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"0 * * * *", "@daily", "TZ=", "0 0 30 2 *", "@every 1s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if times, err := schedule.Parse(text); err == nil {
			if last, next := times.Around(time.Unix(1_800_000_000, 0)); last.IsZero() || next.Sub(last) < time.Minute {
				t.Fatalf("%q is due at %s, and then at %s", text, last, next)
			}
		}
	})
}
