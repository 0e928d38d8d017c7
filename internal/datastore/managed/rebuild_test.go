package managed

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestWhichRebuildBegins(t *testing.T) {
	const old, saved, own = "20260101T000000Z", "20270101T000000Z-before-rebuild", "20270101T000000Z-for-raise"
	met := func(values ...string) Rebuilds { return Rebuilds{}.begun(Rebuild{}, values...) }
	serving := RebuildFacts{IsSpecUsable: true, Answers: true, KeeperAnswers: true, Snapshots: []string{old}, Now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	with := func(change func(*RebuildFacts)) RebuildFacts {
		facts := serving
		change(&facts)
		return facts
	}
	asking := func(restore, raise string) RebuildFacts {
		return with(func(f *RebuildFacts) { f.Asked = Requests{Restore: restore, Raise: raise} })
	}
	for name, tt := range map[string]struct {
		from  Rebuilds
		facts RebuildFacts
		want  Rebuild
		state plane.State
	}{
		"nothing is asked":                 {facts: serving},
		"a request was met":                {from: met(old, "1"), facts: asking(old, "1")},
		"an earlier request comes back":    {from: met(old, saved), facts: asking(old, "")},
		"and is not said to be met":        {from: met(old, saved), facts: with(func(f *RebuildFacts) { f.Asked = Requests{Restore: old, Restored: saved} }), state: plane.Stalled},
		"older keys come back":             {facts: with(func(f *RebuildFacts) { f.Asked = Requests{Restore: old, Restored: old} })},
		"the spec cannot be applied":       {facts: with(func(f *RebuildFacts) { f.IsSpecUsable, f.Asked = false, Requests{Restore: old, Raise: "1"} })},
		"a request is taken away":          {from: met(old, "1"), facts: serving},
		"a store that answers saves first": {facts: asking(old, ""), want: Rebuild{Phase: Saving, From: old, Saved: saved}},
		"the same snapshot again":          {from: met(old), facts: asking(old+"#2", ""), want: Rebuild{Phase: Saving, From: old, Saved: saved}},
		"one that is down cannot":          {facts: with(func(f *RebuildFacts) { f.Answers, f.Asked.Restore = false, old }), want: Rebuild{Phase: Stopping, From: old}},
		"a wrong name touches nothing":     {facts: asking("latest", ""), state: plane.Stalled},
		"a raise":                          {facts: asking("", "1"), want: Rebuild{Phase: Saving, From: own, Saved: own}},
		"it waits for the keeper":          {facts: with(func(f *RebuildFacts) { f.KeeperAnswers, f.Asked.Raise = false, "1" }), state: plane.Retrying},
		"going back waits for nothing": {facts: with(func(f *RebuildFacts) { f.KeeperAnswers, f.HasGoneBack, f.Asked.Restore = false, true, "latest" }),
			want: Rebuild{Phase: Saving, From: own, Saved: own}},
		"a raise waits for one under way": {from: Rebuilds{Current: Rebuild{Phase: Starting}}, facts: asking("", "1"), want: Rebuild{Phase: Starting}},
	} {
		g := NewWithT(t)
		next, verdict := tt.from.Begin(tt.facts)
		g.Expect(Rebuild{Phase: next.Current.Phase, From: next.Current.From, Saved: next.Current.Saved}).To(Equal(tt.want), name)
		g.Expect(verdict.State).To(Equal(tt.state), name)
		again, _ := next.Begin(tt.facts)
		g.Expect(again).To(Equal(next), "%s: it acts once", name)
	}
}

func TestAFullDatabaseItsCopyAndTheLogFitEveryVolume(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for i := range 1000 {
		l := layout{capacity: *resource.NewQuantity(1<<30+random.Int64N(1<<(i%38)), resource.BinarySI)}
		g.Expect(logEntries(l)).To(BeNumerically(">=", leastLogEntries), l.capacity.String())
		g.Expect(2*backendQuota(l.spec, l.capacity)+fixedLog+logEntries(l)*largestEntry).To(BeNumerically("<=", l.capacity.Value()), l.capacity.String())
	}
}

func TestAnUndoTheNewestSnapshotAndTheNextFitTheirVolume(t *testing.T) {
	g, random, store := NewWithT(t), planetest.Random(), Etcd{}
	for i := range 1000 {
		size := *resource.NewQuantity(1<<30+random.Int64N(1<<(i%38)), resource.BinarySI)
		volume := store.claimSize(store.snapshotVolume(), size)
		usable := volume.Value() / 10 * 9 // the file system takes some
		full := backendQuota(hangarv1.ManagedEtcd{}, size)
		g.Expect(3*full+full/10).To(BeNumerically("<=", usable), size.String())
	}
}
