//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A follower is a client that fetches its kubeconfig again when it is told to.
type follower struct {
	transport atomic.Pointer[http.RoundTripper]
}

func (f *follower) RoundTrip(request *http.Request) (*http.Response, error) {
	return (*f.transport.Load()).RoundTrip(request)
}

func (f *follower) fetch(ctx context.Context, c *cluster) *rest.Config {
	config := must(management.ConfigFrom(c.kubeconfig(ctx)))
	f.transport.Store(new(must(rest.TransportFor(config))))
	return &rest.Config{Host: config.Host, Transport: f, QPS: -1}
}

// drainedAgents run only on workers that are ready, and are evicted before one goes.
const drainedAgents = `{"mode": "Deployment", "replicas": 2, "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}]}`

// replaceWorker adds a worker, moves the drill's workload there, and removes the former one.
func (c *cluster) replaceWorker(ctx context.Context) {
	GinkgoHelper()
	machines := func() []clusterv1.Machine {
		return list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
	}
	former, workers := machines()[0], get(ctx, admin, c.key("-workers"), &clusterv1.MachineDeployment{})
	patch(ctx, admin, workers, `{"spec": {"replicas": 2}}`)
	var next clusterv1.Machine
	Eventually(ctx, machines).Should(ContainElement(Satisfy(func(machine clusterv1.Machine) bool {
		return machine.Name != former.Name && machine.Status.NodeRef.IsDefined() && meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	}), &next))
	Expect(drill.MoveTo(ctx, theLab, c.tenant(ctx), next.Status.NodeRef.Name)).To(Succeed())
	patch(ctx, admin, &former, `{"metadata": {"annotations": {"`+clusterv1.DeleteMachineAnnotation+`": "yes"}}}`)
	patch(ctx, admin, workers, `{"spec": {"replicas": 1}}`)
	Eventually(ctx, machines).Should(ConsistOf(HaveField("Name", next.Name)))
}

// replaceKilledManager kills the manager, and gives it a new pod, which the kubelet starts without its growing pause.
func replaceKilledManager(ctx context.Context) {
	GinkgoHelper()
	killManager(ctx)
	must(management.Run(ctx, "kubectl", "--namespace=hangar-system", "delete", "pods", "--all", "--grace-period=0", "--force"))
}

// A leak is all that a reader of the control plane's namespace has, or can make.
type leak struct {
	kubeconfig    *rest.Config
	token         string
	store         datastore.Connection
	encryptionKey []byte
	prefix        string
}

func (c *cluster) leak(ctx context.Context) leak {
	GinkgoHelper()
	tenant, keys := c.tenant(ctx), get(ctx, admin, c.key("-hangar-keys"), &corev1.Secret{}).Data
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	Expect(tenant.SubResource("token").Create(ctx, get(ctx, tenant, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{}), token)).To(Succeed())
	return leak{
		kubeconfig: must(management.ConfigFrom(c.kubeconfig(ctx))), token: token.Status.Token,
		store:         datastore.Connection{Files: get(ctx, admin, c.key("-hangar-datastore"), &corev1.Secret{}).Data},
		encryptionKey: keys["encryption-keys"][:atrest.KeySize], prefix: "/" + plane.GeneratedPrefix + string(keys["storage-id"]) + "/",
	}
}

func (l leak) useToken(ctx context.Context, c *cluster) error {
	config := c.withoutCredentials(ctx)
	config.BearerToken = l.token
	return must(lab.NewClient(config)).Create(ctx, &authenticationv1.SelfSubjectReview{})
}

// opened counts the stored Secrets that the encryption key opens.
func (l leak) opened(ctx context.Context) (count int) {
	GinkgoHelper()
	rewriter := atrest.NewRewriter([][]byte{l.encryptionKey}, make([]byte, atrest.KeySize))
	secrets := &datastore.Keyspace{Client: storeAs(ctx, nil), Prefix: l.prefix + atrest.SecretsPrefix}
	revision, _, err := secrets.Snapshot(ctx)
	Expect(err).NotTo(HaveOccurred())
	Expect(secrets.Scan(ctx, revision, func(record datastore.Record) error {
		if _, isOpened := rewriter.Rewrite(record.Value); isOpened {
			count++
		}
		return nil
	})).To(Succeed())
	return count
}

func (l leak) readStore(ctx context.Context) error {
	_, err := storeAs(ctx, new(l.store.Credential())).Get(ctx, l.prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	return err
}

// callKubelet asks a worker directly, with the kubeconfig's certificate.
func (l leak) callKubelet(ctx context.Context, worker *corev1.Node) int {
	GinkgoHelper()
	config := rest.CopyConfig(l.kubeconfig)
	config.Insecure, config.CAData = true, nil // a kubelet signs its own certificate
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+theLab.Node(worker.Name).Address()+":10250/pods", nil))
	reply, err := must(rest.HTTPClientFor(config)).Do(request)
	Expect(err).NotTo(HaveOccurred())
	Expect(reply.Body.Close()).To(Succeed())
	return reply.StatusCode
}

func (c *cluster) addonPods(ctx context.Context) []corev1.Pod {
	return list(ctx, c.tenant(ctx), &corev1.PodList{}, client.InNamespace(metav1.NamespaceSystem)).Items
}

// awaitAddons returns the add-ons' pods once there are that many, all ready, and none of the replaced ones is among them.
func (c *cluster) awaitAddons(ctx context.Context, count int, replaced ...corev1.Pod) (pods []corev1.Pod) {
	GinkgoHelper()
	isNewAndReady := func(pod corev1.Pod) bool {
		return kube.IsReady(pod) && !slices.ContainsFunc(replaced, func(old corev1.Pod) bool { return old.UID == pod.UID })
	}
	Eventually(ctx, func() []corev1.Pod {
		pods = c.addonPods(ctx)
		return pods
	}).Should(And(HaveLen(count), HaveEach(Satisfy(isNewAndReady))))
	return pods
}

