package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestTransitions(t *testing.T) {
	onA := plane.Placement{Schema: "s", User: "u", Store: "a"}
	with := func(change func(*plane.Placement)) plane.Placement {
		changed := onA
		change(&changed)
		return changed
	}
	during := func(transfer plane.Transfer, isDamaged bool) plane.Placement {
		return with(func(p *plane.Placement) { p.Transfer, p.Damaged = transfer, isDamaged })
	}
	stay, migrate, restore := Request{Store: "a", HasServed: true}, Request{Store: "b", HasServed: true}, Request{Store: "a", Restore: "x", HasServed: true}
	typo := Request{Store: "a", Restore: "x", HasServed: true, IsRestoreWithdrawn: true}
	migration, restoration := plane.Transfer{ID: "1", To: "b"}, plane.Transfer{ID: "1", To: "a", Restore: "x"}
	away, saving := Request{Store: "b", Restore: "x", HasServed: true}, plane.Transfer{ID: "1", To: "b", Restore: "x", SaveAt: metav1.Unix(1, 0)}
	stopping := func(transfer plane.Transfer) plane.Transfer {
		transfer.Stopping = true
		return transfer
	}
	live, following := plane.Transfer{ID: "1", To: "b", IsLive: true}, plane.Transfer{ID: "1", To: "b", IsLive: true, IsPrepared: true}
	followed := plane.Transfer{ID: "1", To: "b", IsLive: true, IsPrepared: true, Followed: 7, Stopping: true}
	succeeded, failed := Facts{ArePodsGone: true, HasSucceeded: true}, Facts{ArePodsGone: true, HasFailed: true, Verdict: plane.Retry("Cause", "Why.")}
	halfFilled := []plane.Leftover{{Store: "b", Purpose: "1"}}
	givenUp := with(func(p *plane.Placement) {
		p.Leftovers, p.Failed = halfFilled, plane.Failure{Asked: migrate.attemptKey(onA), Message: "Why."}
	})

	for name, tt := range map[string]struct {
		from    plane.Placement
		request Request
		facts   Facts
		want    plane.Placement
		phase   v1alpha2.TransferPhase
	}{
		"a migration waits for its plan": {onA, migrate, Facts{}, onA, v1alpha2.TransferPending},
		"and begins with it":             {onA, migrate, Facts{Plan: migration}, during(migration, false), v1alpha2.TransferPreparing},
		"a prepared one stops the pods":  {during(migration, false), migrate, Facts{HasSucceeded: true}, during(stopping(migration), false), v1alpha2.TransferStopping},
		"and copies once they have gone": {during(stopping(migration), false), migrate, Facts{ArePodsGone: true}, during(stopping(migration), false), v1alpha2.TransferCopying},
		"a whole copy switches": {during(stopping(migration), false), migrate, succeeded,
			with(func(p *plane.Placement) { p.Store, p.Leftovers = "b", []plane.Leftover{{Store: "a"}} }), Settled},
		"a failed one is given up":    {during(stopping(migration), false), migrate, failed, givenUp, v1alpha2.TransferFailed},
		"until it is asked for again": {givenUp, Request{Store: "b", HasServed: true, Retry: "1"}, Facts{}, givenUp, v1alpha2.TransferPending},
		"or no longer":                {givenUp, stay, Facts{Erased: halfFilled}, onA, Settled},
		"a withdrawn one is too":      {during(stopping(migration), false), stay, succeeded, with(func(p *plane.Placement) { p.Leftovers = halfFilled }), Settled},

		"a live one copies while it serves": {during(live, false), migrate, Facts{HasSucceeded: true}, during(following, false), v1alpha2.TransferFollowing},
		"and only then stops the pods":      {during(following, false), migrate, Facts{HasSucceeded: true, Followed: 7}, during(followed, false), v1alpha2.TransferStopping},
		"an outdated copy is made again": {during(followed, false), migrate, Facts{ArePodsGone: true, HasSucceeded: true, IsCopyOutdated: true},
			during(plane.Transfer{ID: "1", To: "b", IsLive: true, IsPrepared: true, IsSecondCopy: true}, false), v1alpha2.TransferFollowing},
		"but only once": {during(plane.Transfer{ID: "1", To: "b", IsLive: true, IsSecondCopy: true, Stopping: true}, false), migrate,
			Facts{ArePodsGone: true, HasSucceeded: true, IsCopyOutdated: true},
			with(func(p *plane.Placement) {
				p.Leftovers, p.Failed = halfFilled, plane.Failure{Asked: migrate.attemptKey(onA), Message: outdatedTwice}
			}), v1alpha2.TransferFailed},

		"a restore is verified first":       {onA, restore, Facts{}, onA, v1alpha2.TransferVerifying},
		"stopped pods damage nothing":       {during(stopping(restoration), false), restore, Facts{ArePodsGone: true}, during(stopping(restoration), false), v1alpha2.TransferRechecking},
		"nor does a backup that has gone":   {during(stopping(restoration), false), restore, failed, onA, v1alpha2.TransferVerifying},
		"nor a withdrawal until then":       {during(stopping(restoration), false), stay, succeeded, onA, Settled},
		"not even beside a typo":            {during(stopping(restoration), false), typo, succeeded, onA, Settled},
		"a rechecked one may erase":         {during(stopping(restoration), false), restore, succeeded, during(stopping(restoration), true), v1alpha2.TransferCopying},
		"and is then not given up":          {during(stopping(restoration), true), restore, failed, during(stopping(restoration), true), v1alpha2.TransferCopying},
		"not for a typo either":             {during(stopping(restoration), true), typo, Facts{ArePodsGone: true}, during(stopping(restoration), true), v1alpha2.TransferCopying},
		"withdrawn, it keeps the pods down": {during(stopping(restoration), true), stay, Facts{}, during(plane.Transfer{}, true), v1alpha2.TransferInterrupted},
		"ended, it acts no more":            {during(stopping(restoration), true), restore, succeeded, with(func(p *plane.Placement) { p.Restored = []string{"x"} }), Settled},
		"the store may know that it has":    {onA, restore, Facts{WasRestored: true}, with(func(p *plane.Placement) { p.Restored = []string{"x"} }), Settled},

		"one into another store saves first": {during(stopping(saving), false), away, Facts{ArePodsGone: true}, during(stopping(saving), false), v1alpha2.TransferRechecking},
		"and damages nothing": {during(stopping(saving), false), away, Facts{ArePodsGone: true, HasSucceeded: true, SafetyBackup: "saved"},
			with(func(p *plane.Placement) {
				p.Transfer, p.SafetyBackup = stopping(plane.Transfer{ID: "1", To: "b", Restore: "x"}), "saved"
			}), v1alpha2.TransferCopying},
		"one that cannot save is given up": {during(stopping(saving), false), away, Facts{ArePodsGone: true, HasFailed: true, Verdict: cannotSave(errors.New("why"))},
			with(func(p *plane.Placement) {
				p.Leftovers, p.Failed = halfFilled, plane.Failure{Asked: away.attemptKey(onA), Message: cannotSave(errors.New("why")).Message}
			}), v1alpha2.TransferFailed},
		"a waiver plans it anew": {during(saving, false), Request{Store: "b", Restore: "x", HasServed: true, SkipsSafetyBackup: true}, Facts{},
			with(func(p *plane.Placement) { p.Leftovers = halfFilled }), v1alpha2.TransferVerifying},

		"an unused place follows the spec": {onA, Request{Store: "b", Schema: "t"}, Facts{IsUnused: true}, plane.Placement{Schema: "t", User: "u", Store: "b"}, Settled},
		"events may move": {with(func(p *plane.Placement) { p.Overrides = map[string]string{"/events": "c"} }), stay, Facts{},
			with(func(p *plane.Placement) { p.Leftovers = []plane.Leftover{{Store: "c", Purpose: datastore.ForOverride}} }), Settled},
		"other objects may not": {onA, Request{Store: "a", HasServed: true, Overrides: map[string]string{"/pods": "c"}}, Facts{}, onA, Settled},
	} {
		t.Run(name, func(t *testing.T) {
			g, next := NewWithT(t), Next(tt.from, tt.request, tt.facts)
			g.Expect(json.Marshal(next)).To(MatchJSON(encode(tt.want)))
			g.Expect(PhaseOf(next, tt.request, tt.facts.ArePodsGone)).To(Equal(tt.phase))
		})
	}
}

