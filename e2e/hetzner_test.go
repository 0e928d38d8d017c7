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
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
)

// scrapeManager reads a manager's metrics as Prometheus would, from within the management cluster.
func scrapeManager(ctx context.Context, pod corev1.Pod) (string, error) {
	GinkgoHelper()
	scraper := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "default"}}
	Expect(client.IgnoreAlreadyExists(admin.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "scraper"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:monitoring"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: scraper.Namespace, Name: scraper.Name}},
	}))).To(Succeed())
	request := &authenticationv1.TokenRequest{}
	Expect(admin.SubResource("token").Create(ctx, scraper, request)).To(Succeed())
	return management.Run(ctx, "kubectl", "--server=https://"+pod.Status.PodIP+":8080", "--insecure-skip-tls-verify", "--token="+request.Status.Token, "get", "--raw", "/metrics")
}

// isReadyManager judges a pod of the manager's namespace, where the waker may run too.
func isReadyManager(pod corev1.Pod) bool {
	return kube.IsReady(pod) && !strings.HasPrefix(pod.Name, wakerKey.Name)
}

// passes is the number of control plane reconciles that the running manager has finished, or -1.
func passes(ctx context.Context) int {
	pods := list(ctx, admin, &corev1.PodList{}, client.InNamespace("hangar-system")).Items
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !isReadyManager(pod) })
	if len(pods) != 1 {
		return -1
	}
	metrics, err := scrapeManager(ctx, pods[0])
	if err != nil {
		return -1
	}
	count := 0
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, `controller_runtime_reconcile_total{controller="controlplane"`) {
			count += must(strconv.Atoi(strings.Fields(line)[1]))
		}
	}
	return count
}

func restartManager(ctx context.Context) {
	GinkgoHelper()
	Expect(admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace("hangar-system"))).To(Succeed())
	Eventually(ctx, passes).Should(BeNumerically(">", 0))
}

