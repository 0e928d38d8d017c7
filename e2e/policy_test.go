//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/plane"
)

// callersAt listens at the lab's gateway, which has a private address, and tells from where each call comes.
func callersAt(port int) <-chan string {
	listener, callers := must(theLab.Listen(port)), make(chan string, 100)
	DeferCleanup(listener.Close)
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			callers <- connection.RemoteAddr().(*net.TCPAddr).IP.String()
			_ = connection.Close() // only the caller was of interest
		}
	}()
	return callers
}

var _ = Describe("A network that enforces policies", Ordered, Label("slow"), func() {
	var c *cluster

	BeforeAll(func(ctx context.Context) {
		needsLab()
		DeferCleanup(must(management.EnforcePolicies(ctx)))
		c = draft(ctx, 1, nil).create(ctx)
		c.awaitSettled(ctx)
	})

	It("lets a cluster serve, with its worker and its tunnel", func(ctx context.Context) {
		c.awaitWorker(ctx)
		c.runPod(ctx)
		c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
		awaitStore(ctx, hangarv1.DefaultDataStore, hangarv1.SnapshottedCondition, v1alpha2.ReasonComplete)
	})

	It("has a webhook with a URL called from the worker", func(ctx context.Context) {
		const port = 8443
		callers, tenant := callersAt(port), c.tenant(ctx)
		Expect(tenant.Create(ctx, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "outside"}, Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "outside.example.com", ClientConfig: admissionv1.WebhookClientConfig{URL: new(fmt.Sprint("https://", lab.Gateway, ":", port))},
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"limitranges"}},
			}},
		}}})).To(Succeed())
		Eventually(ctx, func() error {
			return tenant.Create(ctx, &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "any"}}, client.DryRunAll)
		}).Should(MatchError(ContainSubstring("failed calling webhook")))
		Expect(callers).To(Receive(Equal(theLab.Node(c.awaitWorker(ctx).Name).Address())))
	})

	It("lets its pods reach their store and extraEgress, and nothing else that is private", func(ctx context.Context) {
		const port = 8444
		callersAt(port)
		c.awaitNewPods(ctx, `{"spec": {"deployment": {"extraContainers": [{"name": "tools", "image": "`+lab.ToolsImage+`",
			"command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"], "securityContext": `+string(must(yaml.YAMLToJSON([]byte(restricted))))+`}]}}}`)
		call := func(host string, port int) error {
			_, err := management.Run(ctx, "kubectl", "--namespace", c.Namespace, "exec", "deployment/"+c.Name, "--container=tools", "--", "nc", "-w", "2", host, fmt.Sprint(port), "-e", "/bin/echo")
			return err
		}
		store := managed.Etcd{Store: hangarv1.DefaultDataStore}.Address()
		Expect(call(store.Host, int(store.Port))).To(Succeed())
		for what, address := range map[string]plane.Endpoint{
			"a private address":        {Host: lab.Gateway, Port: port},
			"the management cluster":   {Host: "kubernetes.default", Port: 443},
			"its kubelet":              {Host: management.Address(), Port: 10250},
			"the manager":              {Host: list(ctx, admin, &corev1.PodList{}, client.InNamespace("hangar-system")).Items[0].Status.PodIP, Port: 8080},
			"the peer port of a store": {Host: membersOf(ctx, hangarv1.DefaultDataStore)[0].Status.PodIP, Port: 2380},
		} {
			Expect(call(address.Host, int(address.Port))).To(MatchError(ContainSubstring("nc: ")), what)
		}

		patch(ctx, admin, c.plane(ctx), `{"spec": {"networkPolicy": {"extraEgress": [{"to": [{"ipBlock": {"cidr": "`+lab.Gateway+`/32"}}]}]}}}`)
		Eventually(ctx, func() error { return call(lab.Gateway, port) }).Should(Succeed())
	})
})