func encode(placement plane.Placement) []byte {
	text, _ := json.Marshal(placement) // it has nothing that could fail
	return text
}

func TestNoOrderOfEditsAndOutcomesLosesTrackOfData(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	seen := map[v1alpha2.TransferPhase]bool{}
	for range 300 {
		placement, request := plane.Placement{Store: "a"}, Request{Store: "a", HasServed: true}
		for i := range 60 {
			if random.IntN(8) == 0 {
				request.Store, request.Restore = planetest.Pick(random, "a", "a", "b", "c"), planetest.Pick(random, "", fmt.Sprint("backup-", i))
			}
			facts := Facts{ArePodsGone: request.needsPodsDown(placement) && random.IntN(4) > 0}
			phase := PhaseOf(placement, request, facts.ArePodsGone)
			seen[phase] = true
			switch phase {
			case v1alpha2.TransferPending, v1alpha2.TransferVerifying:
				facts.Plan = plane.Transfer{ID: fmt.Sprint(i), To: request.Store, Restore: request.pendingRestore(placement)}
				facts.Plan.IsLive = phase == v1alpha2.TransferPending && random.IntN(2) == 0
			case v1alpha2.TransferPreparing, v1alpha2.TransferFollowing, v1alpha2.TransferRechecking, v1alpha2.TransferCopying:
				facts.HasSucceeded = random.IntN(4) > 0
				facts.HasFailed = !facts.HasSucceeded
				facts.IsCopyOutdated = placement.Transfer.IsLive && random.IntN(4) == 0
			}
			before := encode(placement)
			next := Next(placement, request, facts)
			g.Expect(encode(placement)).To(Equal(before), "Next changes only its copy")

			hasCopied := phase == v1alpha2.TransferCopying && facts.HasSucceeded && !facts.IsCopyOutdated
			g.Expect(next.Store == placement.Store || hasCopied).To(BeTrue(), "the store changes only with a whole copy")
			g.Expect(next.Damaged || !placement.Damaged || hasCopied).To(BeTrue(), "and only that mends damaged data")
			g.Expect(!next.Damaged || placement.Damaged || (phase == v1alpha2.TransferRechecking && facts.HasSucceeded)).To(BeTrue(), "data is damaged only after a recheck")
			g.Expect(next.StoresWith(nil)).To(ContainElements(placement.StoresWith(nil)), "no store is forgotten before it is erased")
			placement = next
		}
	}
	g.Expect(seen).To(HaveLen(10), "every phase was reached")
}

