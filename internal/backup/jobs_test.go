package backup

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestJobsThatKeepFailingLeaveRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, jobs := NewWithT(t), &Jobs{}
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		defer queue.ShutDown()
		g.Expect(jobs.Start(t.Context(), queue)).To(Succeed())
		for i := range 40 {
			jobs.Run(types.NamespacedName{Name: fmt.Sprint("silent-", i)}, "1", true, func(ctx context.Context, _ *Job) (Result, error) {
				select {
				case <-time.After(time.Minute):
				case <-ctx.Done():
				}
				return Result{}, errors.New("no answer")
			})
		}
		time.Sleep(time.Hour)

		healthy := jobs.Run(types.NamespacedName{Name: "healthy"}, "1", true, func(context.Context, *Job) (Result, error) { return Result{}, nil })
		synctest.Wait()
		_, hasEnded, err := healthy.Outcome()
		g.Expect(hasEnded, err).To(BeTrue())
	})
}