var _ = Describe("The Hetzner example", Ordered, func() {
	var c *cluster
	var prefix string

	BeforeAll(func(ctx context.Context) {
		c = draft(ctx, 1, nil).create(ctx)
		c.awaitSettled(ctx)
		prefix = "/hangar_" + string(get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{}).Data["storage-id"]) + "/"
	})

	It("has the Service's address on all three objects", func(ctx context.Context) {
		Expect(c.endpoints(ctx)).To(HaveEach(c.serviceAddress(ctx)))
	})

	It("runs the manager, etcd and the control plane under the restricted Pod Security level", func(ctx context.Context) {
		for _, namespace := range []string{"hangar-system", hangarv1.StorageNamespace, c.Namespace} {
			Expect(get(ctx, admin, client.ObjectKey{Name: namespace}, &corev1.Namespace{}).Labels).To(HaveKeyWithValue(enforce, "restricted"))
			Eventually(ctx, func() []corev1.Pod {
				return list(ctx, admin, &corev1.PodList{}, client.InNamespace(namespace)).Items
			}).Should(HaveEach(Satisfy(kube.IsReady)))
		}
	})

	It("gets a Ready worker from its MachineDeployment", func(ctx context.Context) {
		needsLab()
		Expect(c.awaitWorker(ctx).Status.NodeInfo.KubeletVersion).To(HavePrefix(c.Version))
		Eventually(ctx, func() []metav1.Condition {
			return get(ctx, admin, c.key(""), &clusterv1.Cluster{}).Status.Conditions
		}).Should(ContainElement(And(HaveField("Type", clusterv1.AvailableCondition), HaveField("Status", metav1.ConditionTrue))))
		Expect(management.Clusterctl(ctx, "get", "kubeconfig", c.Name, "--namespace", c.Namespace)).To(ContainSubstring(c.serviceAddress(ctx).URL()))
	})

	It("runs a pod that resolves and calls the API, with logs and exec", func(ctx context.Context) {
		needsLab()
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
	})

	It("keeps a Secret unreadable in etcd", func(ctx context.Context) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}, StringData: map[string]string{"key": "plain-text"}}
		Expect(c.tenant(ctx).Create(ctx, secret)).To(Succeed())
		stored := must(storeAs(ctx, nil).Get(ctx, prefix+"secrets/default/marker")).Kvs
		Expect(stored).To(HaveLen(1))
		Expect(string(stored[0].Value)).To(And(HavePrefix("k8s:enc:secretbox:"), Not(ContainSubstring("plain-text"))))
	})

	Context("beside a cluster whose pods cannot be scheduled", func() {
		var stuck *cluster
		BeforeAll(func(ctx context.Context) {
			stuck = draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) {
				kcp.Spec.Deployment.NodeSelector = map[string]string{"no": "where"}
			}).create(ctx)
		})

		It("sees that one's endpoint published all the same", func(ctx context.Context) {
			stuck.await(ctx, v1alpha2.APIServerReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonPodUnschedulable)
			Expect(stuck.endpoints(ctx)).To(HaveEach(stuck.serviceAddress(ctx)))
			Expect(stuck.plane(ctx).Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeFalse()))
		})

		It("is out of reach of that one's etcd credential", func(ctx context.Context) {
			credential := datastore.Connection{Files: get(ctx, admin, stuck.key("-hangar-datastore"), &corev1.Secret{}).Data}.Credential()
			own := "/hangar_" + string(get(ctx, admin, stuck.key("-hangar-keys"), &corev1.Secret{}).Data["storage-id"]) + "/"
			neighbour, target := storeAs(ctx, &credential), prefix+"secrets/default/marker"
			revision := must(neighbour.Put(ctx, own+"key", "")).Header.Revision
			for _, op := range []clientv3.Op{clientv3.OpGet(prefix, clientv3.WithPrefix()), clientv3.OpPut(target, ""), clientv3.OpDelete(target)} {
				Expect(neighbour.Do(ctx, op)).Error().To(MatchError(rpctypes.ErrPermissionDenied))
				Expect(neighbour.Txn(ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{op}, nil)).Commit()).Error().To(MatchError(rpctypes.ErrPermissionDenied))
			}
			watch := <-neighbour.Watch(ctx, own, clientv3.WithFromKey(), clientv3.WithRev(revision))
			Expect(watch.Err()).To(MatchError(ContainSubstring("permission denied")))
			Expect(neighbour.Compact(ctx, revision)).Error().To(MatchError(rpctypes.ErrPermissionDenied))
		})
	})

	It("writes nothing in 50 reconciles and a restart of the manager", func(ctx context.Context) {
		needsLab()
		// This is the last condition to change once a worker has joined.
		c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
		since := time.Now()
		for pass := range 50 {
			before := passes(ctx)
			patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"metadata": {"annotations": {"test.example/pass": "%d"}}}`, pass))
			Eventually(ctx, passes).WithPolling(20 * time.Millisecond).Should(BeNumerically(">", before))
		}
		restartManager(ctx)
		Expect(managerWrites(c.Namespace, since)).To(BeEmpty())
		Expect(managerWrites(hangarv1.StorageNamespace, since)).To(BeEmpty())
		Expect(managerWrites(c.Namespace, time.Time{})).NotTo(BeEmpty(), "the audit log does show the start")
	})

	It("has made one ReplicaSet and restarted no container", func(ctx context.Context) {
		Expect(list(ctx, admin, &appsv1.ReplicaSetList{}, client.InNamespace(c.Namespace)).Items).To(HaveLen(1))
		status := c.pods(ctx)[0].Status
		Expect(append(status.InitContainerStatuses, status.ContainerStatuses...)).To(And(HaveLen(4), HaveEach(HaveField("RestartCount", BeZero()))))
	})

	It("fails no request through a rollout, with a fail-closed webhook, an aggregated API and logs -f", func(ctx context.Context) {
		needsLab()
		c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
		tenant := must(management.ConfigFrom(c.kubeconfig(ctx)))
		Expect(drill.Install(ctx, theLab, tenant)).To(Succeed())
		report, err := drill.During(ctx, tenant, func() error { return drill.Roll(ctx, admin, c.key("")) })
		GinkgoWriter.Println(report, err)
		Expect(err).NotTo(HaveOccurred())
	})

	It("loses no write with an etcd member's volume", func(ctx context.Context) {
		needsLab()
		c.replaceMembers(ctx, 1)
	})

	It("leaves no object and no key when its Cluster is deleted", func(ctx context.Context) {
		c.delete(ctx)
		for _, kind := range []string{
			"v1 Secret", "v1 Service", "v1 Pod", "apps/v1 Deployment", "apps/v1 ReplicaSet", "policy/v1 PodDisruptionBudget",
			v1alpha2.GroupVersion.String() + " " + v1alpha2.Kind, clusterv1.GroupVersion.String() + " Machine",
		} {
			left := &metav1.PartialObjectMetadataList{}
			left.APIVersion, left.Kind, _ = strings.Cut(kind+"List", " ")
			Eventually(ctx, func() []metav1.PartialObjectMetadata {
				return list(ctx, admin, left, client.InNamespace(c.Namespace)).Items
			}).Should(BeEmpty(), kind)
		}
		store, schema := storeAs(ctx, nil), strings.Trim(prefix, "/")
		Expect(must(store.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithKeysOnly())).Kvs).NotTo(ContainElement(HaveField("Key", ContainSubstring(schema))))
		Expect(must(store.UserList(ctx)).Users).NotTo(ContainElement(HavePrefix(schema)))
		Expect(must(store.RoleList(ctx)).Roles).NotTo(ContainElement(schema))
	})
})

var _ = Describe("An older Kubernetes", Label("slow"), func() {
	It("takes a real worker of its own version", func(ctx context.Context) {
		needsLab()
		c := draft(ctx, 1, nil)
		c.Version = "v1.31.4"
		Expect(management.Load(ctx, must(lab.ControlPlaneImages(ctx, c.Version))...)).To(Succeed())
		c.create(ctx).awaitSettled(ctx)
		Expect(c.plane(ctx).Status.Version).To(Equal(c.Version))
		Expect(c.awaitWorker(ctx).Status.NodeInfo.KubeletVersion).To(HavePrefix(c.Version))
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
	})
})
