package trimmer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

func TestOnlyLogsBeforeTheNewestSnapshotAreSpent(t *testing.T) {
	g := NewWithT(t)
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		logs := []file{{}}
		for range random.IntN(8) {
			logs = append(logs, file{index: logs[len(logs)-1].index + random.Uint64N(4)})
		}
		start := 1 + random.Uint64N(20)
		kept := logs[len(spent(logs, []file{{index: 1}, {index: start}})):]

		g.Expect(len(kept)).To(BeNumerically(">=", min(KeptFiles, len(logs))))
		g.Expect(kept[0].index).To(BeNumerically("<", start), "the snapshot's own entry stays")
		if len(kept) > KeptFiles {
			g.Expect(kept[1].index).To(BeNumerically(">=", start), "no more stays than is needed")
		}
		g.Expect(spent(logs, nil)).To(BeEmpty())
	}
}

func TestALogGoesOnlyIfItsNameAndTheLocksAgree(t *testing.T) {
	for about, tt := range map[string]struct {
		// The logs begin at 0, 100, 200, 300 and 400. etcd has those from firstLocked on.
		snapshot, firstLocked, wantLeft int
	}{
		"they agree":                             {snapshot: 250, firstLocked: 2, wantLeft: 3},
		"etcd has started from an older one":     {snapshot: 250, firstLocked: 1, wantLeft: 4},
		"etcd is stopping":                       {snapshot: 50, firstLocked: 4, wantLeft: 5},
		"etcd does not run":                      {snapshot: 250, firstLocked: 5, wantLeft: 5},
		"all are spent but the one that is open": {snapshot: 450, firstLocked: 4, wantLeft: KeptFiles},
	} {
		t.Run(about, func(t *testing.T) {
			g, dir := NewWithT(t), t.TempDir()
			g.Expect(Trim(dir)).To(Succeed(), "a member that has yet to start")
			create := func(folder, name string) string {
				path := filepath.Join(dir, "member", folder, name)
				g.Expect(os.MkdirAll(filepath.Dir(path), 0o700)).To(Succeed())
				g.Expect(os.WriteFile(path, nil, 0o600)).To(Succeed())
				return path
			}
			create("snap", fmt.Sprintf("%016x-%016x.snap", 2, tt.snapshot))
			create("snap", fmt.Sprintf("%016x-%016x.snap.broken", 2, 1000))
			create("wal", "0.tmp")
			var logs []string
			for i := range 5 {
				logs = append(logs, create("wal", fmt.Sprintf("%016x-%016x.wal", i, i*100)))
			}
			for _, path := range logs[tt.firstLocked:] {
				lock, err := fileutil.TryLockFile(path, os.O_WRONLY, 0)
				g.Expect(err).NotTo(HaveOccurred())
				t.Cleanup(func() { g.Expect(lock.Close()).To(Succeed()) })
			}
			g.Expect(Trim(dir)).To(Succeed())
			g.Expect(filepath.Glob(filepath.Join(dir, "member", "wal", "*.wal"))).To(Equal(logs[5-tt.wantLeft:]))
		})
	}
}
