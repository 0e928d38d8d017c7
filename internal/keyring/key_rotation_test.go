package keyring

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// getsAlong says whether a pod with the first keys takes what one with the second signs and writes.
func getsAlong(reader, writer Keys, checksTokens bool) bool {
	takesTokens := slices.Contains(pki.TokenKeyIDs(reader.TokenKey.Cert), writer.TokenKeyID())
	reads := slices.ContainsFunc(reader.Encryption, func(key []byte) bool { return bytes.Equal(key, writer.Encryption[0]) })
	return (takesTokens || !checksTokens) && reads && slices.ContainsFunc(reader.FrontProxy.Trusted, writer.FrontProxy.Trusted[0].Equal)
}

// However often a pass is repeated, and whenever the grace is taken away, the pods of two stages that follow each other get along.
// No old key comes back, and none that a stored value may be under is lost.
func TestKeyRotationKeepsItsOrder(t *testing.T) {
	now := time.Now()
	sets := []pki.Files{must(newKeyFiles(now)), must(newKeyFiles(now)), must(newKeyFiles(now))}
	for seed := range uint64(40) {
		g, random := NewWithT(t), rand.New(rand.NewPCG(seed, 0))
		files := must(withIdentity(sets[0], unusedPlacement, plane.Record{}))
		first, ownsEncryption := must(parseKeyFiles(files)), seed%5 == 0
		var rotation plane.Rotation
		for round, next := range sets[1:] {
			before := must(parseKeyFiles(files))
			former, hadGrace := before, true
			var signedLast time.Time
			for rotation = rotation.Asked(string(rune('a'+round)), true); rotation.Stage != ""; now = now.Add(time.Minute) {
				grace := time.Duration(random.IntN(30)) * 10 * time.Minute
				hadGrace = hadGrace && grace > 0
				step := keyStep{wanted: rotation.Stage, hasNoGrace: grace == 0, keepsEncryption: ownsEncryption, generate: func() (pki.Files, error) { return next, nil }}
				files = must(step.applyTo(files))
				g.Expect(step.applyTo(files)).To(Equal(files), "seed %d: the pass after a crash changes nothing", seed)

				keys := must(parseKeyFiles(files))
				g.Expect(getsAlong(keys, former, hadGrace) && getsAlong(former, keys, hadGrace)).To(BeTrue(), "seed %d, %s", seed, rotation.Stage)
				acceptsOld := slices.Contains(pki.TokenKeyIDs(keys.TokenKey.Cert), before.TokenKeyID())
				g.Expect(acceptsOld).To(Equal(hadGrace && rotation.Stage != plane.DroppingOld), "seed %d, %s", seed, rotation.Stage)
				g.Expect(keys.AllEncryption()).To(ContainElements(before.AllEncryption()))
				g.Expect(keys.knowsAll(rotatedTokenKeys(plane.Record{KeyRotation: rotation}))).To(BeTrue())
				former = keys

				stage := rotation.Stage
				if stage == plane.Reissuing {
					signedLast = now
				}
				rotation, _ = rotation.Advance(plane.KeyStages, plane.RotationFacts{IsRolledOut: random.IntN(2) == 0, Next: keys.Unfinished.Next, Grace: grace}, now)
				if stage != rotation.Stage && rotation.Stage == plane.DroppingOld {
					g.Expect(now.Sub(signedLast)).To(BeNumerically(">=", grace))
				}
			}
			after := must(parseKeyFiles(files))
			g.Expect(after.Unfinished).To(BeZero())
			g.Expect(after.TokenKey).To(Equal(next.Pair(tokenKeyEntry)))
			g.Expect(after.FrontProxy.Pair()).To(Equal(next.Pair(frontProxyEntry)))
			g.Expect(after.LoginKey).To(And(HaveLen(secretKeySize), Not(Equal(before.LoginKey))))
			g.Expect(after.Encryption).To(HaveLen(1))
			g.Expect(bytes.Equal(after.Encryption[0], before.Encryption[0])).To(Equal(ownsEncryption))
		}
		last := must(parseKeyFiles(files))
		g.Expect(last.Opens(map[string]pki.Files{keysPart: sets[0]})).To(BeTrue(), "the first backup is still this cluster's")
		g.Expect(first.Opens(map[string]pki.Files{keysPart: files})).To(BeTrue(), "and the last is that of a cluster which was restored from the first")
		g.Expect(first.Opens(map[string]pki.Files{keysPart: sets[1]})).To(BeFalse())
	}
}
