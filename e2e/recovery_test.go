//go:build e2e && linux

package e2e_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

var markerKey = client.ObjectKey{Namespace: "default", Name: "marker"}

// mark leaves a Secret, which only the cluster's own keys can read.
func (c *cluster) mark(ctx context.Context) {
	GinkgoHelper()
	c.awaitSettled(ctx)
	Expect(c.tenant(ctx).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: markerKey.Namespace, Name: markerKey.Name}})).To(Succeed())
}

// readMarker uses a kubeconfig's credential at the address that the cluster's Service has now.
func (c *cluster) readMarker(ctx context.Context, kubeconfig []byte) {
	GinkgoHelper()
	c.await(ctx, clusterv1.AvailableCondition, metav1.ConditionTrue, "")
	config := must(management.ConfigFrom(kubeconfig))
	config.Host = "https://" + get(ctx, admin, c.key(""), &corev1.Service{}).Status.LoadBalancer.Ingress[0].IP + ":6443"
	get(ctx, must(lab.NewClient(config)), markerKey, &corev1.Secret{})
}

var _ = Describe("A cluster whose data moves", Ordered, Label("slow"), func() {
	var (
		second   = theLab.Second()
		postgres *hangarv1.DataStore
		toSecond = filepath.Join(theLab.Dir(), "second.kubeconfig")
	)
	onPostgres := func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.DataStoreName = postgres.Name }

	BeforeAll(func(ctx context.Context) {
		needsLab()
		postgres = sqlStore(ctx, hangarv1.DriverPostgreSQL)
		DeferCleanup(second.Stop)
		Expect(second.Start(ctx)).To(Succeed())
		Expect(second.Load(ctx, must(lab.KineImages(ctx))...)).To(Succeed())
		Expect(os.WriteFile(toSecond, must(second.Kubeconfig()), 0o600)).To(Succeed())
	})

	hostedIn := func(namespace string) func(*v1alpha2.KamajiControlPlane) {
		return func(kcp *v1alpha2.KamajiControlPlane) {
			onPostgres(kcp)
			kcp.Spec.Deployment.ExternalClusterReference = &v1alpha2.ExternalClusterReference{KubeconfigSecretName: "host", KubeconfigSecretKey: "value", DeploymentNamespace: namespace}
		}
	}
	giveKubeconfig := func(ctx context.Context, c *cluster) {
		Expect(admin.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "host"}, Data: map[string][]byte{"value": must(second.Kubeconfig())}})).To(Succeed())
	}
	allowHosting := func(ctx context.Context) {
		must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "patch", "deployment/hangar-manager", "--type=json",
			`--patch=[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--feature-gates=ExternalClusterReference=true"}]`))
	}

	It("is hosted in a cluster without Cluster API, and leaves nothing there", func(ctx context.Context) {
		c := draft(ctx, 1, hostedIn("hosted"))
		within(second, func() { newNamespace(ctx, "hosted") })
		giveKubeconfig(ctx, c)
		Expect(c.create(ctx).await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("feature gate"))
		allowHosting(ctx)

		c.awaitSettled(ctx)
		c.awaitWorker(ctx)
		c.runPod(ctx)
		Expect(c.pods(ctx)).To(BeEmpty())
		get(ctx, admin, c.key("-ca"), &corev1.Secret{})
		c.delete(ctx)
		within(second, func() {
			for _, kind := range []client.ObjectList{&appsv1.DeploymentList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &policyv1.PodDisruptionBudgetList{}, &corev1.PodList{}} {
				Eventually(ctx, func() int { return meta.LenList(list(ctx, admin, kind, client.InNamespace("hosted"))) }).Should(BeZero())
			}
		})
	})

	It("is hosted behind a Gateway of that cluster, and leaves no route there", func(ctx context.Context) {
		var domain string
		within(second, func() {
			newNamespace(ctx, "routed")
			domain = startOnePortGateway(ctx)
			asOnTheInternet(ctx)
			Expect(second.Load(ctx, managersArchive(ctx))).To(Succeed())
		})
		c := behindRouter(ctx, domain, hostedIn("routed"))
		giveKubeconfig(ctx, c)
		allowHosting(ctx)
		c.awaitSettled(ctx)
		c.awaitWorker(ctx)
		c.awaitWayIn(ctx)
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
		routes := func() (string, error) {
			return second.Run(ctx, "kubectl", "get", "tlsroutes", "--namespace=routed", "--output=name")
		}
		Expect(strings.Fields(must(routes()))).To(HaveLen(3))
		c.delete(ctx)
		Expect(routes()).To(BeEmpty())
	})

	It("goes through every driver under writes, with the manager killed, and its worker follows", func(ctx context.Context) {
		maria := sqlStore(ctx, hangarv1.DriverMySQL)
		c := draft(ctx, 1, nil).create(ctx)
		c.awaitWorker(ctx)
		whileWriting(ctx, c.tenant(ctx), "migration", func() {
			for _, store := range []string{postgres.Name, maria.Name, hangarv1.DefaultDataStore} {
				patch(ctx, admin, c.plane(ctx), `{"spec": {"dataStoreName": "`+store+`"}}`)
				if store == postgres.Name {
					Eventually(ctx, func() string { return fixtures.Describe(c.plane(ctx).Status.Conditions) }).WithPolling(20 * time.Millisecond).Should(ContainSubstring("The API is down"))
					killManager(ctx)
				}
				c.awaitSettled(ctx)
				Expect(c.plane(ctx).Status.DataStoreName).To(Equal(store))
			}
		})
		c.runPod(ctx)
	})

	It("is rebuilt on a new management cluster from its backup alone", func(ctx context.Context) {
		Expect(second.InstallProviders(ctx)).To(Succeed())
		objects, c := objectStore(ctx), draft(ctx, 0, nil).create(ctx)
		c.mark(ctx)
		backup, kubeconfig := c.backUp(ctx, objects), c.kubeconfig(ctx)
		c.delete(ctx)
		within(second, func() {
			newNamespace(ctx, c.Namespace)
			c.destination(ctx, objects)
			c.Edit = func(kcp *v1alpha2.KamajiControlPlane) {
				kcp.Spec.Restore = &v1alpha2.Restore{Source: backup, Identity: v1alpha2.IdentityKeep}
			}
			c.create(ctx).readMarker(ctx, kubeconfig)
			c.delete(ctx)
		})
	})

	It("keeps its data through clusterctl move, where both sides reach the database", func(ctx context.Context) {
		for _, side := range []lab.Cluster{management, second} {
			must(side.Run(ctx, "kubectl", "label", "--overwrite", "crd/hetznerclusters."+fixtures.InfraGroup, "clusterctl.cluster.x-k8s.io="))
		}
		c := draft(ctx, 0, onPostgres).create(ctx)
		c.mark(ctx)
		kubeconfig, address := c.kubeconfig(ctx), c.endpoints(ctx)[0].Host
		annotations := func() map[string]string { return c.plane(ctx).Annotations }
		Eventually(ctx, annotations).Should(HaveKeyWithValue(clusterctlv1.BlockMoveAnnotation, ContainSubstring("another address")))
		patch(ctx, admin, c.plane(ctx), `{"spec": {"network": {"serviceAddress": "`+address+`"}}}`)
		Eventually(ctx, annotations).ShouldNot(HaveKey(clusterctlv1.BlockMoveAnnotation))
		c.awaitSettled(ctx)
		within(second, func() { Expect(admin.Create(ctx, postgres.DeepCopy())).To(Succeed()) })
		must(management.Clusterctl(ctx, "move", "--namespace", c.Namespace, "--to-kubeconfig", toSecond))
		Eventually(ctx, c.pods).Should(BeEmpty())
		within(second, func() {
			c.readMarker(ctx, kubeconfig)
			Expect(c.endpoints(ctx)).To(HaveEach(HaveField("Host", address)))
			c.delete(ctx)
		})
	})

	It("blocks clusterctl move on the managed etcd, and can be unpaused", func(ctx context.Context) {
		c := draft(ctx, 0, nil).create(ctx)
		c.mark(ctx)
		// clusterctl would wait for minutes before it gives up.
		_, err := management.Run(ctx, "timeout", "20", must(toolbox.Clusterctl.Path(ctx)), "--config", filepath.Join(theLab.Dir(), "clusterctl.yaml"),
			"move", "-v=5", "--namespace", c.Namespace, "--to-kubeconfig", toSecond)
		Expect(err).To(MatchError(ContainSubstring("Move blocked")))
		Expect(list(ctx, must(second.Client()), &clusterv1.ClusterList{}, client.InNamespace(c.Namespace)).Items).To(BeEmpty())
		c.await(ctx, clusterv1.PausedCondition, metav1.ConditionTrue, "")
		patch(ctx, admin, get(ctx, admin, c.key(""), &clusterv1.Cluster{}), `{"spec": {"paused": false}}`)
		c.await(ctx, clusterv1.PausedCondition, metav1.ConditionFalse, "")
		c.readMarker(ctx, c.kubeconfig(ctx))
	})
})
