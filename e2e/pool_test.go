//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// byStore sorts the fleet by where each cluster's data is.
func (f fleet) byStore(ctx context.Context) map[string]fleet {
	stores := map[string]fleet{}
	for _, c := range f {
		name := c.plane(ctx).Status.DataStoreName
		stores[name] = append(stores[name], c)
	}
	return stores
}

// whileAllWrite has each cluster create numbered ConfigMaps throughout an action, and checks that each acknowledged one is there.
func (f fleet) whileAllWrite(ctx context.Context, action func()) {
	GinkgoHelper()
	writing, stop := context.WithCancel(ctx)
	defer stop()
	var group sync.WaitGroup
	acknowledged := make([][]string, len(f))
	for i, c := range f {
		tenant := c.tenant(ctx)
		group.Go(func() {
			wait.UntilWithContext(writing, func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "numbered-"}}
				if tenant.Create(ctx, object) == nil {
					acknowledged[i] = append(acknowledged[i], object.Name)
				}
			}, 500*time.Millisecond)
		})
	}
	action()
	stop()
	group.Wait()
	total := 0
	for i, c := range f {
		By("reading " + c.Name)
		expectKept(ctx, c.tenant(ctx), acknowledged[i])
		total += len(acknowledged[i])
	}
	GinkgoWriter.Println(total, "writes were acknowledged, and are there")
}

// transferring gives the phase of each transfer that is under way.
func transferring(ctx context.Context) (phases []v1alpha2.TransferPhase) {
	for _, kcp := range list(ctx, admin, &v1alpha2.KamajiControlPlaneList{}).Items {
		if transfer := kcp.Status.Storage.Transfer; transfer != nil {
			phases = append(phases, transfer.Phase)
		}
	}
	return phases
}

// inPool makes a control plane a light one of the pool. It asks for less CPU, since the lab's own pods leave under half a core for all twenty.
func inPool(kcp *v1alpha2.KamajiControlPlane) {
	Expect(yaml.UnmarshalStrict([]byte(light), &kcp.Spec)).To(Succeed())
	Expect(yaml.UnmarshalStrict([]byte(`
dataStoreSelector: {matchLabels: {pool: shared}}
controllerManager: {resources: {requests: {cpu: 2m}}}
scheduler: {resources: {requests: {cpu: 2m}}}
`), &kcp.Spec)).To(Succeed())
}

// Each store is one etcd outside the cluster: six members of managed ones would leave two cores no room for the tenants.
var _ = Describe("A pool of two stores", Ordered, Label("slow"), func() {
	const source, target = "pool-a", "pool-b"
	var tenants fleet

	BeforeAll(func(ctx context.Context) {
		needsLab()
		for _, name := range []string{source, target} {
			store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": "shared"}}, Spec: loneEtcd(ctx)}
			Expect(admin.Create(ctx, store)).To(Succeed())
			DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, store) })
			awaitStore(ctx, name, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
		}
		for range fleetSize {
			tenants = append(tenants, draft(ctx, 0, inPool))
		}
		// Each draft's own cleanup would wait for one cluster after the other.
		DeferCleanup(func(ctx context.Context) {
			for _, c := range tenants {
				Expect(admin.Delete(ctx, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}})).To(Succeed())
			}
		})
	})

	It("takes half of a burst of twenty in each", func(ctx context.Context) {
		for _, c := range tenants {
			c.create(ctx)
		}
		for _, c := range tenants {
			c.awaitSettled(ctx)
		}
		Expect(tenants.byStore(ctx)).To(And(HaveKeyWithValue(source, HaveLen(fleetSize/2)), HaveKeyWithValue(target, HaveLen(fleetSize/2))))
	})

	It("drains one under writers, one tenant at a time, and loses no write though the manager is killed", func(ctx context.Context) {
		store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: source}}
		// The manager is killed once in each of these.
		kills := []v1alpha2.TransferPhase{v1alpha2.TransferStopping, v1alpha2.TransferCopying}
		tenants.byStore(ctx)[source].whileAllWrite(ctx, func() {
			patch(ctx, admin, store, fmt.Sprintf(`{"metadata": {"annotations": {%q: "1"}}}`, hangarv1.DrainAnnotation))
			Eventually(ctx, func() string {
				phases := transferring(ctx)
				Expect(len(phases)).To(BeNumerically("<=", 1))
				if len(kills) > 0 && slices.Contains(phases, kills[0]) {
					By("killing the manager in the phase " + string(kills[0]))
					killManager(ctx)
					kills = kills[1:]
				}
				return fixtures.Describe(get(ctx, admin, client.ObjectKeyFromObject(store), store).Status.Conditions)
			}).WithTimeout(20 * time.Minute).WithPolling(200 * time.Millisecond).Should(ContainSubstring("Drained=True"))
		})
		Expect(kills).To(BeEmpty())
		Expect(tenants.byStore(ctx)).To(HaveKeyWithValue(target, HaveLen(fleetSize)))
	})
})
