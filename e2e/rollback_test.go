//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// membersOf lists a store's members, without the other pods that it has.
func membersOf(ctx context.Context, store string) []corev1.Pod {
	GinkgoHelper()
	pods := list(ctx, admin, &corev1.PodList{}, client.InNamespace(hangarv1.StorageNamespace), membersLabels(store)).Items
	return slices.DeleteFunc(pods, managed.IsFiller)
}

func membersLabels(store string) client.MatchingLabels {
	return client.MatchingLabels{plane.OwnerLabel: store, "app.kubernetes.io/name": "etcd"}
}

// inEachVolume runs a shell command in the folder of each member's volume.
func inEachVolume(ctx context.Context, store, command string) {
	GinkgoHelper()
	for _, folder := range volumeFolders(ctx, store) {
		must(management.Run(ctx, "env", "-C", folder, "sh", "-c", command))
	}
}

// volumeFolders gives the folder of each member's volume, on its node.
func volumeFolders(ctx context.Context, store string) (folders []string) {
	GinkgoHelper()
	for i := range managed.Members {
		claim := get(ctx, admin, client.ObjectKey{Namespace: hangarv1.StorageNamespace, Name: fmt.Sprint("data-", store, "-etcd-", i)}, &corev1.PersistentVolumeClaim{})
		folders = append(folders, "/var/lib/volumes/"+claim.Spec.VolumeName)
	}
	return folders
}

// whileFrozen stops a store's members for a command on their volumes, and then sends them that signal.
func whileFrozen(ctx context.Context, store, command, signal string) {
	GinkgoHelper()
	var pids []string
	for _, pod := range membersOf(ctx, store) {
		pids = append(pids, pidOf(ctx, kube.StatusOf(pod, "etcd")))
	}
	must(management.Run(ctx, append([]string{"kill", "-STOP"}, pids...)...))
	inEachVolume(ctx, store, command)
	must(management.Run(ctx, append([]string{"kill", signal}, pids...)...))
}

// watchConfigMaps runs an informer until the end of the container, and returns the names that it holds.
func (c *cluster) watchConfigMaps(ctx context.Context) func() []string {
	GinkgoHelper()
	clients := must(kubernetes.NewForConfig(must(management.ConfigFrom(c.kubeconfig(ctx)))))
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(clients.CoreV1().RESTClient(), "configmaps", "default", fields.Everything()), &corev1.ConfigMap{}, 0)
	running, stop := context.WithCancel(context.Background())
	DeferCleanup(stop)
	go informer.RunWithContext(running)
	return informer.GetStore().ListKeys
}

