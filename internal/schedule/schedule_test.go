package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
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

func TestATimeThatTheClocksSkipOrRepeatIsDueOnce(t *testing.T) {
	g := NewWithT(t)
	berlin, err := schedule.ParseZone(" Europe/Berlin\n")
	g.Expect(err).NotTo(HaveOccurred())
	nightly, err := schedule.Parse("30 2 * * *")
	g.Expect(err).NotTo(HaveOccurred())
	for _, changeOfClocks := range []time.Time{time.Date(2027, 3, 28, 1, 0, 0, 0, time.UTC), time.Date(2027, 10, 31, 1, 0, 0, 0, time.UTC)} {
		var due []time.Time
		for now := changeOfClocks.Add(-12 * time.Hour); now.Before(changeOfClocks.Add(12 * time.Hour)); now = now.Add(5 * time.Minute) {
			last, next := nightly.In(berlin).Around(now)
			g.Expect(!last.After(now) && next.After(now)).To(BeTrue(), "at %s", now)
			due = append(due, last.UTC())
		}
		g.Expect(slices.Compact(due)).To(HaveExactElements(BeTemporally("<", changeOfClocks.Add(-20*time.Hour)), BeTemporally("~", changeOfClocks, time.Hour)))
	}
}

func TestOnlyANamedZoneIsTaken(t *testing.T) {
	for _, name := range []string{"Local", "CEST", "Europe/Nowhere", "../etc/passwd"} {
		NewWithT(t).Expect(schedule.ParseZone(name)).Error().To(MatchError(ContainSubstring("Europe/Berlin")), name)
	}
}
