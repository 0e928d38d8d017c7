//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/kube"
)

// costOfNodeProxy compares a pod's requests through the proxy with the same ones straight to the router, and weighs the proxy and the sidecar.
func costOfNodeProxy(ctx context.Context) {
	const connections, largeObjects = 5000, 100
	domain := startOnePortGateway(ctx)
	asOnTheInternet(ctx)
	c := behindRouter(ctx, domain, nil)
	worker := theLab.Node(c.awaitWorker(ctx).Name)
	c.awaitWayIn(ctx)

	proxyPod := c.proxyPods(ctx)[0]
	proxyPID, addressPID := pidOn(ctx, worker, kube.StatusOf(proxyPod, "proxy")), pidOn(ctx, worker, kube.StatusOf(proxyPod, "address"))
	sidecarPID := pidOf(ctx, kube.StatusOf(c.pods(ctx)[0], "node-proxy"))
	weigh := func() (proxy, sidecar float64) {
		return usageOn(worker, proxyPID).privateMiB, usageOf(sidecarPID).privateMiB
	}
	time.Sleep(time.Minute)
	idleProxy, idleSidecar := weigh()
	note(hangar.name, "the node proxy, idle: %.1f MiB, its container for the address %.1f MiB, the sidecar %.1f MiB", idleProxy, usageOn(worker, addressPID).privateMiB, idleSidecar)

	tenant := c.tenant(ctx)
	fill := func(name string, size int) {
		Expect(tenant.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, BinaryData: map[string][]byte{"data": make([]byte, size)},
		})).To(Succeed())
	}
	fill("medium", 64<<10)
	for i := range largeObjects {
		fill(fmt.Sprint("large-", i), 256<<10)
	}
	c.runApp(ctx, "race", c.endpoints(ctx)[0].String())
	// Reading its log would take the CPU that it is timed on.
	Eventually(ctx, func() corev1.PodPhase {
		return get(ctx, tenant, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "race"}, &corev1.Pod{}).Status.Phase
	}).WithPolling(2 * time.Second).Should(BeElementOf(corev1.PodSucceeded, corev1.PodFailed))
	for line := range strings.Lines(c.awaitLog(ctx, "race", "a list of")) {
		note(hangar.name, "    %s", strings.TrimSpace(line))
	}

	c.runApp(ctx, "hold", fmt.Sprint(connections))
	c.awaitLog(ctx, "hold", "holding")
	busyProxy, busySidecar := weigh()
	open := must(c.kubectl(ctx, "get", "--raw", "/metrics"))
	watches := regexp.MustCompile(`apiserver_longrunning_requests{.*resource="pods",scope="resource",.*verb="WATCH".*} (\d+)`).FindStringSubmatch(open)
	Expect(watches).NotTo(BeEmpty())
	Expect(strconv.Atoi(watches[1])).To(BeNumerically(">=", connections))
	note(hangar.name, "    %d open connections: %.0f KiB each in the proxy, %.0f KiB in the sidecar", connections,
		(busyProxy-idleProxy)*1024/connections, (busySidecar-idleSidecar)*1024/connections)
}