var _ = Describe("A managed etcd that goes back in time", Ordered, Label("slow"), func() {
	const name = "fragile"
	var (
		c       *cluster
		worker  *corev1.Node
		watched func() []string
		store   *hangarv1.DataStore
	)
	configMap := func(name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	}
	write := func(ctx context.Context, name string) {
		GinkgoHelper()
		Eventually(ctx, func() error { return client.IgnoreAlreadyExists(c.tenant(ctx).Create(ctx, configMap(name))) }).Should(Succeed())
		Eventually(ctx, watched).Should(ContainElement("default/" + name))
	}
	// runPod needs the kubelet to hear of a new pod.
	runPod := func(ctx context.Context, name string) {
		GinkgoHelper()
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(0)),
			Containers:                    []corev1.Container{{Name: name, Image: lab.ToolsImage, Command: []string{"sleep", "86400"}}},
		}}
		tenant := c.tenant(ctx)
		Eventually(ctx, func() error { return client.IgnoreAlreadyExists(tenant.Create(ctx, pod)) }).Should(Succeed())
		Eventually(ctx, func() bool { return kube.IsReady(*get(ctx, tenant, client.ObjectKeyFromObject(pod), pod)) }).WithTimeout(2 * time.Minute).Should(BeTrue())
	}
	// goOn takes both watchers further than an idle cluster would come again within the test.
	goOn := func(ctx context.Context, name string) {
		GinkgoHelper()
		tenant := c.tenant(ctx)
		for i := range 1000 {
			patch(ctx, tenant, configMap("kept"), fmt.Sprintf(`{"data": {%q: "%d"}}`, name, i))
		}
		write(ctx, name)
		runPod(ctx, name)
	}
	status := func(ctx context.Context) hangarv1.DataStoreStatus {
		return get(ctx, admin, client.ObjectKeyFromObject(store), &hangarv1.DataStore{}).Status
	}
	// expectFollowed waits for the recovery, and then for both watchers to see later writes.
	expectFollowed := func(ctx context.Context, raisedBefore *metav1.Time, lost, later string) {
		GinkgoHelper()
		Eventually(ctx, status).Should(HaveField("RevisionRaisedAt", Not(Equal(raisedBefore))))
		Eventually(ctx, watched).Should(And(ContainElement("default/kept"), Not(ContainElement("default/"+lost))))
		c.awaitSettled(ctx)
		write(ctx, later)
		runPod(ctx, later)
		get(ctx, c.tenant(ctx), markerKey, &corev1.Secret{})
		Expect(c.awaitWorker(ctx).UID).To(Equal(worker.UID))
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		store = managedStore(ctx, name, hangarv1.ManagedEtcd{Snapshots: hangarv1.Snapshots{IntervalSeconds: 15}})
		c = draft(ctx, 1, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DataStoreName = name }).create(ctx)
		c.mark(ctx)
		worker = c.awaitWorker(ctx)
		c.healthCheck(ctx)
		watched = c.watchConfigMaps(ctx)
		write(ctx, "kept")
	})

	It("has started at a revision from the clock", func(ctx context.Context) {
		revision := must(strconv.ParseInt(get(ctx, c.tenant(ctx), client.ObjectKeyFromObject(configMap("kept")), &corev1.ConfigMap{}).ResourceVersion, 10, 64))
		Expect(revision).To(BeNumerically(">", datastore.RevisionAt(store.CreationTimestamp.Time)))
	})

	It("is followed by a client and a kubelet when all its volumes are put back from an earlier copy", func(ctx context.Context) {
		whileFrozen(ctx, name, "cp --archive member-data copy", "-CONT")
		mark := func() string {
			return get(ctx, admin, client.ObjectKey{Namespace: hangarv1.StorageNamespace, Name: name + "-tending"}, &coordinationv1.Lease{}).ResourceVersion
		}
		goOn(ctx, "after-the-copy")
		Eventually(ctx, mark).ShouldNot(Equal(mark()))
		whileFrozen(ctx, name, "rm -r member-data && mv copy member-data", "-KILL")
		expectFollowed(ctx, nil, "after-the-copy", "after-the-volumes")
	})

	It("is followed likewise when it is lost, and rebuilt from its snapshot", func(ctx context.Context) {
		begun := time.Now()
		Eventually(ctx, func() time.Time { return snapshot.TakenAt(status(ctx).Snapshots[0]) }).Should(BeTemporally(">", begun))
		before := status(ctx)
		goOn(ctx, "after-the-snapshot")
		loseVolumes(ctx, name+"-etcd-0", name+"-etcd-1", name+"-etcd-2")
		Expect(c.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonDataMissing)).To(ContainSubstring(hangarv1.RestoreSnapshotAnnotation))

		patch(ctx, admin, store, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, hangarv1.RestoreSnapshotAnnotation, before.Snapshots[0]))
		expectFollowed(ctx, before.RevisionRaisedAt, "after-the-snapshot", "after-the-rebuild")
		Expect(watched()).To(ContainElement("default/after-the-volumes"))
	})

	It("saves its data before it is taken back while it serves, so that this can be undone", func(ctx context.Context) {
		restore := func(snapshot string) {
			patch(ctx, admin, store, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, hangarv1.RestoreSnapshotAnnotation, snapshot))
		}
		begun := time.Now()
		Eventually(ctx, func() time.Time { return snapshot.TakenAt(status(ctx).Snapshots[0]) }).Should(BeTemporally(">", begun))
		before := status(ctx)
		write(ctx, "before-the-mistake")
		restore(before.Snapshots[0])
		expectFollowed(ctx, before.RevisionRaisedAt, "before-the-mistake", "after-the-mistake")

		mistaken := status(ctx)
		saved := slices.IndexFunc(mistaken.Snapshots, func(name string) bool { return strings.HasSuffix(name, "-before-rebuild") })
		restore(mistaken.Snapshots[saved])
		expectFollowed(ctx, mistaken.RevisionRaisedAt, "after-the-mistake", "after-the-undoing")
		Expect(watched()).To(ContainElement("default/before-the-mistake"))
	})

	It("comes back by itself, with every write, when its namespace is deleted", func(ctx context.Context) {
		namespace := get(ctx, admin, client.ObjectKey{Name: hangarv1.StorageNamespace}, &corev1.Namespace{})
		before := status(ctx)
		Expect(admin.Delete(ctx, namespace)).To(Succeed())
		c.await(ctx, clusterv1.AvailableCondition, metav1.ConditionFalse, "")
		Eventually(ctx, func() []corev1.Namespace { return list(ctx, admin, &corev1.NamespaceList{}).Items }).
			Should(ContainElement(And(HaveField("Name", namespace.Name), HaveField("UID", Not(Equal(namespace.UID))))))
		c.awaitSettled(ctx)
		write(ctx, "after-the-namespace")
		runPod(ctx, "after-the-namespace")
		Expect(watched()).To(ContainElement("default/after-the-rebuild"), "the annotation, which is still there, has not acted again")
		Expect(status(ctx).Snapshots).To(ContainElement(before.Snapshots[0]))
		Expect(c.awaitWorker(ctx).UID).To(Equal(worker.UID))
	})
})
