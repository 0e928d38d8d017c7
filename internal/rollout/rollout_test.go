package rollout_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestDecide(t *testing.T) {
	now, crashing := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), plane.Wait(v1alpha2.ReasonContainerFailing, "It exits.")
	for name, tt := range map[string]struct {
		change func(*rollout.Facts)
		want   rollout.Action
	}{
		"a new default waits for a turn":     {func(*rollout.Facts) {}, rollout.NeedsTurn},
		"so does a renewal":                  {func(f *rollout.Facts) { f.Wanted.Inputs = "renewed" }, rollout.NeedsTurn},
		"the same template needs none":       {func(f *rollout.Facts) { f.Wanted.Template = "old" }, rollout.UpToDate},
		"the user's edit goes at once":       {func(f *rollout.Facts) { f.Wanted.Asked = "edited" }, rollout.Asked},
		"a sleeping cluster is left":         {func(f *rollout.Facts) { f.SpecReplicas, f.Pods = 0, plane.Pods{} }, rollout.Asleep},
		"a waking one replaces no pod":       {func(f *rollout.Facts) { f.Pods = plane.Pods{} }, rollout.Waking},
		"a crashing pod would halt everyone": {func(f *rollout.Facts) { f.Pods.Trouble = crashing }, rollout.Unhealthy},
		"an outage starts no rollouts":       {func(f *rollout.Facts) { f.Pods.Ready = 0 }, rollout.Unhealthy},
		"nor if its pods crash":              {func(f *rollout.Facts) { f.Pods.Ready, f.Pods.Trouble = 0, crashing }, rollout.Unhealthy},
		"an image that has gone is replaced": {func(f *rollout.Facts) {
			f.Pods.Ready, f.Pods.Trouble = 0, plane.Wait(v1alpha2.ReasonImageUnavailable, "")
		}, rollout.Urgent},
		"a broken tunnel would halt everyone": {func(f *rollout.Facts) { f.Pods.WithoutAgents = "pod" }, rollout.Unhealthy},
		"the user's rollout ends first":       {func(f *rollout.Facts) { f.Progress = rollout.Progress{} }, rollout.Unhealthy},
		"a failed rollout is corrected":       {func(f *rollout.Facts) { f.Progress = rollout.Progress{Failure: crashing} }, rollout.Urgent},
		"a first start is corrected":          {func(f *rollout.Facts) { f.Progress, f.Pods.Ready = rollout.Progress{}, 0 }, rollout.Urgent},
		"pods that are down get new logins":   {func(f *rollout.Facts) { f.Wanted.Inputs, f.Pods.Ready = "renewed", 0 }, rollout.Urgent},
		"certificates do not run out":         {func(f *rollout.Facts) { f.Wanted.Inputs, f.Running.Expiry = "renewed", now.AddDate(0, 0, 29) }, rollout.Urgent},
	} {
		facts := rollout.Facts{
			Running: rollout.Note{Template: "old", Expiry: now.AddDate(0, 4, 0)}, Wanted: rollout.Note{Template: "new"},
			Pods: plane.Pods{Wanted: 2, Total: 2, Ready: 2, UpToDate: 2}, Progress: rollout.Progress{IsComplete: true}, SpecReplicas: 2, Now: now,
		}
		tt.change(&facts)
		NewWithT(t).Expect(rollout.Decide(facts)).To(Equal(tt.want), name)
	}
}

func TestOutcomeOfARolloutThatKubernetesCallsComplete(t *testing.T) {
	now, crashing := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), plane.Wait(v1alpha2.ReasonContainerFailing, "It exits.")
	for name, tt := range map[string]struct {
		pods     plane.Pods
		hasEnded bool
		failure  v1alpha2.Reason
	}{
		"all is well":                     {plane.Pods{Available: 2}, true, ""},
		"an old pod is still draining":    {plane.Pods{Available: 2, LeavingUntil: now.Add(time.Second)}, false, ""},
		"an old pod's node has died":      {plane.Pods{Available: 2, LeavingUntil: now.Add(-time.Second)}, true, ""},
		"the status is a former one's":    {plane.Pods{Available: 1, RollingOut: true, Trouble: crashing}, false, ""},
		"a new pod crashes after a while": {plane.Pods{Available: 1, Trouble: crashing}, false, v1alpha2.ReasonContainerFailing},
		"no agent reaches a new pod":      {plane.Pods{Available: 2, WithoutAgents: "pod"}, false, v1alpha2.ReasonAgentsLate},
	} {
		tt.pods.Wanted = 2
		outcome := rollout.Progress{IsComplete: true}.Outcome(tt.pods, now)
		NewWithT(t).Expect(outcome).To(And(HaveField("HasEnded", tt.hasEnded), HaveField("Failure.Reason", tt.failure)), name)
	}
}

