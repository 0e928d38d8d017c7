package keyring

import (
	"maps"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/plane"
)

func TestEveryEntryIsNeededAndNamedWhenDamaged(t *testing.T) {
	g := NewWithT(t)
	files, err := newKeyFiles(time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	files, err = withIdentity(files, unusedPlacement, plane.Record{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(parseKeyFiles(files)).To(HaveField("Encryption", ConsistOf(HaveLen(32))))
	for name := range files {
		for _, content := range [][]byte{nil, []byte("hunter2")} {
			damaged := maps.Clone(files)
			damaged[name] = content
			entry, _, _ := strings.Cut(name, ".")
			g.Expect(parseKeyFiles(damaged)).Error().To(MatchError(And(ContainSubstring(entry), Not(ContainSubstring("hunter2")))))
		}
	}
}
