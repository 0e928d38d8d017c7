//go:build e2e && linux

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// askForConversion also gives up the images that only Kamaji needed in the lab. It takes the store.
const askForConversion = `{"spec": {"engine": "Builtin", "dataStoreName": %q, "registry": null, "addons": {
	"coreDNS": {"imageRepository": null, "imageTag": null},
	"kubeProxy": {"imageRepository": null, "config": {"conntrack": {"maxPerCore": 0}}},
	"konnectivity": {"server": {"image": null, "version": null}, "agent": {"version": null}}}}}`

// callerScript looks the workload's Service up by its name, and connects to it, again and again. So it needs both CoreDNS and kube-proxy.
const callerScript = `until nc -w 2 drill.drill.svc.cluster.local 443 </dev/null 2>/dev/null; do sleep 1; done
while true; do nc -w 2 drill.drill.svc.cluster.local 443 </dev/null && echo reached || echo failed; sleep 0.3; done`

// A convert is a cluster that begins under Kamaji, with what it had there.
type convert struct {
	*cluster
	config, withToken *rest.Config
	service           *corev1.Service
	machines          []clusterv1.Machine
	backup            hangarv1.Location
}

// startUnderKamaji returns once the cluster has a worker, a workload with a webhook, a pod that calls it, a resolver, and a backup.
func startUnderKamaji(ctx context.Context, version, store string, objects *testenv.Server) *convert {
	GinkgoHelper()
	c := &convert{cluster: draftForKamaji(ctx, 1, version, store).create(ctx)}
	c.await(ctx, clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)
	// Kamaji binds the administrator's role a moment after its API server answers.
	Eventually(ctx, func() (string, error) { return c.kubectl(ctx, "auth", "can-i", "create", "secrets") }).Should(ContainSubstring("yes"))
	c.mark(ctx)
	By("waiting for a worker under Kamaji")
	worker := theLab.Node(c.awaitWorker(ctx).Name)
	Expect(worker.Load(ctx, append(must(lab.WorkerImages(ctx, toolbox.KubernetesVersion)), must(lab.KamajisKubeProxy(ctx, version)))...)).To(Succeed())
	must(c.kubectl(ctx, "--namespace=kube-system", "delete", "pods", "--selector=k8s-app=kube-proxy")) // the kubelet would try that image again only later
	c.config = must(management.ConfigFrom(c.kubeconfig(ctx)))
	By("starting the workload")
	Expect(drill.Install(ctx, theLab, c.config)).To(Succeed())
	must(c.kubectl(ctx, "run", "caller", "--image="+lab.ToolsImage, "--grace-period=0", "--command", "--", "sh", "-c", callerScript))
	Eventually(ctx, func() (string, error) { return c.kubectl(ctx, "logs", "caller") }).Should(ContainSubstring("reached"))
	c.startResolver(ctx)

	must(c.kubectl(ctx, "create", "rolebinding", "reader", "--clusterrole=admin", "--serviceaccount=default:default"))
	c.withToken = rest.AnonymousClientConfig(c.config)
	c.withToken.Dial, c.withToken.BearerToken = c.config.Dial, strings.TrimSpace(must(c.kubectl(ctx, "create", "token", "default", "--duration=3h")))
	c.service = get(ctx, admin, c.key(""), &corev1.Service{})
	c.machines = list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	By("backing it up")
	c.backup = c.backUp(ctx, objects)
	return c
}

