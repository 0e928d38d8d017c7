//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/plane"
)

// startEach starts control planes one after another, each alone, and gives their names. Between is called while each runs.
func (b *batch) startEach(ctx context.Context, prefix string, count int, between func(since time.Time, last bool)) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
		since := time.Now()
		Expect(b.start(ctx, names[i])).To(Succeed())
		between(since, i == count-1)
		b.remove(ctx)
	}
	return names
}

func (b *batch) times(names []string, from, to string) (times []time.Duration) {
	for _, name := range names {
		times = append(times, b.between(name, from, to).Round(time.Millisecond))
	}
	return times
}

func (p product) oneAtATime(ctx context.Context) {
	floor, b := measureFloor(ctx), p.newBatch(ctx)
	var writes []int
	names := b.startEach(ctx, "t", 5, func(since time.Time, last bool) {
		time.Sleep(10 * time.Second)
		made, _ := requestsOf(p.managerNamespace, since)
		writes = append(writes, len(made))
		if last {
			b.idle(ctx, "t4")
		}
	})
	total := b.times(names, created, joinable)
	note(p.name, "one control plane: %s, the median of %v", floor.measure(median(total)), total)
	for _, stage := range []string{addressed, published, deployed, running, answering, started, podReady, ready} {
		if took := median(b.times(names, created, stage)); took > 0 {
			note(p.name, "    %s at %.2f s", stage, took.Seconds())
		}
	}
	note(p.name, "writes for one start: %d, the median of %v", median(writes), writes)
	if delays := b.times(names, addressed, published); median(delays) > 0 {
		note(p.name, "address allocated, until it is on the InfraCluster: %v, the median of %v", median(delays), delays)
	}
}

// idle watches the batch's one control plane for a minute, and then times some requests.
func (b *batch) idle(ctx context.Context, name string) {
	status, since := b.pods(ctx)[0].Status, time.Now()
	pids, before := map[string]string{}, map[string]usage{}
	containers := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	for _, container := range containers {
		pids[container.Name] = pidOf(ctx, container)
		before[container.Name] = usageOf(pids[container.Name])
	}
	time.Sleep(time.Minute)
	writes, reads := requestsOf(b.managerNamespace, since)
	note(b.name, "requests in an idle minute: %d", len(writes)+len(reads))
	var total usage
	for _, container := range containers {
		now := usageOf(pids[container.Name])
		now.cpu -= before[container.Name].cpu
		note(b.name, "    idle %s: %.0f MiB, %d millicores", container.Name, now.privateMiB, now.cpu.Milliseconds()/60)
		total = usage{total.privateMiB + now.privateMiB, total.cpu + now.cpu}
	}
	note(b.name, "an idle control plane: %.0f MiB, %d millicores", total.privateMiB, total.cpu.Milliseconds()/60)

	tenant := b.tenant(ctx, name)
	b.noteLatency("a write", func() error {
		_, err := tenant.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "timed-"}}, metav1.CreateOptions{})
		return err
	})
	b.noteLatency("a list of the cluster roles", func() error {
		return tenant.RbacV1().RESTClient().Get().Resource("clusterroles").Do(ctx).Error()
	})
}

// noteLatency makes a request again and again, one at a time.
func (b *batch) noteLatency(what string, request func() error) {
	const count = 1000
	var times []time.Duration
	for range count {
		start := time.Now()
		Expect(request()).To(Succeed())
		times = append(times, time.Since(start).Round(10*time.Microsecond))
	}
	slices.Sort(times)
	note(b.name, "    %s: %v at the median, %v at the 99th percentile", what, median(times), times[count*99/100])
}

func (p product) tenAtOnce(ctx context.Context) {
	floor, b, start := measureFloor(ctx), p.newBatch(ctx), time.Now()
	limited, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	err := inParallel(10, 10, func(i int) error { return b.start(limited, fmt.Sprint("t", i)) })
	outcome := floor.measure(time.Since(start))
	if limited.Err() != nil {
		outcome, err = "unfinished after "+outcome, nil
	}
	Expect(err).NotTo(HaveOccurred())
	var restarts int32
	for _, pod := range b.pods(ctx) {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			restarts += container.RestartCount
		}
	}
	note(p.name, "ten at once: %s, with %d restarts", outcome, restarts)
}

