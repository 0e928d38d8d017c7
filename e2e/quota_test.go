//go:build e2e && linux

package e2e_test

import (
	"context"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A flood is eight writers that send ConfigMaps of 1 MiB as fast as a cluster takes them.
type flood struct {
	taken     atomic.Int64
	lastError atomic.Value
	stop      func()
}

func startFlood(ctx context.Context, namespace string, write func(context.Context, *corev1.ConfigMap) error) *flood {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	f := &flood{stop: func() { cancel(); group.Wait() }}
	f.lastError.Store("")
	for range 8 {
		group.Go(func() {
			for ctx.Err() == nil {
				data := map[string]string{"data": strings.Repeat("x", 1<<20-100), "at": time.Now().String()}
				if err := write(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Data: data}); err != nil {
					f.lastError.Store(err.Error())
				} else {
					f.taken.Add(1)
				}
			}
		})
	}
	return f
}

// fullestVolumeDuring gives the most bytes that a member of the store has had on its volume throughout an action.
func fullestVolumeDuring(ctx context.Context, store string, action func()) (most int64) {
	GinkgoHelper()
	folders := volumeFolders(ctx, store)
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	group.Go(func() {
		wait.Until(func() {
			for _, folder := range folders {
				most = max(most, bytesIn(management.Path(folder)))
			}
		}, 100*time.Millisecond, ctx.Done())
	})
	action()
	cancel()
	group.Wait()
	return most
}

// bytesIn passes over the files that go while it looks.
func bytesIn(folder string) (sum int64) {
	_ = filepath.Walk(folder, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			sum += file.Size()
		}
		return nil
	})
	return sum
}

var _ = Describe("A tenant that floods the smallest store", Ordered, Label("slow"), func() {
	const name, namespace = "smallest", "flood"
	var (
		size              = resource.MustParse("1Gi")
		filler, neighbour *cluster
		tenant            client.Client
	)
	report := func(ctx context.Context, writers *flood) {
		GinkgoWriter.Printf("%d writes taken; the filler has %+v; the store's file has %v\n", writers.taken.Load(),
			filler.plane(ctx).Status.Storage, get(ctx, admin, client.ObjectKey{Name: name}, &hangarv1.DataStore{}).Status.Size)
	}
	rewrite := func(ctx context.Context, object *corev1.ConfigMap) error {
		object.Name = "one"
		return tenant.Update(ctx, object)
	}
	awaitRefusal := func(ctx context.Context, writers *flood) {
		GinkgoHelper()
		filler.await(ctx, v1alpha2.WithinQuotaCondition, metav1.ConditionFalse, v1alpha2.ReasonWritesRefused)
		Eventually(ctx, writers.lastError.Load).Should(ContainSubstring("so it takes no changes"))
		report(ctx, writers)
	}
	// recoverByDeleting leaves the writers running.
	recoverByDeleting := func(ctx context.Context, writers *flood) {
		GinkgoHelper()
		By("deleting the namespace")
		must(filler.kubectl(ctx, "delete", "namespace", namespace, "--wait=false"))
		Eventually(ctx, func() error { return tenant.Get(ctx, client.ObjectKey{Name: namespace}, &corev1.Namespace{}) }).Should(Satisfy(apierrors.IsNotFound))
		By("waiting for its release")
		filler.await(ctx, v1alpha2.WithinQuotaCondition, metav1.ConditionTrue, "")
		Eventually(ctx, func() error {
			return tenant.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "again-"}})
		}).Should(Succeed())
		report(ctx, writers)
	}
	expectHarmless := func(ctx context.Context, series string, action func()) {
		GinkgoHelper()
		Expect(tenant.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})).To(Succeed())
		Expect(tenant.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "one"}})).To(Succeed())
		var failures []error
		fullest := fullestVolumeDuring(ctx, name, func() { failures = whileWriting(ctx, neighbour.tenant(ctx), series, action) })
		GinkgoWriter.Println("the fullest volume had", fullest>>20, "MiB")
		Expect(failures).To(BeEmpty())
		Expect(fullest).To(And(BeNumerically(">", 128<<20), BeNumerically("<", size.Value())))
		neighbour.await(ctx, v1alpha2.WithinQuotaCondition, metav1.ConditionTrue, "")
		filler.awaitSettled(ctx)
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		managedStore(ctx, name, hangarv1.ManagedEtcd{Size: &size})
		onStore := func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DataStoreName = name }
		filler, neighbour = draft(ctx, 0, onStore).create(ctx), draft(ctx, 0, onStore).create(ctx)
		filler.awaitSettled(ctx)
		neighbour.awaitSettled(ctx)
		tenant = filler.tenant(ctx)
	})

	It("harms no neighbour with new objects and then one over and over, and recovers by deleting its namespace", func(ctx context.Context) {
		expectHarmless(ctx, "first", func() {
			creators := startFlood(ctx, namespace, func(ctx context.Context, object *corev1.ConfigMap) error {
				object.GenerateName = "new-"
				return tenant.Create(ctx, object)
			})
			defer creators.stop()
			Eventually(ctx, creators.lastError.Load).Should(ContainSubstring("so it takes no new objects"))
			creators.stop()
			report(ctx, creators)

			rewriters := startFlood(ctx, namespace, rewrite)
			defer rewriters.stop()
			awaitRefusal(ctx, rewriters)
			By("going on once the store has reopened")
			before := rewriters.taken.Load()
			Eventually(ctx, rewriters.taken.Load).Should(BeNumerically(">", before+8))
			awaitRefusal(ctx, rewriters)
			recoverByDeleting(ctx, rewriters)
		})
	})

	It("harms none with one object alone", func(ctx context.Context) {
		expectHarmless(ctx, "second", func() {
			rewriters := startFlood(ctx, namespace, rewrite)
			defer rewriters.stop()
			awaitRefusal(ctx, rewriters)
			recoverByDeleting(ctx, rewriters)
		})
	})
})
