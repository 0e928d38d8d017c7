//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// inPod runs a script in the pod that runPod has started.
func (c *cluster) inPod(ctx context.Context, script string) (string, error) {
	return c.kubectl(ctx, "exec", "probe", "--", "sh", "-c", script)
}

// asAdminInPod calls the kubernetes Service from that pod, with the client certificate of a cluster's administrator.
func (c *cluster) asAdminInPod(ctx context.Context, of *cluster, arguments string) (string, error) {
	certificate := must(pki.CredentialIn(of.kubeconfig(ctx))).Client
	return c.inPod(ctx, fmt.Sprintf(`echo '%s' > /tmp/admin.crt; echo '%s' > /tmp/admin.key
kubectl --server=https://$KUBERNETES_SERVICE_HOST --client-certificate=/tmp/admin.crt --client-key=/tmp/admin.key %s`, certificate.Cert, certificate.Key, arguments))
}

// twoTenantsBehind describes what must hold behind any router that passes TLS through.
func twoTenantsBehind(start func(context.Context) string, edit func(*v1alpha2.KamajiControlPlane)) func() {
	return func() {
		var tenants []*cluster
		var domain string

		BeforeAll(func(ctx context.Context) {
			needsLab()
			domain = start(ctx)
			asOnTheInternet(ctx)
			tenants = []*cluster{behindRouter(ctx, domain, edit), behindRouter(ctx, domain, edit)}
		})

		It("get a worker each, whose CNI needs the API, and which cannot reach the Services", func(ctx context.Context) {
			for _, c := range tenants {
				c.awaitSettled(ctx)
				worker := theLab.Node(c.awaitWorker(ctx).Name)
				c.awaitWayIn(ctx)
				Expect(c.endpoints(ctx)).To(HaveEach(plane.Endpoint{Host: c.Name + "." + domain, Port: 443}))
				for _, direct := range []string{c.serviceAddress(ctx).String(), c.pods(ctx)[0].Status.PodIP + ":6443"} {
					Expect(must(management.Dial(ctx, "tcp", direct)).Close()).To(Succeed())
					briefly, cancel := context.WithTimeout(ctx, time.Second)
					Expect(worker.Dial(briefly, "tcp", direct)).Error().To(HaveOccurred(), direct)
					cancel()
				}
			}
		})

		It("serve logs, exec, DNS, a pod's in-cluster client and its client certificate", func(ctx context.Context) {
			for _, c := range tenants {
				c.runPod(ctx)
				c.callAPIFromPod(ctx)
				Expect(c.inPod(ctx, "kubectl auth whoami")).To(ContainSubstring("system:serviceaccount:default:default"))
				Expect(c.asAdminInPod(ctx, c, "--certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt auth whoami")).To(ContainSubstring(plane.Admin))
			}
		})

		It("lead a pod to its own API server, whichever name it sends", func(ctx context.Context) {
			for i, c := range tenants {
				other := tenants[1-i]
				own := get(ctx, c.tenant(ctx), client.ObjectKey{Name: metav1.NamespaceSystem}, &corev1.Namespace{})
				for _, prefix := range []string{"", "pods-", "tunnel-"} {
					underOthersName := "--insecure-skip-tls-verify --tls-server-name=" + prefix + other.Name + "." + domain + " get --raw /api/v1/namespaces/kube-system"
					Expect(c.asAdminInPod(ctx, c, underOthersName)).To(ContainSubstring(string(own.UID)))
					Expect(c.asAdminInPod(ctx, other, underOthersName)).Error().To(MatchError(ContainSubstring("You must be logged in")))
				}
			}
		})

		It("keep the name from a third that asks for it", func(ctx context.Context) {
			first := tenants[0]
			third := draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Network = first.plane(ctx).Spec.Network }).create(ctx)
			third.await(ctx, v1alpha2.StalledCondition, metav1.ConditionTrue, v1alpha2.ReasonHostnameTaken)
			Expect(third.endpoints(ctx)).To(HaveEach(HaveField("Host", BeEmpty())))
			first.callAPIFromPod(ctx)
		})

		It("fail no call to a webhook through a rollout, and a pod's watch misses nothing", func(ctx context.Context) {
			var configs []*rest.Config
			for i, c := range tenants {
				configs = append(configs, must(management.ConfigFrom(c.kubeconfig(ctx))))
				Expect(drill.Install(ctx, theLab, configs[i])).To(Succeed())
				c.runApp(ctx, "watch", "drill")
				c.awaitLog(ctx, "watch", "watching from")
			}
			Expect(inParallel(len(tenants), len(tenants), func(i int) error {
				report, err := drill.During(ctx, configs[i], func() error { return drill.Roll(ctx, admin, tenants[i].key("")) })
				GinkgoWriter.Println(report)
				return err
			})).To(Succeed())
			for _, c := range tenants {
				c.expectWatchIsWhole(ctx, "drill")
			}
		})
	}
}

func startOnePortGateway(ctx context.Context) string { return startGateway(ctx, 0) }

var _ = Describe("Two tenants on one port of a Gateway", Ordered, twoTenantsBehind(startOnePortGateway, nil))

var _ = Describe("Two tenants on one port of an Ingress", Ordered, Label("slow"), twoTenantsBehind(startIngress, throughIngress))