// fleet gives the cost of that many control planes without pods, in a manager that has done nothing else.
func (p product) fleet(ctx context.Context, count int) *batch {
	floor, pid := measureFloor(ctx), p.restartManager(ctx)
	b, before, start := p.newBatch(ctx), usageOf(pid), time.Now()
	b.render(ctx, count)
	took, after := time.Since(start), usageOf(pid)
	writes, reads := requestsOf(p.managerNamespace, start)
	note(p.name, "%d at once, until all Deployments exist: %s", count, floor.measure(took))
	note(p.name, "    the manager: %.0f MiB (%.0f before), %.1f CPU seconds, %d writes, %d reads",
		after.privateMiB, before.privateMiB, (after.cpu - before.cpu).Seconds(), len(writes), len(reads))
	if p.name == hangar.name {
		time.Sleep(30 * time.Second)
		note(p.name, "    30 s later: %.0f MiB, %s", usageOf(pid).privateMiB, managerCounts(ctx))
	}
	return b
}

// managerMetrics gives a function that reads one series of the manager's metrics, as they are now.
func managerMetrics(ctx context.Context) func(series string) int {
	pod := list(ctx, admin, &corev1.PodList{}, client.InNamespace(hangar.managerNamespace)).Items[0]
	text := must(scrapeManager(ctx, pod))
	return func(series string) int {
		return must(strconv.Atoi(regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)`).FindStringSubmatch(text)[1]))
	}
}

const passesSeries = `controller_runtime_reconcile_time_seconds_count{controller="controlplane"}`

func managerCounts(ctx context.Context) string {
	metric := managerMetrics(ctx)
	return fmt.Sprintf("%d goroutines and %d descriptors after %d passes", metric("go_goroutines"), metric("process_open_fds"), metric(passesSeries))
}

// wake has the manager make one more pass over each of the batch's control planes.
func (b *batch) wake(ctx context.Context, count int) {
	before := managerMetrics(ctx)(passesSeries)
	for i := range count {
		patch(ctx, admin, &v1alpha2.KamajiControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: b.namespace, Name: fmt.Sprint("t", i)}},
			`{"metadata": {"annotations": {"example.com/woken": "yes"}}}`)
	}
	Eventually(ctx, func() int { return managerMetrics(ctx)(passesSeries) }).WithPolling(time.Second).Should(BeNumerically(">=", before+count))
}

// silence has each of the batch's pods look ready, behind a Service that takes connections and never answers.
func (b *batch) silence(ctx context.Context, count int) {
	listener := must(theLab.Listen(plane.APIServerPort))
	DeferCleanup(listener.Close)
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(io.Discard, connection) // until the manager gives up
				_ = connection.Close()
			}()
		}
	}()
	Eventually(ctx, b.pods).Should(HaveLen(count))
	for _, pod := range b.pods(ctx) {
		name := pod.Labels[plane.PodLabel]
		Expect(admin.Create(ctx, &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: b.namespace, Name: name + "-silent", Labels: map[string]string{discoveryv1.LabelServiceName: name}},
			AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{lab.Gateway}}},
			Ports: []discoveryv1.EndpointPort{{Name: new(plane.APIPortName), Port: new(int32(plane.APIServerPort))}},
		})).To(Succeed())
		Expect(admin.Status().Patch(ctx, &pod, client.RawPatch("application/strategic-merge-patch+json", []byte(`{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)))).To(Succeed())
	}
	Eventually(ctx, func() int {
		return strings.Count(must(management.Run(ctx, "kubectl", "--namespace", b.namespace, "get", "kamajicontrolplanes",
			`--output=jsonpath={.items[*].status.conditions[?(@.type=="APIServerReady")].reason}`)), string(v1alpha2.ReasonTimedOut))
	}).WithPolling(5 * time.Second).Should(Equal(count))
}

