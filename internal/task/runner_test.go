package task

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/internal/plane"
)

// inBubble runs a test on a clock that moves only while everything waits.
func inBubble(t *testing.T, test func(*WithT, *Runner[string])) {
	synctest.Test(t, func(t *testing.T) {
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		defer queue.ShutDown()
		g, runner := NewWithT(t), NewRunner[string]()
		g.Expect(runner.Start(t.Context(), queue)).To(Succeed())
		test(g, runner)
	})
}

// after is work that ends with that error once the time has passed.
func after(duration time.Duration, err error) func(context.Context, *Progress) (string, error) {
	return func(ctx context.Context, _ *Progress) (string, error) {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
		return "result", err
	}
}

// keyOf reads a name such as team/demo. One without a slash has a namespace of its own.
func keyOf(name string) types.NamespacedName {
	namespace, _, _ := strings.Cut(name, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// settle runs the task until everything waits, and says how it stands then.
func settle(runner *Runner[string], name string, task Task[string]) Status[string] {
	runner.Run(keyOf(name), task)
	time.Sleep(time.Millisecond)
	return runner.Run(keyOf(name), task)
}

func TestTasksThatKeepFailingLeaveRoom(t *testing.T) {
	inBubble(t, func(g *WithT, runner *Runner[string]) {
		for i := range 40 {
			settle(runner, fmt.Sprint("silent-", i), Task[string]{Retries: true, Work: after(time.Minute, errors.New("no answer"))})
		}
		time.Sleep(time.Hour)
		g.Expect(settle(runner, "healthy", Task[string]{Work: after(0, nil)})).To(Equal(Status[string]{HasEnded: true, Result: "result"}))
	})
}

func TestNewInputsRestartOnlyATaskThatHasFailed(t *testing.T) {
	inBubble(t, func(g *WithT, runner *Runner[string]) {
		var attempts atomic.Int32
		task := func(inputs string, err error) Task[string] {
			return Task[string]{Inputs: inputs, Retries: true, Work: func(ctx context.Context, progress *Progress) (string, error) {
				attempts.Add(1)
				return after(time.Minute, err)(ctx, progress)
			}}
		}
		stall := plane.Stall("Refused", "Correct it.")
		settle(runner, "a", task("1", stall))
		settle(runner, "a", task("2", stall))
		g.Expect(attempts.Load()).To(BeEquivalentTo(1), "one that runs goes on")
		time.Sleep(time.Hour)
		g.Expect(attempts.Load()).To(BeEquivalentTo(1), "a stall is not tried again")
		settle(runner, "a", task("2", nil))
		time.Sleep(time.Hour)
		g.Expect(settle(runner, "a", task("3", nil)).HasSucceeded()).To(BeTrue())
		g.Expect(attempts.Load()).To(BeEquivalentTo(2), "one that has succeeded stands")
	})
}

func TestAKeptTurnGoesToTheNextTaskOrRunsOut(t *testing.T) {
	inBubble(t, func(g *WithT, runner *Runner[string]) {
		for i := range tasksAtOnce {
			settle(runner, fmt.Sprint(i), Task[string]{ID: "prepare", KeepsTurn: true, Work: after(0, nil)})
		}
		waiting := Task[string]{KeepsTurn: true, Work: after(0, nil)}
		g.Expect(settle(runner, "first", waiting).HasEnded).To(BeFalse())
		g.Expect(settle(runner, "0", Task[string]{ID: "copy", KeepsTurn: true, Work: after(0, nil)}).HasSucceeded()).To(BeTrue())
		g.Expect(settle(runner, "first", waiting).HasEnded).To(BeFalse())

		runner.Stop(keyOf("0"))
		g.Expect(settle(runner, "first", waiting).HasSucceeded()).To(BeTrue())
		g.Expect(settle(runner, "second", waiting).HasEnded).To(BeFalse())
		time.Sleep(longestKeptTurn)
		g.Expect(settle(runner, "second", waiting).HasSucceeded()).To(BeTrue())
	})
}

func TestOneNamespaceLeavesATurnToTheOthers(t *testing.T) {
	inBubble(t, func(g *WithT, runner *Runner[string]) {
		for i := range 40 {
			settle(runner, fmt.Sprint("greedy/", i), Task[string]{Work: after(time.Hour, nil)})
		}
		g.Expect(settle(runner, "modest", Task[string]{Work: after(0, nil)}).HasSucceeded()).To(BeTrue())
	})
}

func TestANamespaceWaitsForOneRoundAndNotForTheOthersQueues(t *testing.T) {
	inBubble(t, func(g *WithT, runner *Runner[string]) {
		for namespace := range 2 * tasksAtOnce {
			for i := range 20 {
				settle(runner, fmt.Sprint(namespace, "/", i), Task[string]{Work: after(time.Minute, nil)})
			}
		}
		quick := Task[string]{Work: after(0, nil)}
		g.Expect(settle(runner, "modest", quick).HasEnded).To(BeFalse())
		runner.Stop(keyOf("3/0")) // one that gives up waiting takes no turn along
		time.Sleep(3 * time.Minute)
		g.Expect(settle(runner, "modest", quick).HasSucceeded()).To(BeTrue())
	})
}