func TestProgressSaysWhyNoKeyIsCopiedYet(t *testing.T) {
	g := NewWithT(t)
	g.Expect(copyProgress(2_000_000, 0)).To(ContainSubstring("revision is being raised to 2000000"))
	g.Expect(copyProgress(2_000_000, 7)).To(HaveSuffix("Keys copied: 7."))
}

func TestOnlyTheBackupsEndpointKeepsItsKeysUnasked(t *testing.T) {
	backup := VerifiedBackup{NodesHost: "192.0.2.9"}
	backup.Endpoint = plane.Endpoint{Host: "API.example", Port: 6443}
	released := VerifiedBackup{NodesHost: "2001:db8:0::1"}
	for name, tt := range map[string]struct {
		backup VerifiedBackup
		record plane.Record
		asked  v1alpha2.RestoreIdentity
		want   v1alpha2.RestoreIdentity
	}{
		"the same endpoint":           {backup: backup, record: plane.Record{Endpoint: plane.Endpoint{Host: "api.example", Port: 6443}}, want: v1alpha2.IdentityKeep},
		"another port":                {backup: backup, record: plane.Record{Endpoint: plane.Endpoint{Host: "api.example", Port: 443}}},
		"another host":                {backup: backup, record: plane.Record{Endpoint: plane.Endpoint{Host: "192.0.2.9", Port: 6443}}},
		"no endpoint yet":             {backup: backup},
		"as the user says":            {backup: backup, asked: v1alpha2.IdentityNew, want: v1alpha2.IdentityNew},
		"lost keys":                   {backup: backup, record: plane.Record{Served: true}, asked: v1alpha2.IdentityNew, want: v1alpha2.IdentityKeep},
		"format 1, where nodes dial":  {backup: released, record: plane.Record{Endpoint: plane.Endpoint{Host: "2001:db8::1", Port: 6443}}, want: v1alpha2.IdentityKeep},
		"format 1, which cannot tell": {record: plane.Record{Endpoint: plane.Endpoint{Host: "api.example", Port: 6443}}},
	} {
		identity, err := identityFor(&plane.Plane{Restore: &v1alpha2.Restore{Identity: tt.asked}}, tt.record, tt.backup)
		g := NewWithT(t)
		g.Expect(identity).To(Equal(tt.want), name)
		g.Expect(err != nil).To(Equal(tt.want == ""), name)
	}
}

