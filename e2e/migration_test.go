//go:build e2e && linux

package e2e_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// addBallast gives a cluster that many keys of 5,000 random bytes, which do not compress, and which its API server does not read.
func (c *cluster) addBallast(ctx context.Context, store *clientv3.Client, series string, count int) {
	GinkgoHelper()
	addBallast(ctx, store, c.ballastPrefix(ctx)+series, count)
}

func addBallast(ctx context.Context, store *clientv3.Client, prefix string, count int) {
	GinkgoHelper()
	Expect(inParallel(count, 32, func(i int) error {
		value := make([]byte, 5000)
		rand.Read(value)
		_, err := store.Put(ctx, fmt.Sprint(prefix, i), string(value))
		return err
	})).To(Succeed())
}

func (c *cluster) ballastPrefix(ctx context.Context) string {
	return "/" + plane.GeneratedPrefix + string(get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{}).Data["storage-id"]) + "/ballast/"
}

// migrate returns once the cluster has settled in that store, and left nothing in another.
func (c *cluster) migrate(ctx context.Context, store string) {
	GinkgoHelper()
	patch(ctx, admin, c.plane(ctx), `{"spec": {"dataStoreName": "`+store+`"}}`)
	Eventually(ctx, func() []string { return plane.DataStoresOf(c.plane(ctx)) }).WithTimeout(time.Hour).Should(ConsistOf(store))
}

var _ = It("A migration between etcds loses no write, though the manager is killed in each phase", Label("slow"), func(ctx context.Context) {
	needsLab()
	const keys = 10_000
	source, target := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: "source"}}, &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: "target"}}
	var inSource, inTarget *clientv3.Client
	source.Spec, inSource = loneEtcdWithRoot(ctx)
	target.Spec, inTarget = loneEtcdWithRoot(ctx)
	createForSpec(ctx, source)
	DeferCleanup(func(ctx context.Context) error { return admin.Delete(ctx, target) })
	c := draft(ctx, 1, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DataStoreName = source.Name }).create(ctx)
	c.awaitWorker(ctx)
	c.addBallast(ctx, inSource, "early-", keys) // this also puts the target's revision behind, which makes Preparing last

	killIn := func(phase v1alpha2.TransferPhase, whileDead func()) {
		By("killing the manager in the phase " + string(phase))
		Eventually(ctx, passes).Should(BeNumerically(">", 0))
		pid := managerPID(ctx, "hangar-system")
		Eventually(ctx, transferring).WithPolling(20 * time.Millisecond).Should(ConsistOf(phase))
		must(management.Run(ctx, "kill", "-KILL", pid))
		Expect(transferring(ctx)).To(ConsistOf(phase))
		whileDead()
		must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "delete", "pods", "--all")) // the kubelet would wait longer each time
	}
	tenant := c.tenant(ctx)
	whileWriting(ctx, tenant, "migration", func() {
		patch(ctx, admin, c.plane(ctx), `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
		killIn(v1alpha2.TransferPending, func() { Expect(admin.Create(ctx, target)).To(Succeed()) })
		killIn(v1alpha2.TransferPreparing, func() {})
		killIn(v1alpha2.TransferFollowing, func() {
			Expect(tenant.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: markerKey.Namespace, Name: markerKey.Name}})).To(Succeed())
		})
		killIn(v1alpha2.TransferStopping, func() { c.addBallast(ctx, inSource, "late-", keys) })
		killIn(v1alpha2.TransferCopying, func() {})
		c.migrate(ctx, target.Name)
		c.awaitSettled(ctx)
	})
	c.readMarker(ctx, c.kubeconfig(ctx))
	c.runPod(ctx)
	Expect(must(inTarget.Get(ctx, c.ballastPrefix(ctx), clientv3.WithPrefix(), clientv3.WithCountOnly())).Count).To(BeEquivalentTo(2 * keys))
})