// A fleet gives a pass only to the control planes that the queue wakes, or whose own rollout moves.
type fleet struct {
	queue            *rollout.Queue
	due              sets.Set[string]
	waiting, rolling sets.Set[string]
}

func key(name string) rollout.Key { return rollout.Key{Namespace: "team", Name: name} }

// restart is a new manager, which knows nothing but what the passes tell it.
func (f *fleet) restart(limit int, all []string) {
	f.queue, f.due = rollout.NewQueue(limit), sets.New(all...)
	var keys []rollout.Key
	for _, name := range all {
		keys = append(keys, key(name))
	}
	f.queue.Start(keys, func(woken rollout.Key) { f.due.Insert(woken.Name) })
	f.queue.SetStore("default", "")
}

func (f *fleet) pass(name string) {
	f.due.Delete(name)
	defer f.queue.Passed(key(name))
	if f.waiting.Has(name) && f.queue.Ask(key(name), rollout.Request{Stores: []string{"default"}, NewImages: []string{"new"}}) == nil {
		f.waiting.Delete(name)
		f.rolling.Insert(name)
	}
	if f.rolling.Has(name) {
		f.queue.Rolling(key(name), false)
	}
}

func TestEveryoneGetsATurnAndNeverMoreThanTheLimitInAnyOrder(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	for range 200 {
		limit, finished, most := 1+random.IntN(4), 0, 0
		var all []string
		for i := range 20 {
			all = append(all, fmt.Sprint("cluster-", i))
		}
		f := &fleet{waiting: sets.New(all...), rolling: sets.New[string]()}
		f.restart(limit, all)
		for len(f.due)+len(f.rolling) > 0 {
			switch roll := random.IntN(200); {
			case roll == 0:
				f.restart(limit, all)
			case len(f.rolling) > 0 && (roll < 20 || len(f.due) == 0):
				name := planetest.Pick(random, sets.List(f.rolling)...)
				f.rolling.Delete(name)
				f.queue.Finished(key(name), []string{"new"})
				f.pass(name)
				finished++
			default:
				f.pass(planetest.Pick(random, sets.List(f.due)...))
			}
			most = max(most, len(f.rolling))
			if finished == 0 {
				g.Expect(most).To(BeNumerically("<=", 1), "the first goes alone")
			}
		}
		g.Expect(f.waiting).To(BeEmpty())
		g.Expect(most).To(BeNumerically("<=", limit))
	}
}

func TestQueueSaysWhatIsAwaited(t *testing.T) {
	g, queue, woken := NewWithT(t), rollout.NewQueue(3), sets.New[string]()
	queue.Start(nil, func(key rollout.Key) { woken.Insert(key.Name) })
	ask := func(name, image string) v1alpha2.Reason {
		return plane.VerdictOf(queue.Ask(key(name), rollout.Request{Stores: []string{"default"}, NewImages: []string{image}})).Reason
	}
	g.Expect(ask("a", "server")).To(Equal(v1alpha2.ReasonWaitingForTurn), "the store may be about to roll")
	queue.SetStore("default", "default")
	g.Expect(ask("a", "server")).To(Equal(v1alpha2.ReasonDataStoreRolling))
	queue.SetStore("default", "")
	g.Expect(ask("a", "server")).To(BeEmpty())
	g.Expect(queue.AskToWake([]string{"server"})).NotTo(Succeed(), "nothing has shown that the image can be pulled")
	g.Expect(queue.IsIdle()).To(BeFalse())
	queue.Finished(key("a"), []string{"server"})
	g.Expect(queue.IsIdle()).To(BeTrue())
	g.Expect(queue.AskToWake([]string{"server"})).To(Succeed())
	g.Expect(queue.AskToWake([]string{"server", "kine"})).NotTo(Succeed())

	g.Expect(ask("b", "kine")).To(BeEmpty())
	g.Expect(ask("c", "kine")).To(Equal(v1alpha2.ReasonWaitingForTurn), "that image has not run yet")
	g.Expect(ask("d", "server")).To(BeEmpty())

	queue.Rolling(key("b"), true)
	queue.Rolling(key("b"), false)
	g.Expect(ask("e", "server")).To(Equal(v1alpha2.ReasonRolloutsHalted), "a pod that crashes looks well in between")
	g.Expect(queue.AskToWake(nil)).To(MatchError(ContainSubstring("team/b")))
	woken.Clear()
	queue.Leave(key("b"))
	g.Expect(sets.List(woken)).To(ConsistOf("c", "e"))

	g.Expect(plane.VerdictOf(rollout.NewQueue(0).Ask(key("a"), rollout.Request{})).Reason).To(Equal(v1alpha2.ReasonRolloutsOff))
}
