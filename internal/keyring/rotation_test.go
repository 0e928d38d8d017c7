package keyring

import (
	"errors"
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
// for a whole stage, and the old one is dropped only after every Machine has been replaced.
func TestRotationKeepsItsOrder(t *testing.T) {
	for seed := range uint64(30) {
		g, random, now := NewWithT(t), rand.New(rand.NewPCG(seed, 0)), time.Now()
		old, err := pki.NewAuthority(caName, now)
		g.Expect(err).NotTo(HaveOccurred())
		secret := &corev1.Secret{Data: caFiles(old.Pair())}
		record := plane.Record{CA: old.Pin(), Rotation: plane.Rotation{}.Asked("1", true)}
		var stages []plane.RotationStage
		var replaced bool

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
			g.Expect(ca.Pin() == old.Pin() || replaced).To(BeTrue())
			g.Expect(len(ca.Trusted) == 1).To(Equal(stage == plane.DroppingOld))

			facts := plane.RotationFacts{IsRolledOut: random.IntN(2) == 0}
			if next, err := pki.ParseAuthority(pki.Files(secret.Data).Pair(nextPair)); err == nil {
				facts.Next = next.Pin()
			}
			if replaced = replaced || !record.Rotation.Signing.IsZero() && random.IntN(3) == 0; !replaced {
				facts.OldMachines = []string{"old"}
			}
			if random.IntN(3) == 0 {
				facts.Tunnel = errors.New("down")
			}
			record.Rotation, _ = record.Rotation.Asked("1", true).Advance(facts, now)
			g.Expect(record.Rotation.Stage != "" || facts.IsRolledOut && facts.Tunnel == nil).To(BeTrue(), "it does not end while the tunnel is down")
		}
		g.Expect(slices.Compact(stages)).To(HaveExactElements(plane.TrustingBoth, plane.ReplacingWorkers, plane.Reissuing, plane.DroppingOld))
		g.Expect(secret.Data).To(HaveLen(2))
		g.Expect(record.Rotation.Asked("1", true).Stage).To(BeEmpty(), "the same value acts once")
	}
}
