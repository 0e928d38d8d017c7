//go:build e2e && linux

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

// A cost is how long some work takes, and how far it raises a fresh manager's private memory at most.
type cost struct {
	took      time.Duration
	mebibytes float64
}

func (c cost) String() string { return fmt.Sprintf("%.1f s, +%.0f MiB", c.took.Seconds(), c.mebibytes) }

func timed(ctx context.Context, work func()) cost {
	pid := hangar.restartManager(ctx)
	time.Sleep(2 * time.Second)
	before, start, done, peak := usageOf(pid).privateMiB, time.Now(), make(chan struct{}), make(chan float64, 1)
	go func() {
		for most := before; ; most = max(most, usageOf(pid).privateMiB) {
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	func() {
		defer close(done)
		work()
	}()
	return cost{time.Since(start), <-peak - before}
}

// backupsAndRestores gives a sleeping cluster that much ballast, and takes it through those stores.
func backupsAndRestores(ctx context.Context, count int, stores ...string) {
	objects, c := objectStore(ctx), draft(ctx, 0, nil).create(ctx)
	c.awaitSettled(ctx)
	patch(ctx, admin, c.plane(ctx), `{"spec": {"replicas": 0}}`)
	Eventually(ctx, c.pods).Should(BeEmpty())
	c.addBallast(ctx, storeAs(ctx, nil), "", count)
	for _, name := range stores {
		if name != hangarv1.DefaultDataStore {
			note(hangar.name, "%d keys, migration to %s: %s", count, name, timed(ctx, func() { c.migrate(ctx, name) }))
		}
		var source hangarv1.Location
		backup := timed(ctx, func() { source = c.backUp(ctx, objects) })
		restore := timed(ctx, func() {
			patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"spec": {"restore": {"source": %s}}}`, must(json.Marshal(source))))
			Eventually(ctx, func() []metav1.Condition { return c.plane(ctx).Status.Conditions }).WithTimeout(time.Hour).Should(ContainElement(And(
				HaveField("Reason", string(v1alpha2.ReasonRestored)), HaveField("ObservedGeneration", c.plane(ctx).Generation))))
		})
		note(hangar.name, "%d keys in %s: backup %s; restore %s, %.1f times as long", count, name, backup, restore, restore.took.Seconds()/backup.took.Seconds())
	}
	c.delete(ctx)
}

// outageOfMigration takes a serving cluster from the default store to another managed etcd, which is newer and so has the higher revision. The outage is the longest time between two acknowledged writes.
func outageOfMigration(ctx context.Context) {
	other := sync.OnceValue(func() string {
		store := managedStore(ctx, "other", hangarv1.ManagedEtcd{})
		awaitStore(ctx, store.Name, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
		return store.Name
	})
	for _, count := range []int{1000, 100_000} {
		floor, c := measureFloor(ctx), draft(ctx, 0, nil).create(ctx)
		c.awaitSettled(ctx)
		target := other()
		c.addBallast(ctx, storeAs(ctx, nil), "", count)
		start := time.Now()
		outage := c.longestOutage(ctx, func() { c.migrate(ctx, target) })
		note(hangar.name, "migration of %d keys: an outage of %s, in %.0f s", count, floor.measure(outage), time.Since(start).Seconds())
		c.delete(ctx)
	}
}

// outageOfConversion takes a serving cluster from Kamaji's etcd to the default store.
func outageOfConversion(ctx context.Context) {
	const count = 10_000
	spec, root := loneEtcdWithRoot(ctx)
	createKamajisStore(ctx, "converted", spec)
	first := draft(ctx, 0, nil).create(ctx) // it makes the default store, which is no part of the figure
	first.awaitSettled(ctx)
	first.delete(ctx)
	floor, c := measureFloor(ctx), draftForKamaji(ctx, 0, toolbox.KubernetesVersion, "converted").create(ctx)
	c.awaitSettled(ctx)
	addBallast(ctx, root, "/"+string(get(ctx, admin, c.key("-datastore-config"), &corev1.Secret{}).Data["DB_SCHEMA"])+"/ballast/", count)
	start := time.Now()
	outage := c.longestOutage(ctx, func() {
		must(c.hangar(ctx, "convert", "--to=default", "--yes"))
		c.awaitSettled(ctx)
	})
	note(hangar.name, "conversion of %d keys from Kamaji: an outage of %s, in %.0f s", count, floor.measure(outage), time.Since(start).Seconds())
	c.delete(ctx)
}

func (c *cluster) longestOutage(ctx context.Context, action func()) (longest time.Duration) {
	config := must(management.ConfigFrom(c.kubeconfig(ctx)))
	config.QPS = -1
	tenant := must(kubernetes.NewForConfig(config)).CoreV1().RESTClient()
	writing, stop := context.WithCancel(ctx)
	defer stop()
	var group sync.WaitGroup
	last := time.Now()
	group.Go(func() {
		wait.UntilWithContext(writing, func(ctx context.Context) {
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "numbered-"}}
			if tenant.Post().Namespace("default").Resource("configmaps").Body(object).MaxRetries(0).Timeout(2*time.Second).Do(ctx).Error() == nil {
				longest = max(longest, time.Since(last))
				last = time.Now()
			}
		}, 50*time.Millisecond)
	})
	action()
	stop()
	group.Wait()
	return max(longest, time.Since(last))
}
