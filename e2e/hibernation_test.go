//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

var wakerKey = client.ObjectKey{Namespace: "hangar-system", Name: "hangar-waker"}

func wakerPods(ctx context.Context) []corev1.Pod {
	return list(ctx, admin, &corev1.PodList{}, client.InNamespace(wakerKey.Namespace), client.MatchingLabels{plane.OwnerLabel: wakerKey.Name}).Items
}

// removeWakerAtEnd comes before the clusters are made, so that it acts after they have gone. Other scenarios expect the manager alone in its namespace.
func removeWakerAtEnd() {
	DeferCleanup(func(ctx context.Context) {
		waker := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: wakerKey.Namespace, Name: wakerKey.Name}}
		Expect(client.IgnoreNotFound(admin.Delete(ctx, waker))).To(Succeed())
		Eventually(ctx, func() []corev1.Pod {
			Expect(admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(wakerKey.Namespace), client.MatchingLabels{plane.OwnerLabel: wakerKey.Name}, client.GracePeriodSeconds(0))).To(Succeed())
			return wakerPods(ctx)
		}).Should(BeEmpty())
	})
}

func wakingOnRequest(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Hibernation.WakeOnRequest = true }

// awaitSleep waits until the cluster hibernates for that reason, and its pods have gone.
func (c *cluster) awaitSleep(ctx context.Context, reason v1alpha2.Reason) {
	GinkgoHelper()
	c.await(ctx, v1alpha2.HibernatingCondition, metav1.ConditionTrue, reason)
	Eventually(ctx, c.pods).Should(BeEmpty())
}

// staysAsleep fails if the cluster wakes within that time, even for a moment.
func (c *cluster) staysAsleep(ctx context.Context, duration time.Duration, meanwhile func()) {
	GinkgoHelper()
	sleep := func() plane.SleepRecord { return must(plane.ReadRecord(c.plane(ctx).Annotations)).Sleep }
	before := sleep()
	Expect(before.IsAsleep()).To(BeTrue())
	Consistently(ctx, func() time.Time {
		meanwhile()
		return sleep().Since
	}, duration, 2*time.Second).Should(Equal(before.Since))
	Expect(c.pods(ctx)).To(BeEmpty())
}

// listsAtOnce runs plain kubectl once, and expects an answer.
func (c *cluster) listsAtOnce(ctx context.Context) {
	GinkgoHelper()
	start := time.Now()
	Expect(c.kubectl(ctx, "--request-timeout=0", "get", "pods")).NotTo(ContainSubstring("rror"))
	GinkgoWriter.Println("kubectl was answered after", time.Since(start))
	Expect(c.pods(ctx)).NotTo(BeEmpty())
}

// clientWith has that token, or is anonymous.
func (c *cluster) clientWith(ctx context.Context, token string) kubernetes.Interface {
	config := rest.AnonymousClientConfig(must(management.ConfigFrom(c.kubeconfig(ctx))))
	config.BearerToken = token
	return must(kubernetes.NewForConfig(config))
}

func listPods(ctx context.Context, as kubernetes.Interface) error {
	_, err := as.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
	return err
}

