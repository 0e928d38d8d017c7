//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// sleepers is a batch of control planes that wake on request.
func sleepers(ctx context.Context) *batch {
	removeWakerAtEnd()
	p := hangar
	p.manifest = strings.Replace(p.manifest, "replicas: 1,", "replicas: 1, hibernation: {wakeOnRequest: true},", 1)
	return p.newBatch(ctx)
}

func (b *batch) askToSleep(ctx context.Context, name string) error {
	kcp := &v1alpha2.KamajiControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: b.namespace, Name: name}}
	change := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "%d"}}}`, v1alpha2.SleepAnnotation, time.Now().UnixNano())
	return admin.Patch(ctx, kcp, client.RawPatch("application/merge-patch+json", change))
}

// tenant is a new client of one of the batch's clusters, at its public address.
func (b *batch) tenant(ctx context.Context, name string) kubernetes.Interface {
	secret := get(ctx, admin, client.ObjectKey{Namespace: b.namespace, Name: name + b.kubeconfigSuffix}, &corev1.Secret{})
	config := must(management.ConfigFrom(secret.Data[b.kubeconfigIn]))
	config.QPS = -1
	return must(kubernetes.NewForConfig(config))
}

// wakes times one request of client-go's to a cluster that sleeps. Going on until a token is signed gives the start of a tenant that has all its objects.
func wakes(ctx context.Context) {
	const name = "t0"
	floor, b := measureFloor(ctx), sleepers(ctx)
	Expect(b.start(ctx, name)).To(Succeed())
	Expect(testenv.DropSignature(ctx, b.tenant(ctx, name))).To(Succeed())
	var answered, signed []time.Duration
	for range 5 {
		time.Sleep(10 * time.Second)
		Expect(b.askToSleep(ctx, name)).To(Succeed())
		Eventually(ctx, b.pods).Should(BeEmpty())
		time.Sleep(3 * time.Second)
		tenant, start := b.tenant(ctx, name), time.Now()
		Expect(listPods(ctx, tenant)).To(Succeed())
		answered = append(answered, time.Since(start).Round(time.Millisecond))
		Expect(testenv.AwaitSignature(ctx, tenant, tenant)).To(Succeed())
		signed = append(signed, time.Since(start).Round(time.Millisecond))
		Expect(testenv.DropSignature(ctx, tenant)).To(Succeed())
	}
	note(hangar.name, "from a request to a sleeping cluster until its answer: %s, the median of %v", floor.measure(median(answered)), answered)
	note(hangar.name, "    until a new token is signed: %s, the median of %v", floor.measure(median(signed)), signed)
}

// memoryOfSleepers starts clusters a few at a time, and puts each to sleep. The first is there before the count begins, with the waker.
func memoryOfSleepers(ctx context.Context) {
	const count = 40
	hangar.restartManager(ctx)
	b := sleepers(ctx)
	startAndSleep := func(i int) error {
		name := fmt.Sprint("t", i)
		if err := b.start(ctx, name); err != nil {
			return err
		}
		return b.askToSleep(ctx, name)
	}
	measure := func() (manager, waker float64) {
		Eventually(ctx, func() []corev1.Pod {
			return list(ctx, admin, &corev1.PodList{}, client.InNamespace(b.namespace), client.HasLabels{plane.PodLabel}).Items
		}).Should(BeEmpty())
		time.Sleep(time.Minute) // Cluster API is calling the waker by then
		return usageOf(managerPID(ctx, hangar.managerNamespace)).privateMiB, usageOf(pidOf(ctx, wakerPods(ctx)[0].Status.ContainerStatuses[0])).privateMiB
	}
	Expect(startAndSleep(count)).To(Succeed())
	managerBefore, wakerBefore := measure()
	Expect(inParallel(count, 2, startAndSleep)).To(Succeed())
	manager, waker := measure()
	note(hangar.name, "each of %d clusters that have served and sleep: %.2f MiB in the manager, %.2f MiB in the waker", count, (manager-managerBefore)/count, (waker-wakerBefore)/count)
	note(hangar.name, "    with the first alone, the manager has %.0f MiB and the waker %.0f MiB", managerBefore, wakerBefore)
}
