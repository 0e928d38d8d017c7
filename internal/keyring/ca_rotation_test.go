package keyring

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Whatever a rotation waits for and however often a pass is repeated, a CA signs only after it has been trusted
// for a whole stage, and the old one is dropped only after every Machine has been replaced. It ends after they have been once more.
func TestRotationKeepsItsOrder(t *testing.T) {
	for seed := range uint64(30) {
		g, random, now := NewWithT(t), rand.New(rand.NewPCG(seed, 0)), time.Now()
		old, err := pki.NewAuthority(caName, now)
		g.Expect(err).NotTo(HaveOccurred())
		secret := &corev1.Secret{Data: caFiles(old.Pair())}
		record := plane.Record{CA: old.Pin(), Rotation: plane.Rotation{}.Asked("1", true)}
		var stages []plane.RotationStage
		replacements, workersMade := 0, now.Add(-time.Hour)

		for record.Rotation.Stage != "" {
			stage := record.Rotation.Stage
			stages = append(stages, stage)
			for range 2 { // the second time stands for the pass after a crash
				secret.Data, err = atStage(secret, record, now)
				g.Expect(err).NotTo(HaveOccurred())
			}
			ca, err := parseCA(secret)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(ca.Pin() == old.Pin()).To(Equal(stage == plane.TrustingBoth || stage == plane.ReplacingWorkers), "seed %d, %s", seed, stage)
			g.Expect(ca.Pin() == old.Pin() || replacements > 0).To(BeTrue())
			g.Expect(len(ca.Trusted) == 1).To(Equal(stage == plane.DroppingOld || stage == plane.ReplacingWorkersAgain))

			facts := plane.RotationFacts{IsRolledOut: random.IntN(2) == 0}
			if next, err := pki.ParseAuthority(pki.Files(secret.Data).Pair(nextPair)); err == nil {
				facts.Next = next.Pin()
			}
			if since := record.Rotation.Since; !since.IsZero() && !workersMade.After(since) && random.IntN(3) == 0 {
				workersMade = now
				replacements++
			}
			if !workersMade.After(record.Rotation.Since) {
				facts.OldWorkers = []string{"old"}
			}
			if random.IntN(3) == 0 {
				facts.Obstacle = plane.Retry("TunnelDown", "down")
			}
			record.Rotation, _ = record.Rotation.Asked("1", true).Advance(plane.CAStages, facts, now)
			g.Expect(record.Rotation.Stage != "" || facts.IsRolledOut && !facts.Obstacle.IsUnmet()).To(BeTrue(), "it does not end while the tunnel is down")
			now = now.Add(time.Second)
		}
		g.Expect(slices.Compact(stages)).To(HaveExactElements(plane.TrustingBoth, plane.ReplacingWorkers, plane.Reissuing, plane.DroppingOld, plane.ReplacingWorkersAgain))
		g.Expect(replacements).To(Equal(2))
		g.Expect(secret.Data).To(HaveLen(2))
		g.Expect(record.Rotation.Asked("1", true).Stage).To(BeEmpty(), "the same value acts once")
	}
}