var _ = Describe("A cluster that hibernates", func() {
	BeforeEach(func() {
		needsLab()
		removeWakerAtEnd()
	})

	It("is put to sleep by the plugin, and just answers kubectl", func(ctx context.Context) {
		c := draft(ctx, 0, wakingOnRequest).create(ctx)
		c.awaitSettled(ctx)
		Expect(c.hangar(ctx, "sleep", "--yes")).To(ContainSubstring("sleeps."))
		c.awaitSleep(ctx, v1alpha2.ReasonAskedToSleep)
		Expect(listPods(ctx, c.clientWith(ctx, ""))).To(MatchError(ContainSubstring("asleep")))
		c.listsAtOnce(ctx)
		c.awaitSettled(ctx)
		Eventually(ctx, func() []discoveryv1.EndpointSlice {
			return list(ctx, admin, &discoveryv1.EndpointSliceList{}, client.InNamespace(c.Namespace)).Items
		}).Should(HaveLen(1), "only the Service's own is left")
	})

	It("falls asleep by itself, sleeps through ten minutes of probes, and wakes for kubectl and for a token", Label("slow"), func(ctx context.Context) {
		c := draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) {
			kcp.Spec.Hibernation = v1alpha2.Hibernation{IdleSeconds: 40, WakeOnRequest: true}
		}).create(ctx)
		c.awaitSettled(ctx)
		c.healthCheck(ctx)
		must(c.kubectl(ctx, "create", "serviceaccount", "pipeline"))
		must(c.kubectl(ctx, "create", "rolebinding", "pipeline", "--clusterrole=view", "--serviceaccount=default:pipeline"))
		pipeline := c.clientWith(ctx, strings.TrimSpace(must(c.kubectl(ctx, "create", "token", "pipeline", "--duration=2h"))))
		probe := func() *metav1.Condition {
			return meta.FindStatusCondition(get(ctx, admin, c.key(""), &clusterv1.Cluster{}).Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition)
		}
		Eventually(ctx, probe).Should(HaveField("Status", metav1.ConditionTrue))

		By("calling it for longer than idleSeconds")
		Consistently(ctx, func() []metav1.Condition {
			Expect(listPods(ctx, pipeline)).To(Succeed())
			return c.plane(ctx).Status.Conditions
		}, 70*time.Second, 15*time.Second).Should(ContainElement(And(HaveField("Type", v1alpha2.HibernatingCondition), HaveField("Reason", string(v1alpha2.ReasonNotIdle)))))
		c.awaitSleep(ctx, v1alpha2.ReasonIdle)

		By("leaving it to Cluster API and to strangers")
		strangers := []kubernetes.Interface{c.clientWith(ctx, ""), c.clientWith(ctx, "guessed")}
		since := time.Now().Add(10 * time.Second)
		c.staysAsleep(ctx, 10*time.Minute, func() {
			for _, stranger := range strangers {
				Expect(listPods(ctx, stranger)).To(MatchError(ContainSubstring("asleep")))
			}
		})
		Expect(managerWrites(c.Namespace, since)).To(BeEmpty())
		Expect(management.Run(ctx, "kubectl", "--namespace=capi-system", "logs", "deployment/capi-controller-manager", "--since=5m")).
			To(MatchRegexp(`unable to handle the request.*`+c.Name), "Cluster API has gone on calling, and got 503")
		c.listsAtOnce(ctx)

		By("replacing the waker and the manager while it sleeps again")
		c.awaitSettled(ctx)
		c.awaitSleep(ctx, v1alpha2.ReasonIdle)
		former := wakerPods(ctx)[0]
		restartManager(ctx)
		Eventually(ctx, wakerPods).Should(ConsistOf(And(Satisfy(kube.IsReady), HaveField("UID", Not(Equal(former.UID))))))
		Eventually(ctx, func() error { return listPods(ctx, strangers[0]) }).Should(MatchError(ContainSubstring("asleep")))
		Expect(listPods(ctx, pipeline)).To(Succeed())
	})

	It("sleeps by schedule with a worker under a strict health check, and no Machine is deleted", Label("slow"), func(ctx context.Context) {
		const timeout = 10 * time.Second
		c := draft(ctx, 1, wakingOnRequest).create(ctx)
		c.awaitWorker(ctx)
		c.runPod(ctx)
		c.strictHealthCheck(ctx, timeout)
		machines := func() []clusterv1.Machine {
			return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
		}
		isUntouched := ConsistOf(And(HaveField("UID", machines()[0].UID), HaveField("DeletionTimestamp", BeNil()),
			Not(haveCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse))))

		// Cluster API gives a Node up for unknown after five minutes without its cluster.
		zone := must(time.LoadLocation("Asia/Kolkata"))
		sleep := time.Now().Add(70 * time.Second).Truncate(time.Minute).In(zone)
		wake := sleep.Add(7 * time.Minute)
		patch(ctx, admin, c.plane(ctx), fmt.Sprintf(`{"spec": {"hibernation": {"schedules": [{"sleep": "%d %d * * *", "wake": "%d %d * * *", "timeZone": %q}]}}}`,
			sleep.Minute(), sleep.Hour(), wake.Minute(), wake.Hour(), zone))
		c.awaitSleep(ctx, v1alpha2.ReasonScheduled)
		By("letting the worker and its pods call the waker")
		c.staysAsleep(ctx, time.Until(wake)-5*time.Second, func() { Expect(machines()).To(isUntouched) })

		c.awaitSettled(ctx)
		Eventually(ctx, func() []clusterv1.Machine {
			Expect(machines()).To(isUntouched)
			return machines()
		}).Should(HaveEach(And(haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue), HaveField("Annotations", Not(HaveKey(clusterv1.MachineSkipRemediationAnnotation))))))
		Consistently(ctx, machines, 2*timeout, time.Second).Should(isUntouched)
		Expect(get(ctx, c.tenant(ctx), client.ObjectKey{Namespace: "default", Name: "probe"}, &corev1.Pod{}).Status.ContainerStatuses).To(HaveEach(HaveField("RestartCount", BeZero())))
		c.callAPIFromPod(ctx)

		By("asking for another worker while it sleeps")
		must(c.hangar(ctx, "sleep", "--yes"))
		c.awaitSleep(ctx, v1alpha2.ReasonAskedToSleep)
		must(management.Run(ctx, "kubectl", "--namespace", c.Namespace, "scale", "machinedeployments", "--all", "--replicas=2"))
		Eventually(ctx, machines).Should(And(HaveLen(2), HaveEach(haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue))))
	})

	DescribeTable("wakes on request behind", Label("slow"), func(ctx context.Context, start func(context.Context) string, edit func(*v1alpha2.KamajiControlPlane)) {
		domain := start(ctx)
		var tenants []*cluster
		for range 2 {
			c := draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) {
				wakingOnRequest(kcp)
				edit(kcp)
			})
			c.GatewayDomain = domain
			c.create(ctx).awaitSettled(ctx)
			must(c.hangar(ctx, "sleep", "--yes"))
			tenants = append(tenants, c)
		}
		for _, c := range tenants {
			c.awaitSleep(ctx, v1alpha2.ReasonAskedToSleep)
		}
		tenants[0].listsAtOnce(ctx)
		tenants[1].staysAsleep(ctx, 10*time.Second, func() {})
		Expect(tenants[1].hangar(ctx, "wake")).To(ContainSubstring("serves."))
		Eventually(ctx, func() (string, error) { return tenants[1].kubectl(ctx, "get", "namespaces") }).Should(ContainSubstring("kube-system"))
	},
		Entry("a Gateway", startOnePortGateway, func(*v1alpha2.KamajiControlPlane) {}),
		Entry("an Ingress", startIngress, throughIngress))
})
