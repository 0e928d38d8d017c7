//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

// figures are printed together, once all is measured. No figure fails a run.
var figures []string

func note(product, format string, arguments ...any) {
	figures = append(figures, fmt.Sprintf("%-7s", product)+fmt.Sprintf(format, arguments...))
	GinkgoWriter.Println(figures[len(figures)-1])
}

var _ = ReportAfterSuite("figures", func(Report) { fmt.Println(strings.Join(figures, "\n")) })

func median[T int | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// A floor is the unit of a row's times.
type floor time.Duration

// measureFloor is called before each row, while the lab is idle, since a shared machine's speed drifts.
func measureFloor(ctx context.Context) floor {
	var runs []time.Duration
	for range 3 {
		runs = append(runs, must(testenv.Floor(ctx)).Round(time.Millisecond))
	}
	note("", "floor: %.1f s, the median of %v", median(runs).Seconds(), runs)
	return floor(median(runs))
}

func (f floor) measure(took time.Duration) string {
	return fmt.Sprintf("%.1f s, %.1f floors", took.Seconds(), float64(took)/float64(f))
}

// usage is what a process has taken.
type usage struct {
	privateMiB float64
	cpu        time.Duration
}

func usageOf(pid string) usage { return usageOn(management.Node, pid) }

func usageOn(node lab.Node, pid string) usage {
	dir := node.Path("/proc/" + pid)
	kib := must(strconv.ParseFloat(regexp.MustCompile(`RssAnon:\s+(\d+)`).FindStringSubmatch(string(must(os.ReadFile(dir + "/status"))))[1], 64))
	_, afterName, _ := strings.Cut(string(must(os.ReadFile(dir+"/stat"))), ") ")
	const userField, systemField, tick = 11, 12, 10 * time.Millisecond
	fields := strings.Fields(afterName)
	return usage{kib / 1024, time.Duration(must(strconv.Atoi(fields[userField]))+must(strconv.Atoi(fields[systemField]))) * tick}
}

// restartManager gives each row a manager without a past, and returns its process once it leads.
func (p product) restartManager(ctx context.Context) string {
	must(management.Run(ctx, "kubectl", "--namespace", p.managerNamespace, "delete", "pods", "--all"))
	pid := managerPID(ctx, p.managerNamespace)
	Eventually(ctx, func() (string, error) {
		return management.Run(ctx, "kubectl", "--namespace", p.managerNamespace, "logs", "--selector", "app.kubernetes.io/name", "--tail=-1")
	}).Should(ContainSubstring("Starting workers"))
	return pid
}

// A batch is the control planes of one namespace, and when each was first seen at each stage. It watches, since polling would slow them.
type batch struct {
	product
	namespace string
	seen      sync.Map
	isKept    bool
}

type sighting struct{ name, stage string }

// The stages of a start, in their usual order.
const (
	created   = "created"
	addressed = "address allocated"
	published = "address on the InfraCluster"
	deployed  = "Deployment made"
	running   = "API server running"
	answering = "API server answering"
	started   = "API server started"
	podReady  = "pod ready"
	ready     = "initialized"
	joinable  = "token signed"
)

func (p product) newBatch(ctx context.Context) *batch {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
	Expect(admin.Create(ctx, namespace)).To(Succeed())
	b := &batch{product: p, namespace: namespace.Name}
	watches := must(cache.New(managementConfig, cache.Options{Scheme: admin.Scheme(), DefaultNamespaces: map[string]cache.Config{b.namespace: {}}}))
	deployments := &metav1.PartialObjectMetadata{}
	deployments.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind("Deployment"))
	for _, kind := range []client.Object{&corev1.Service{}, &corev1.Pod{}, deployments, p.watched, fixtures.Object(fixtures.HetznerVersion, "HetznerCluster", "", "")} {
		must(must(watches.GetInformer(ctx, kind)).AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: b.observe, UpdateFunc: func(_, now any) { b.observe(now) }}))
	}
	go func() { _ = watches.Start(ctx) }() // it ends with the spec
	Expect(watches.WaitForCacheSync(ctx)).To(BeTrue())
	DeferCleanup(func(ctx context.Context) {
		if b.isKept {
			return
		}
		b.remove(ctx)
		Expect(admin.Delete(ctx, namespace)).To(Succeed())
		Eventually(ctx, func() error { return admin.Get(ctx, client.ObjectKeyFromObject(namespace), namespace) }).WithTimeout(time.Hour).ShouldNot(Succeed())
	})
	return b
}

