//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// whileWriting creates numbered ConfigMaps throughout an action, checks that each acknowledged one is there, and returns the failures.
func whileWriting(ctx context.Context, tenant client.Client, series string, action func()) (failures []error) {
	GinkgoHelper()
	var acknowledged []string
	writing, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for i := 0; writing.Err() == nil; i++ {
			name := fmt.Sprint(series, "-", i)
			if err := tenant.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}); err != nil {
				failures = append(failures, err)
			} else {
				acknowledged = append(acknowledged, name)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	action()
	stop()
	<-ended
	expectKept(ctx, tenant, acknowledged)
	return failures
}

// expectKept checks that the namespace default has the ConfigMaps whose creation was acknowledged.
func expectKept(ctx context.Context, tenant client.Client, acknowledged []string) {
	GinkgoHelper()
	lost := sets.New(acknowledged...)
	for _, object := range list(ctx, tenant, &corev1.ConfigMapList{}, client.InNamespace("default")).Items {
		lost.Delete(object.Name)
	}
	Expect(acknowledged).NotTo(BeEmpty())
	Expect(lost).To(BeEmpty(), "these writes were acknowledged")
}

// awaitNewPods waits until the control plane has settled on pods that it did not have before.
func (c *cluster) awaitNewPods(ctx context.Context, change string) {
	GinkgoHelper()
	before := c.pods(ctx)
	patch(ctx, admin, c.plane(ctx), change)
	for _, pod := range before {
		Eventually(ctx, c.pods).ShouldNot(ContainElement(HaveField("UID", pod.UID)))
	}
	c.awaitSettled(ctx)
}

func awaitStore(ctx context.Context, name, condition string, reason v1alpha2.Reason) (status hangarv1.DataStoreStatus) {
	GinkgoHelper()
	Eventually(ctx, func() string {
		status = get(ctx, admin, client.ObjectKey{Name: name}, &hangarv1.DataStore{}).Status
		return fixtures.Describe(status.Conditions)
	}).Should(MatchRegexp(`\s%s=\w+ %s:`, condition, reason))
	return status
}

// loseVolumes deletes members' claims and pods, so that they come back empty.
func loseVolumes(ctx context.Context, members ...string) {
	for _, member := range members {
		must(management.Run(ctx, "kubectl", "--namespace", hangarv1.StorageNamespace, "delete", "--wait=false", "pvc/data-"+member, "pod/"+member))
	}
}

// replaceMembers takes the volumes of those members of the default store away, one after the other, while the cluster writes.
func (c *cluster) replaceMembers(ctx context.Context, ordinals ...int) {
	GinkgoHelper()
	failures := whileWriting(ctx, c.tenant(ctx), "member", func() {
		for _, ordinal := range ordinals {
			loseVolumes(ctx, fmt.Sprint("default-etcd-", ordinal))
			Eventually(ctx, func() int32 { return awaitStore(ctx, "default", "Ready", v1alpha2.ReasonServing).ReadyMembers }).Should(BeEquivalentTo(2))
			Eventually(ctx, func() int32 { return awaitStore(ctx, "default", "Reconciling", "Settled").ReadyMembers }).Should(BeEquivalentTo(3))
		}
	})
	GinkgoWriter.Println("failed requests:", len(failures))
	Expect(must(storeAs(ctx, nil).MemberList(ctx)).Members).To(And(HaveLen(3), HaveEach(HaveField("IsLearner", false))))
}

