package snapshot

import (
	"math"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestWhichSnapshotsGo(t *testing.T) {
	daysAgo := func(days int) time.Time { return time.Now().AddDate(0, 0, -days) }
	newest, raise, oldest := nameAt(daysAgo(1)), NameForRaise(daysAgo(2)), nameAt(daysAgo(5))
	undo, earlierUndo, expiredUndo := NameBeforeRebuild(daysAgo(3)), NameBeforeRebuild(daysAgo(4)), NameBeforeRebuild(daysAgo(9))
	all := []string{newest, raise, undo, earlierUndo, oldest, expiredUndo}
	for name, tt := range map[string]struct {
		keep   int
		room   int64
		needed string
		want   []string
	}{
		"all fit":                            {keep: 6, want: all},
		"each recent rebuild can be undone":  {keep: 2, want: []string{newest, undo, earlierUndo}},
		"the needed one stays besides":       {keep: 2, needed: oldest, want: []string{newest, undo, earlierUndo, oldest}},
		"without room, the last undo stays":  {keep: 5, room: math.MaxInt64, want: []string{undo}},
		"without room, the needed one stays": {keep: 5, room: math.MaxInt64, needed: oldest, want: []string{oldest}},
	} {
		g, s := NewWithT(t), shelf(t.TempDir())
		for _, snapshot := range all {
			g.Expect(s.add(snapshot, strings.NewReader("data"))).To(Succeed())
		}
		g.Expect(s.prune(tt.keep, tt.room, tt.needed)).To(Succeed())
		g.Expect(s.names()).To(Equal(tt.want), name)
	}
}