func (b *batch) mark(name, stage string, isReached bool) {
	if isReached {
		b.seen.LoadOrStore(sighting{name, stage}, time.Now())
	}
}

func (b *batch) observe(object any) {
	switch object := object.(type) {
	case *corev1.Service:
		b.mark(object.Name, addressed, len(object.Status.LoadBalancer.Ingress) > 0)
	case *metav1.PartialObjectMetadata:
		b.mark(object.Name, deployed, true)
	case *corev1.Pod:
		name := object.Labels[plane.PodLabel]
		b.mark(name, answering, tunnel.IsFirst(object))
		b.mark(name, podReady, kube.IsReady(*object))
		for _, container := range slices.Concat(object.Status.InitContainerStatuses, object.Status.ContainerStatuses) {
			b.mark(name, running, container.Name == "kube-apiserver" && container.State.Running != nil)
			b.mark(name, started, container.Name == "kube-apiserver" && container.Started != nil && *container.Started)
		}
	case *unstructured.Unstructured:
		b.mark(object.GetName(), published, object.GetKind() == "HetznerCluster" && fixtures.EndpointOf(object).IsSet())
		b.mark(object.GetName(), ready, b.isReady(object))
	}
}

// between is zero unless both stages were seen.
func (b *batch) between(name, from, to string) time.Duration {
	start, hasStart := b.seen.Load(sighting{name, from})
	end, hasEnd := b.seen.Load(sighting{name, to})
	if !hasStart || !hasEnd {
		return 0
	}
	return end.(time.Time).Sub(start.(time.Time))
}

func (b *batch) await(ctx context.Context, name, stage string) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		_, isReached := b.seen.Load(sighting{name, stage})
		return isReached, nil
	})
}

func (b *batch) create(ctx context.Context, name string, schedulable bool) error {
	objects := b.objects(b.namespace, name, schedulable)
	b.mark(name, created, true)
	for _, object := range objects {
		if err := admin.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// start returns once a worker could join: the object says so, and an anonymous client at the public address sees a new token signed.
func (b *batch) start(ctx context.Context, name string) error {
	if err := b.create(ctx, name, true); err != nil {
		return err
	}
	if err := b.await(ctx, name, ready); err != nil {
		return err
	}
	var secret corev1.Secret
	if err := admin.Get(ctx, client.ObjectKey{Namespace: b.namespace, Name: name + b.kubeconfigSuffix}, &secret); err != nil {
		return err
	}
	config, err := management.ConfigFrom(secret.Data[b.kubeconfigIn])
	if err == nil {
		err = testenv.AwaitSignature(ctx, kubernetes.NewForConfigOrDie(config), kubernetes.NewForConfigOrDie(rest.AnonymousClientConfig(config)))
	}
	b.mark(name, joinable, err == nil)
	return err
}

// render creates control planes whose pods cannot be scheduled, one after another, and returns once all have their Deployments.
func (b *batch) render(ctx context.Context, count int) {
	for i := range count {
		Expect(b.create(ctx, fmt.Sprint("t", i), false)).To(Succeed())
	}
	for i := range count {
		Expect(b.await(ctx, fmt.Sprint("t", i), deployed)).To(Succeed())
	}
}

func (b *batch) pods(ctx context.Context) []corev1.Pod {
	return list(ctx, admin, &corev1.PodList{}, client.InNamespace(b.namespace)).Items
}

func (b *batch) remove(ctx context.Context) {
	objects := b.objects(b.namespace, "any", true)
	Eventually(ctx, func() error { return admin.DeleteAllOf(ctx, objects[len(objects)-1], client.InNamespace(b.namespace)) }).Should(Succeed())
	Eventually(ctx, func() int {
		return len(list(ctx, admin, &corev1.PodList{}, client.InNamespace(b.namespace), client.Limit(1)).Items)
	}).WithTimeout(time.Hour).WithPolling(time.Second).Should(BeZero())
}

// inParallel runs that many tasks, some at a time.
func inParallel(count, atOnce int, task func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error { return task(i) })
	}
	return group.Wait()
}