var _ = Describe("A cluster that lives for years", Ordered, Label("slow"), func() {
	var c *cluster
	marker := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}, StringData: map[string]string{"key": "kept"}}
	hasMarker := func(ctx context.Context) {
		GinkgoHelper()
		Expect(get(ctx, c.tenant(ctx), client.ObjectKeyFromObject(marker), &corev1.Secret{}).Data).To(HaveKeyWithValue("key", BeEquivalentTo("kept")))
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		c = draft(ctx, 1, nil)
		c.Version = "v1.33.4"
		Expect(management.Load(ctx, must(lab.ControlPlaneImages(ctx, c.Version))...)).To(Succeed())
		c.create(ctx).awaitSettled(ctx)
		// The worker has no registry to pull the add-ons' next images from.
		Expect(theLab.Node(c.awaitWorker(ctx).Name).Load(ctx, must(lab.WorkerImages(ctx, "v1.34.3"))...)).To(Succeed())
		Expect(c.tenant(ctx).Create(ctx, marker)).To(Succeed())
	})

	It("fails no request through an upgrade and a rotation of its certificates", func(ctx context.Context) {
		Expect(whileWriting(ctx, c.tenant(ctx), "rollout", func() {
			c.awaitNewPods(ctx, `{"spec": {"version": "v1.34.3"}}`)
			Eventually(ctx, func() (string, error) {
				return c.kubectl(ctx, "--namespace=kube-system", "get", "daemonset/kube-proxy", "--output=wide")
			}).Should(ContainSubstring("kube-proxy:v1.34.3"))
			before := c.kubeconfig(ctx)
			c.awaitNewPods(ctx, `{"metadata": {"annotations": {"`+v1alpha2.RotateCertificatesAnnotation+`": "1"}}}`)
			Expect(string(c.kubeconfig(ctx)) == string(before)).To(BeFalse())
		})).To(BeEmpty())
	})

	// Each in turn, so that one of them is the leader, and the manager does not always speak to that.
	It("loses no write with each etcd member's volume", func(ctx context.Context) { c.replaceMembers(ctx, 0, 1, 2) })

	It("rotates its CA while its worker is replaced", func(ctx context.Context) {
		worker, oldCertificate := c.awaitWorker(ctx), must(management.ConfigFrom(c.kubeconfig(ctx)))
		patch(ctx, admin, c.plane(ctx), `{"metadata": {"annotations": {"`+v1alpha2.RotateCAAnnotation+`": "1"}}}`)
		Eventually(ctx, func() string {
			return c.await(ctx, v1alpha2.RotatingCACondition, metav1.ConditionTrue, v1alpha2.Reason(plane.ReplacingWorkers))
		}).Should(ContainSubstring(worker.Name))
		ready := func(node *corev1.Node) (found corev1.NodeCondition) {
			Expect(node.Status.Conditions).To(ContainElement(HaveField("Type", corev1.NodeReady), &found))
			return found
		}
		Expect(ready(c.awaitWorker(ctx)).LastTransitionTime).To(Equal(ready(worker).LastTransitionTime), "the old worker has stayed Ready")

		patch(ctx, admin, get(ctx, admin, c.key("-workers"), &clusterv1.MachineDeployment{}), `{"spec": {"template": {"spec": {"version": "v1.34.3"}}}}`)
		Eventually(ctx, func() string {
			return c.await(ctx, v1alpha2.RotatingCACondition, metav1.ConditionTrue, v1alpha2.Reason(plane.ReplacingWorkersAgain))
		}).Should(ContainSubstring("once more"))
		Expect(admin.Delete(ctx, get(ctx, admin, client.ObjectKey{Namespace: c.Namespace, Name: c.awaitWorker(ctx).Name}, &clusterv1.Machine{}))).To(Succeed())
		c.await(ctx, v1alpha2.RotatingCACondition, metav1.ConditionFalse, v1alpha2.ReasonNotRotating)
		c.awaitWorker(ctx)
		c.runPod(ctx)
		oldCertificate.CAData = get(ctx, admin, c.key("-ca"), &corev1.Secret{}).Data["tls.crt"]
		Expect(strings.Count(string(oldCertificate.CAData), "BEGIN")).To(Equal(1))
		Expect(must(lab.NewClient(oldCertificate)).List(ctx, &corev1.NodeList{})).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
	})

	It("waits without its keys, makes none, and recovers when they return", func(ctx context.Context) {
		keys := get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{})
		Expect(admin.Delete(ctx, keys)).To(Succeed())
		c.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonKeysMissing)
		keys.ResourceVersion = ""
		Expect(admin.Create(ctx, keys)).To(Succeed(), "Hangar has made none meanwhile")
		c.awaitSettled(ctx)
	})

	It("comes back when its control plane is deleted and applied again", func(ctx context.Context) {
		worker, endpoints := c.awaitWorker(ctx), c.endpoints(ctx)
		Expect(admin.Delete(ctx, c.plane(ctx))).To(Succeed())
		Eventually(ctx, func() error { return admin.Get(ctx, c.key(""), &appsv1.Deployment{}) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		c.Version = "v1.34.3"
		Expect(admin.Create(ctx, must(c.Objects())[1])).To(Succeed())
		c.awaitSettled(ctx)
		hasMarker(ctx)
		Expect(c.endpoints(ctx)).To(Equal(endpoints))
		Expect(c.awaitWorker(ctx).UID).To(Equal(worker.UID))
		Eventually(ctx, func() (string, error) { return c.kubectl(ctx, "logs", "probe") }).Should(Equal("greetings\n"))
	})
})

