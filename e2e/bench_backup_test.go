//go:build e2e && linux

package e2e_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// timed gives how long the work takes, and how far it raises a fresh manager's private memory at most.
func timed(ctx context.Context, work func()) string {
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
	return fmt.Sprintf("%.1f s, +%.0f MiB", time.Since(start).Seconds(), <-peak-before)
}

// backupsAndRestores gives a sleeping cluster keys of 5,000 random bytes, which do not compress.
func backupsAndRestores(ctx context.Context) {
	objects := objectStore(ctx)
	stores := []string{hangarv1.DefaultDataStore, sqlStore(ctx, hangarv1.DriverPostgreSQL).Name, sqlStore(ctx, hangarv1.DriverMySQL).Name}
	for _, count := range []int{10_000, 100_000} {
		c := draft(ctx, 0, nil).create(ctx)
		c.awaitSettled(ctx)
		patch(ctx, admin, c.plane(ctx), `{"spec": {"replicas": 0}}`)
		Eventually(ctx, c.pods).Should(BeEmpty())
		store, prefix := storeAs(ctx, nil), "/"+plane.GeneratedPrefix+string(get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{}).Data["storage-id"])
		Expect(inParallel(count, 32, func(i int) error {
			value := make([]byte, 5000)
			rand.Read(value)
			_, err := store.Put(ctx, fmt.Sprint(prefix, "/ballast/", i), string(value))
			return err
		})).To(Succeed())
		for _, name := range stores {
			migration := timed(ctx, func() {
				patch(ctx, admin, c.plane(ctx), `{"spec": {"dataStoreName": "`+name+`"}}`)
				Eventually(ctx, func() []string { return plane.DataStoresOf(c.plane(ctx)) }).WithTimeout(time.Hour).Should(ConsistOf(name))
			})
			var source hangarv1.Location
			backup := timed(ctx, func() { source = c.backUp(ctx, objects) })
			restore := timed(ctx, func() {
				patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"spec": {"restore": {"source": %s}}}`, must(json.Marshal(source))))
				Eventually(ctx, func() []metav1.Condition { return c.plane(ctx).Status.Conditions }).WithTimeout(time.Hour).Should(ContainElement(And(
					HaveField("Reason", string(v1alpha2.ReasonRestored)), HaveField("ObservedGeneration", c.plane(ctx).Generation))))
			})
			if note(hangar.name, "%d keys in %s: backup %s; restore %s", count, name, backup, restore); name != stores[0] {
				note(hangar.name, "    migration there: %s", migration)
			}
		}
		c.delete(ctx)
	}
}