// convertInto converts the cluster under a writer, and waits until Hangar's add-ons have replaced Kamaji's.
func (c *convert) convertInto(ctx context.Context, store string) {
	GinkgoHelper()
	Expect(c.hangar(ctx, "convert", "--dry-run", "--to", store)).To(ContainSubstring("can be converted"))
	tenant := must(lab.NewClient(c.config))
	whileWriting(ctx, tenant, "conversion", func() {
		patch(ctx, admin, c.plane(ctx), fmt.Sprintf(askForConversion, store))
		Expect(c.hangar(ctx, "convert", "--yes", "--timeout=5m")).To(ContainSubstring("runs on the built-in engine"))
		c.awaitSettled(ctx)
	})
	By("waiting for Hangar's add-ons")
	Eventually(ctx, func() map[string]string {
		return get(ctx, tenant, client.ObjectKey{Namespace: "kube-system", Name: "coredns"}, &appsv1.Deployment{}).Labels
	}).Should(HaveKey(plane.OwnerLabel))
	for _, addon := range []string{"daemonset/kube-proxy", "daemonset/konnectivity-agent", "deployment/coredns"} {
		c.awaitAddon(ctx, addon)
	}
	Eventually(ctx, func() []corev1.Pod {
		return list(ctx, tenant, &corev1.PodList{}, client.InNamespace("kube-system")).Items
	}).Should(HaveEach(HaveField("DeletionTimestamp", BeNil())))
	c.expectNoGapInDNS(ctx)
	c.expectUndisturbed(ctx)
	calls := must(c.kubectl(ctx, "logs", "caller", "--timestamps"))
	Expect(calls).To(ContainSubstring("reached"))
	Expect(regexp.MustCompile(`.*failed.*`).FindAllString(calls, -1)).To(BeEmpty(), "DNS and kube-proxy have no gap")
	gone := fixtures.Object("kamaji.clastix.io/v1alpha1", "TenantControlPlane", "", "")
	Expect(admin.Get(ctx, c.key(""), gone)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

// expectUndisturbed checks that the cluster has its address, its Machine, its pods, its webhook and its credentials from under Kamaji.
func (c *convert) expectUndisturbed(ctx context.Context) {
	GinkgoHelper()
	service := get(ctx, admin, c.key(""), &corev1.Service{})
	Expect(service.UID).To(Equal(c.service.UID))
	Expect(service.Status).To(Equal(c.service.Status))
	Expect(service.Spec.ClusterIP).To(Equal(c.service.Spec.ClusterIP))
	for _, port := range c.service.Spec.Ports {
		Expect(service.Spec.Ports).To(ContainElement(And(HaveField("Port", port.Port), HaveField("NodePort", port.NodePort))))
	}
	Expect(list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items).To(ConsistOf(HaveField("UID", c.machines[0].UID)))
	get(ctx, must(lab.NewClient(c.withToken)), markerKey, &corev1.Secret{})
	for _, key := range []client.ObjectKey{{Namespace: "drill", Name: "drill"}, {Namespace: "default", Name: "caller"}} {
		pod := get(ctx, must(lab.NewClient(c.config)), key, &corev1.Pod{})
		Expect(pod.Status.ContainerStatuses).To(ConsistOf(And(HaveField("RestartCount", BeZero()), HaveField("State.Running", Not(BeNil())))))
	}
	Eventually(ctx, func() error {
		_, err := drill.Requests(ctx, c.config, func() error {
			time.Sleep(time.Second)
			return nil
		})
		return err
	}).Should(Succeed())
}

// restore returns once the cluster serves that backup.
func (c *convert) restore(ctx context.Context, source hangarv1.Location) {
	GinkgoHelper()
	patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"spec": {"restore": {"source": %s}}}`, must(json.Marshal(source))))
	c.await(ctx, v1alpha2.RestoredCondition, metav1.ConditionTrue, v1alpha2.ReasonRestored)
	c.awaitSettled(ctx)
}

var _ = Describe("A cluster that Kamaji runs", Ordered, Label("slow"), func() {
	const version = "v1.33.4"
	var (
		objects       *testenv.Server
		kamajisEtcd   *clientv3.Client
		postgreSQL    *hangarv1.DataStore
		onEtcd, onSQL *convert
	)
	BeforeAll(func(ctx context.Context) {
		needsLab()
		installKamaji(ctx, version)
		Expect(management.Load(ctx, append(must(lab.ControlPlaneImages(ctx, version)), must(lab.KineImages(ctx))...)...)).To(Succeed())
		objects = objectStore(ctx)
		var etcdSpec hangarv1.DataStoreSpec
		etcdSpec, kamajisEtcd = loneEtcdWithRoot(ctx)
		createKamajisStore(ctx, "default", etcdSpec)

		// The one server is both Kamaji's store and Hangar's.
		server := outside()
		server.HasSuperuser = true
		postgreSQL = &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: "shared-postgresql"}, Spec: must(server.StartDatabase(ctx, hangarv1.DriverPostgreSQL))}
		createKamajisStore(ctx, "postgresql", postgreSQL.Spec)
		createForSpec(ctx, postgreSQL)
		onEtcd = startUnderKamaji(ctx, version, "default", objects)
		onSQL = startUnderKamaji(ctx, version, "postgresql", objects)
	})

	It("is converted from etcd, and Kamaji's copy stays", func(ctx context.Context) {
		onEtcd.convertInto(ctx, hangarv1.DefaultDataStore)
		schema := get(ctx, admin, onEtcd.key("-hangar-kamaji"), &corev1.Secret{}).Data["schema"]
		Expect(must(kamajisEtcd.Get(ctx, fmt.Sprintf("/%s/secrets/default/marker", schema))).Kvs).To(HaveLen(1))
		stored := must(storeAs(ctx, nil).Get(ctx, strings.TrimSuffix(onEtcd.ballastPrefix(ctx), "ballast/")+atrest.SecretsPrefix, clientv3.WithPrefix())).Kvs
		Expect(stored).To(HaveEach(HaveField("Value", HavePrefix(atrest.EncryptedPrefix))))
	})

	It("serves under Kamaji again when the conversion is taken back", func(ctx context.Context) {
		whileWriting(ctx, must(lab.NewClient(onSQL.config)), "withdrawal", func() {
			patch(ctx, admin, onSQL.plane(ctx), `{"spec": {"engine": "Builtin", "dataStoreName": "`+postgreSQL.Name+`"}}`)
			Eventually(ctx, func() int32 { return *get(ctx, admin, onSQL.key(""), &appsv1.Deployment{}).Spec.Replicas }).WithPolling(20 * time.Millisecond).Should(BeZero())
			patch(ctx, admin, onSQL.plane(ctx), `{"spec": {"engine": "Kamaji"}}`)
			onSQL.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonConversionWithdrawn)
			patch(ctx, admin, onSQL.plane(ctx), `{"spec": {"dataStoreName": "postgresql"}}`)
			Eventually(ctx, onSQL.pods).Should(ConsistOf(HaveField("DeletionTimestamp", BeNil())))
			onSQL.awaitSettled(ctx)
		})
		onSQL.expectUndisturbed(ctx)
	})

	It("is converted from PostgreSQL, within the same server", func(ctx context.Context) { onSQL.convertInto(ctx, postgreSQL.Name) })

	It("is upgraded, backed up and restored once Kamaji is uninstalled", func(ctx context.Context) {
		Expect(management.UninstallKamaji(ctx)).To(Succeed())
		later := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "later"}}
		for _, c := range []*convert{onEtcd, onSQL} {
			c.awaitNewPods(ctx, `{"spec": {"version": "`+toolbox.KubernetesVersion+`"}}`)
			Expect(c.plane(ctx).Status.Version).To(Equal(toolbox.KubernetesVersion))
			for _, source := range []hangarv1.Location{c.backUp(ctx, objects), c.backup} {
				Expect(c.tenant(ctx).Create(ctx, later.DeepCopy())).To(Succeed())
				c.restore(ctx, source)
				Expect(c.tenant(ctx).Get(ctx, client.ObjectKeyFromObject(later), later.DeepCopy())).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
			}
			c.expectUndisturbed(ctx)
		}
	})
})