var _ = Describe("The benchmark", Label("bench"), Ordered, ContinueOnFailure, func() {
	BeforeAll(needsLab)

	for _, p := range []product{hangar, kamaji} {
		Describe(p.name, func() {
			BeforeAll(p.install)
			It("starts one at a time", p.oneAtATime)
			It("starts ten at once", p.tenAtOnce)
			It("renders a hundred", func(ctx context.Context) { p.fleet(ctx, 100) })
			if p.name == kamaji.name {
				It("hands a cluster over to the built-in engine", outageOfConversion)
			}
		})
	}

	// This tells the cost of the managed etcd's three members, on one machine, from the rest.
	It("starts on the peer's kind of etcd", func(ctx context.Context) {
		store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: "lone"}, Spec: loneEtcd(ctx)}
		Expect(admin.Create(ctx, store)).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, store) })
		p := hangar
		p.manifest = strings.Replace(p.manifest, "replicas: 1,", "replicas: 1, dataStoreName: "+store.Name+",", 1)
		floor, b := measureFloor(ctx), p.newBatch(ctx)
		total := b.times(b.startEach(ctx, "t", 5, func(time.Time, bool) {}), created, joinable)
		note(p.name, "on one etcd member, one control plane: %s, the median of %v", floor.measure(median(total)), total)
		p.tenAtOnce(ctx)
	})

	It("is fair beside a hundred silent tenants", func(ctx context.Context) {
		healthy, silent, nothing := hangar.newBatch(ctx), hangar.newBatch(ctx), func(time.Time, bool) {}
		silent.render(ctx, 100)
		time.Sleep(20 * time.Second) // Cluster API goes on with them for a while
		alone := healthy.times(healthy.startEach(ctx, "alone", 5, nothing), created, joinable)
		before := managerCounts(ctx)
		silent.silence(ctx, 100)
		beside := healthy.times(healthy.startEach(ctx, "beside", 5, nothing), created, joinable)
		note(hangar.name, "one start beside 100 silent tenants: %.2f of the time beside 100 without pods, by the medians of %v and %v",
			median(beside).Seconds()/median(alone).Seconds(), beside, alone)
		note(hangar.name, "    the manager: %s, and before they fell silent %s", managerCounts(ctx), before)
	})

	It("wakes on request", wakes)
	It("keeps forty asleep", memoryOfSleepers)
	It("migrates while it serves", outageOfMigration)
	DescribeTable("backs up and restores in etcd", func(ctx context.Context, count int) { backupsAndRestores(ctx, count, hangarv1.DefaultDataStore) },
		EntryDescription("%d keys"), Entry(nil, 10_000), Entry(nil, 100_000))
	DescribeTable("backs up and restores in SQL", func(ctx context.Context, count int) {
		backupsAndRestores(ctx, count, sqlStore(ctx, hangarv1.DriverPostgreSQL).Name, sqlStore(ctx, hangarv1.DriverMySQL).Name)
	}, EntryDescription("%d keys"), Entry(nil, 10_000), Entry(nil, 100_000))
	It("rotates the keys of many Secrets", keyRotations)
	It("sends a pod's requests through the node proxy", costOfNodeProxy)
	It("counts the bytes of a thousand tenants", costOfCounting)

	// This one comes last, and leaves its objects to go with the lab.
	It("holds a thousand beside unrelated Secrets", func(ctx context.Context) {
		others := hangar.newBatch(ctx)
		others.isKept = true
		Expect(inParallel(10_000, 16, func(i int) error {
			return admin.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: others.namespace, Name: fmt.Sprint("unrelated-", i)}, Data: map[string][]byte{"data": make([]byte, 4<<10)},
			})
		})).To(Succeed())
		fleet := hangar.fleet(ctx, 1000)
		fleet.isKept = true
		pid := hangar.restartManager(ctx)
		time.Sleep(time.Minute)
		note(hangar.name, "    a minute after a restart: %.0f MiB, %.1f CPU seconds, %s", usageOf(pid).privateMiB, usageOf(pid).cpu.Seconds(), managerCounts(ctx))
		fleet.wake(ctx, 1000)
		note(hangar.name, "    after another pass over each: %.0f MiB, %s", usageOf(pid).privateMiB, managerCounts(ctx))
	})
})