func TestABackupThatTheFirstReleaseRestoredIsNotRestoredAgain(t *testing.T) {
	g := NewWithT(t)
	at := func(url string) *v1alpha2.Restore { return &v1alpha2.Restore{Source: hangarv1.Location{URL: url}} }
	restore := at("s3://bucket/file?endpoint=https://one.example#2")
	released := plane.Placement{Restored: []string{kube.Digest([]byte("s3://bucket/file"), []byte("2"))}}
	g.Expect(Request{Restore: digestIn(released, restore)}.pendingRestore(released)).To(BeEmpty())

	restored := plane.Placement{Restored: []string{RestoreDigest(restore)}}
	g.Expect(digestIn(restored, at("s3://bucket/file?region=other&endpoint=https://one.example/#2"))).To(Equal(restored.Restored[0]))
	g.Expect(digestIn(restored, at("s3://bucket/file?endpoint=https://two.example#2"))).NotTo(Equal(restored.Restored[0]), "that server may have another file at that path")
}

func TestAWithdrawnRestoreTakesItsChangeOfStoreAlong(t *testing.T) {
	g, onA := NewWithT(t), plane.Placement{Store: "a"}
	withdrawn := Request{Store: "b", Restore: "x", IsRestoreWithdrawn: true, HasServed: true}
	g.Expect(PhaseOf(onA, withdrawn.withoutWithdrawn(onA), false)).To(Equal(Settled))
	onA.Restored = []string{"x"}
	g.Expect(PhaseOf(onA, withdrawn.withoutWithdrawn(onA), false)).To(Equal(v1alpha2.TransferPending), "one that is long over takes nothing along")
}

func TestAMigrationGivesUpOnPodsThatDoNotStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		defer queue.ShutDown()
		g, spec := NewWithT(t), &plane.Plane{Identity: plane.Identity{DataStore: "b"}}
		stopping := step{Reconciler: &Reconciler{Tasks: task.NewRunner[Outcome]()}, Inputs: Inputs{Spec: spec, Pods: &plane.Pods{Wanted: 1, Total: 1}}}
		stopping.keys.Placement = plane.Placement{Store: "a", Transfer: plane.Transfer{ID: "1", To: "b", Stopping: true}}
		g.Expect(stopping.Tasks.Start(t.Context(), queue)).To(Succeed())
		next := func() plane.Placement {
			return Next(stopping.placement(), stopping.request(), stopping.work(t.Context()))
		}

		g.Expect(next().IsTransferring()).To(BeTrue())
		time.Sleep(stopTimeout + time.Second)
		g.Expect(next().Failed.Message).To(ContainSubstring("do not stop"))
	})
}