var _ = Describe("A small store", Ordered, Label("slow"), func() {
	const name = "small"
	var filler, neighbour *cluster
	killAll := func(ctx context.Context) {
		Expect(admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(hangarv1.StorageNamespace), membersLabels(name), client.GracePeriodSeconds(1))).To(Succeed())
	}

	BeforeAll(func(ctx context.Context) {
		needsLab()
		managedStore(ctx, name, hangarv1.ManagedEtcd{Quota: new(resource.MustParse("32Mi"))})
		onStore := func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DataStoreName = name }
		filler, neighbour = draft(ctx, 0, onStore).create(ctx), draft(ctx, 0, onStore).create(ctx)
		filler.awaitSettled(ctx)
		neighbour.awaitSettled(ctx)
	})

	It("warns, raises its alarm on each tenant, and takes writes again once keys are deleted", func(ctx context.Context) {
		tenant := filler.tenant(ctx)
		write := func() error {
			return tenant.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "filler-", Labels: map[string]string{"filler": ""}}})
		}
		doomed := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "doomed"}}
		Expect(tenant.Create(ctx, doomed)).To(Succeed())
		// No tenant can fill the store while the manager runs, so its administrator does.
		root, written := dialStore(ctx, managed.Etcd{Store: name}, rootAccess(ctx, managed.Etcd{Store: name}).Credential), 0
		fill := func() error {
			written++
			_, err := root.Put(ctx, fmt.Sprint("ballast/", written), strings.Repeat("x", 500<<10))
			return err
		}
		for range 52 { // with the two clusters' own objects, between 80% and all of the quota
			Expect(fill()).To(Succeed())
		}
		Expect(awaitStore(ctx, name, hangarv1.SpaceAvailableCondition, v1alpha2.ReasonQuotaNear).Tenants).To(BeEquivalentTo(2))
		neighbour.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonQuotaNear)

		Eventually(ctx, fill).WithPolling(50 * time.Millisecond).Should(MatchError(ContainSubstring("database space exceeded")))
		for _, c := range []*cluster{filler, neighbour} {
			c.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonSpaceAlarm)
		}
		Expect(tenant.Delete(ctx, doomed)).To(Succeed(), "a tenant can delete under the alarm")
		By("asking for a rebuild, which has to wait for room")
		store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: name}}
		patch(ctx, admin, store, fmt.Sprintf(`{"metadata": {"annotations": {%q: "1"}}}`, hangarv1.RaiseRevisionAnnotation))
		awaitStore(ctx, name, hangarv1.ReadyCondition, v1alpha2.ReasonSpaceAlarm)
		Eventually(ctx, func() error {
			_, err := root.Delete(ctx, "ballast/", clientv3.WithPrefix())
			return err
		}).Should(Succeed())
		Eventually(ctx, func() *metav1.Time {
			return get(ctx, admin, client.ObjectKeyFromObject(store), store).Status.RevisionRaisedAt
		}).ShouldNot(BeNil())
		neighbour.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonClaimed)
		Eventually(ctx, write).Should(Succeed())
		Eventually(ctx, func() error {
			return neighbour.tenant(ctx).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "raised-"}})
		}).Should(Succeed())
		neighbour.awaitSettled(ctx)
	})

	It("replaces its members one by one for a new setting, and comes back when all die at once", func(ctx context.Context) {
		selector := []client.ListOption{client.InNamespace(hangarv1.StorageNamespace), membersLabels(name)}
		whileWriting(ctx, neighbour.tenant(ctx), "members", func() {
			patch(ctx, admin, &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: name}}, `{"spec": {"managed": {"quota": "64Mi"}}}`)
			Eventually(ctx, func() (updated int) {
				ready := slices.DeleteFunc(list(ctx, admin, &corev1.PodList{}, selector...).Items, func(pod corev1.Pod) bool { return !kube.IsReady(pod) })
				Expect(len(ready)).To(BeNumerically(">=", 2))
				return len(slices.DeleteFunc(ready, func(pod corev1.Pod) bool {
					return !slices.Contains(pod.Spec.Containers[0].Args, "--quota-backend-bytes=67108864")
				}))
			}).Should(Equal(3))
		})
		whileWriting(ctx, neighbour.tenant(ctx), "deaths", func() {
			before := list(ctx, admin, &corev1.PodList{}, selector...).Items
			killAll(ctx)
			Eventually(ctx, func() []corev1.Pod { return list(ctx, admin, &corev1.PodList{}, selector...).Items }).Should(And(HaveLen(3), HaveEach(And(
				Satisfy(kube.IsReady), HaveField("UID", Not(BeElementOf(before[0].UID, before[1].UID, before[2].UID)))))))
			neighbour.awaitSettled(ctx)
		})
	})

	It("gives a trimmer that cannot pull its image another, and leaves that member's etcd running", func(ctx context.Context) {
		member := membersOf(ctx, name)[0]
		must(management.Run(ctx, "kubectl", "--namespace", member.Namespace, "set", "image", "pod/"+member.Name, "trim-log=localhost/absent:1"))
		Eventually(ctx, func(g Gomega) {
			now := *get(ctx, admin, client.ObjectKeyFromObject(&member), &corev1.Pod{})
			g.Expect(now.Spec.Containers[1].Image).To(Equal(member.Spec.Containers[1].Image))
			g.Expect(kube.IsReady(now)).To(BeTrue())
			g.Expect(kube.StatusOf(now, "etcd").ContainerID).To(Equal(kube.StatusOf(member, "etcd").ContainerID))
		}).Should(Succeed())
	})

	It("says when all its volumes are lost, never starts empty, and serves again when they return", func(ctx context.Context) {
		inEachVolume(ctx, name, "mv member-data aside")
		killAll(ctx)
		Expect(filler.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonDataMissing)).To(ContainSubstring("Restore the volumes"))

		inEachVolume(ctx, name, "rm -rf member-data && mv aside member-data")
		killAll(ctx)
		filler.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionTrue, "")
		Expect(list(ctx, filler.tenant(ctx), &corev1.ConfigMapList{}, client.HasLabels{"filler"}).Items).NotTo(BeEmpty())
	})
})