var _ = Describe("A cluster whose keys have leaked", Ordered, Label("slow"), func() {
	var c *cluster
	// addonCount is that of the add-ons' pods once the agents are a Deployment.
	var addonCount int
	const refused = "Unauthorized|provide credentials|anonymous"

	BeforeAll(func(ctx context.Context) {
		needsLab()
		c = draft(ctx, 1, nil).create(ctx)
		c.mark(ctx)
		c.awaitWorker(ctx)
		Expect(drill.Install(ctx, theLab, must(management.ConfigFrom(c.kubeconfig(ctx))))).To(Succeed())
	})

	It("rotates everything with no failed request, although the manager is killed in each stage", func(ctx context.Context) {
		old, addons := c.leak(ctx), c.addonPods(ctx)
		Expect(old.callKubelet(ctx, c.awaitWorker(ctx))).To(Equal(http.StatusOK))
		Expect(old.readStore(ctx)).To(Succeed())
		Expect(old.opened(ctx)).To(BeNumerically(">", 1))
		// await kills the manager in each stage that it sees, until the condition says that.
		seen := map[string]bool{}
		await := func(condition, awaited string) {
			GinkgoHelper()
			Eventually(ctx, func() string {
				conditions := c.plane(ctx).Status.Conditions
				for _, one := range conditions {
					if stage := one.Type + " " + one.Reason; strings.HasPrefix(one.Type, "Rotating") && one.Status == metav1.ConditionTrue && !seen[stage] {
						seen[stage] = true
						By("Killing the manager in " + stage)
						replaceKilledManager(ctx)
					}
				}
				return fmt.Sprint(meta.FindStatusCondition(conditions, condition))
			}).WithTimeout(10 * time.Minute).WithPolling(50 * time.Millisecond).Should(ContainSubstring(awaited))
		}

		user := &follower{}
		config := user.fetch(ctx, c)
		report, err := drill.Requests(ctx, config, func() error {
			Expect(whileWriting(ctx, must(lab.NewClient(config)), "rotation", func() {
				patch(ctx, admin, c.plane(ctx), `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "1", "`+v1alpha2.RotateCAAnnotation+`": "1"}}}`)
				await(v1alpha2.RotatingCACondition, "Fetch your kubeconfigs again")
				user.fetch(ctx, c)
				await(v1alpha2.RotatingKeysCondition, "are accepted until")
				c.awaitAddons(ctx, len(addons), addons...)
				By("Moving the agents off workers that come and go, as the manual says")
				patch(ctx, admin, c.plane(ctx), `{"spec": {"addons": {"konnectivity": {"agent": `+drainedAgents+`}}}}`)
				addonCount = len(addons) + 1
				c.awaitAddons(ctx, addonCount)
				By("Replacing the worker")
				c.replaceWorker(ctx)
				await(v1alpha2.RotatingCACondition, "Replace the workers once more")
				Expect(old.callKubelet(ctx, c.awaitWorker(ctx))).To(Equal(http.StatusOK), "which is why")
				By("Replacing the worker again")
				c.replaceWorker(ctx)
				await(v1alpha2.RotatingCACondition, string(v1alpha2.ReasonNotRotating))

				By("Cutting the rest of the day of grace short")
				Expect(old.useToken(ctx, c)).To(Succeed())
				patch(ctx, admin, c.plane(ctx), `{"spec": {"keyRotation": {"graceSeconds": 1}}}`)
				await(v1alpha2.RotatingKeysCondition, string(v1alpha2.ReasonNotRotating))
			})).To(BeEmpty())
			return nil
		})
		AddReportEntry("Through the rotations", fmt.Sprintf("%d requests, of which %d failed. The manager was killed in %d stages.", report.Requests, report.Failed, len(seen)))
		Expect(err).NotTo(HaveOccurred())

		old.kubeconfig.CAData = get(ctx, admin, c.key("-ca"), &corev1.Secret{}).Data["tls.crt"]
		Expect(must(lab.NewClient(old.kubeconfig)).List(ctx, &corev1.NodeList{})).To(MatchError(MatchRegexp(refused)))
		Expect(old.callKubelet(ctx, c.awaitWorker(ctx))).To(Equal(http.StatusUnauthorized))
		Expect(old.useToken(ctx, c)).To(MatchError(MatchRegexp(refused)))
		Expect(old.readStore(ctx)).To(MatchError(ContainSubstring("permission denied")))
		Expect(old.opened(ctx)).To(BeZero())
		get(ctx, c.tenant(ctx), markerKey, &corev1.Secret{})
		c.runPod(ctx)
		c.callAPIFromPod(ctx)
	})

	It("ends old tokens in the first rollout when there is no grace, and mends its add-ons", func(ctx context.Context) {
		// A pod of the replaced worker may still be listed.
		old, addons := c.leak(ctx), c.awaitAddons(ctx, addonCount)
		patch(ctx, admin, c.plane(ctx), `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "2"}}, "spec": {"keyRotation": {"graceSeconds": 0}}}`)
		c.await(ctx, v1alpha2.RotatingKeysCondition, metav1.ConditionTrue, v1alpha2.Reason(plane.Reissuing))
		Expect(old.useToken(ctx, c)).To(MatchError(MatchRegexp(refused)))
		c.await(ctx, v1alpha2.RotatingKeysCondition, metav1.ConditionFalse, v1alpha2.ReasonNotRotating)
		c.awaitAddons(ctx, len(addons), addons...)
		c.runPod(ctx)
	})
})
