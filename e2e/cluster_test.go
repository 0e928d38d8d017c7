//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const enforce = "pod-security.kubernetes.io/enforce"

// A cluster is the Hetzner example in a namespace of its own, which enforces the restricted Pod Security level.
type cluster struct{ fixtures.Example }

// draft makes the namespace, and sees to it that the cluster is deleted after the spec.
func draft(ctx context.Context, workers int, edit func(*v1alpha2.KamajiControlPlane)) *cluster {
	GinkgoHelper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-", Labels: map[string]string{enforce: "restricted"}}}
	Expect(admin.Create(ctx, namespace)).To(Succeed())
	c := &cluster{fixtures.Example{Namespace: namespace.Name, Name: namespace.Name, Version: toolbox.KubernetesVersion, Replicas: 1, Workers: workers, Edit: edit}}
	if external != "" {
		// That cluster may have no load balancer, and has no stand-in to make machines.
		c.Workers, c.Edit = 0, func(kcp *v1alpha2.KamajiControlPlane) {
			if kcp.Spec.Network.ServiceType = corev1.ServiceTypeClusterIP; edit != nil {
				edit(kcp)
			}
		}
	}
	DeferCleanup(func(ctx context.Context) {
		if !CurrentSpecReport().Failed() {
			c.delete(ctx)
			Expect(admin.Delete(ctx, namespace)).To(Succeed())
		}
	})
	return c
}

func (c *cluster) create(ctx context.Context) *cluster {
	GinkgoHelper()
	Expect(c.Create(ctx, admin)).To(Succeed())
	return c
}

func (c *cluster) key(suffix string) client.ObjectKey {
	return client.ObjectKey{Namespace: c.Namespace, Name: c.Name + suffix}
}

func (c *cluster) plane(ctx context.Context) *v1alpha2.KamajiControlPlane {
	GinkgoHelper()
	return get(ctx, admin, c.key(""), &v1alpha2.KamajiControlPlane{})
}

// await waits for a condition, and returns its message. The reason is optional.
func (c *cluster) await(ctx context.Context, name string, status metav1.ConditionStatus, reason v1alpha2.Reason) (message string) {
	GinkgoHelper()
	Eventually(ctx, func() error {
		kcp := c.plane(ctx)
		found := meta.FindStatusCondition(kcp.Status.Conditions, name)
		if found == nil || found.Status != status || reason != "" && found.Reason != string(reason) || found.ObservedGeneration != kcp.Generation {
			return fmt.Errorf("%s is not %s %s in %s", name, status, reason, fixtures.Describe(kcp.Status.Conditions))
		}
		message = found.Message
		return nil
	}).Should(Succeed())
	return message
}

func (c *cluster) awaitSettled(ctx context.Context) {
	GinkgoHelper()
	c.await(ctx, v1alpha2.ReconcilingCondition, metav1.ConditionFalse, "Settled")
	c.await(ctx, clusterv1.AvailableCondition, metav1.ConditionTrue, "")
}

// endpoints are those of the control plane, the Cluster and the HetznerCluster.
func (c *cluster) endpoints(ctx context.Context) []plane.Endpoint {
	GinkgoHelper()
	return []plane.Endpoint{
		plane.Endpoint(c.plane(ctx).Spec.ControlPlaneEndpoint),
		plane.Endpoint(get(ctx, admin, c.key(""), &clusterv1.Cluster{}).Spec.ControlPlaneEndpoint),
		fixtures.EndpointOf(get(ctx, admin, c.key(""), fixtures.Object(fixtures.HetznerVersion, "HetznerCluster", "", ""))),
	}
}

// serviceAddress is the address that the Service got.
func (c *cluster) serviceAddress(ctx context.Context) plane.Endpoint {
	GinkgoHelper()
	c.await(ctx, v1alpha2.EndpointAllocatedCondition, metav1.ConditionTrue, "")
	service := get(ctx, admin, c.key(""), &corev1.Service{})
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return plane.Endpoint{Host: ingress[0].IP, Port: 6443}
	}
	return plane.Endpoint{Host: service.Spec.ClusterIP, Port: 6443}
}

func (c *cluster) kubeconfig(ctx context.Context) []byte {
	GinkgoHelper()
	return get(ctx, admin, c.key("-kubeconfig"), &corev1.Secret{}).Data["value"]
}

// tenant is a client with the kubeconfig that Cluster API uses.
func (c *cluster) tenant(ctx context.Context) client.Client {
	GinkgoHelper()
	if external == "" {
		return must(lab.NewClient(must(management.ConfigFrom(c.kubeconfig(ctx)))))
	}
	config := must(clientcmd.RESTConfigFromKubeConfig(c.kubeconfig(ctx)))
	config.Dial, config.Proxy = routeTo(ctx, c.key("")).DialContext, fixtures.NoProxy
	return must(lab.NewClient(config))
}

// kubectl runs against the tenant, from the management cluster's node.
func (c *cluster) kubectl(ctx context.Context, arguments ...string) (string, error) {
	file := filepath.Join(theLab.Dir(), c.Name+".kubeconfig")
	if err := os.WriteFile(file, c.kubeconfig(ctx), 0o600); err != nil {
		return "", err
	}
	return management.Run(ctx, append([]string{"kubectl", "--kubeconfig", file, "--request-timeout=20s"}, arguments...)...)
}

// awaitWorker waits until the cluster's one Machine is ready, and returns its Node.
func (c *cluster) awaitWorker(ctx context.Context) *corev1.Node {
	GinkgoHelper()
	var machine clusterv1.Machine
	Eventually(ctx, func(g Gomega) {
		machines := list(ctx, admin, &clusterv1.MachineList{}, client.InNamespace(c.Namespace)).Items
		g.Expect(machines).To(HaveLen(1))
		machine = machines[0]
		g.Expect(meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)).To(BeTrue(), fixtures.Describe(machine.Status.Conditions))
		g.Expect(machine.Status.NodeRef.Name).NotTo(BeEmpty()) // Cluster API writes the conditions before the rest of the status
	}).Should(Succeed())
	return get(ctx, c.tenant(ctx), client.ObjectKey{Name: machine.Status.NodeRef.Name}, &corev1.Node{})
}

// runPod starts a pod on a worker that prints a greeting and stays, and waits for kubectl logs to show it.
func (c *cluster) runPod(ctx context.Context) {
	GinkgoHelper()
	tenant := c.tenant(ctx)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "probe"}, Spec: corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(0)),
		Containers:                    []corev1.Container{{Name: "probe", Image: lab.ToolsImage, Command: []string{"sh", "-c", "echo greetings; sleep 86400"}}},
	}}
	Eventually(ctx, func() error { return client.IgnoreAlreadyExists(tenant.Create(ctx, pod)) }).Should(Succeed())
	Eventually(ctx, func() bool { return kube.IsReady(*get(ctx, tenant, client.ObjectKeyFromObject(pod), pod)) }).Should(BeTrue())
	Eventually(ctx, func() (string, error) { return c.kubectl(ctx, "logs", "probe") }).Should(Equal("greetings\n"))
}

// callAPIFromPod has the pod call the API server by the kubernetes Service's name, with its own token.
func (c *cluster) callAPIFromPod(ctx context.Context) {
	GinkgoHelper()
	const script = `cd /var/run/secrets/kubernetes.io/serviceaccount
kubectl --server=https://kubernetes.default --certificate-authority=ca.crt --token="$(cat token)" --request-timeout=5s auth whoami`
	Eventually(ctx, func() (string, error) { return c.kubectl(ctx, "exec", "probe", "--", "sh", "-c", script) }).
		Should(ContainSubstring("system:serviceaccount:default:default"))
}

// hangar runs a command of the plugin on the cluster, as bin/lab run does.
func (c *cluster) hangar(ctx context.Context, command string, flags ...string) (string, error) {
	return management.Run(ctx, append([]string{"kubectl", "hangar", command, c.Name, "--namespace", c.Namespace}, flags...)...)
}

func (c *cluster) pods(ctx context.Context) []corev1.Pod {
	GinkgoHelper()
	return list(ctx, admin, &corev1.PodList{}, client.InNamespace(c.Namespace)).Items
}

func (c *cluster) delete(ctx context.Context) {
	GinkgoHelper()
	owner := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}}
	Expect(client.IgnoreNotFound(admin.Delete(ctx, owner))).To(Succeed())
	Eventually(ctx, func() error { return admin.Get(ctx, c.key(""), owner) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

// route leads an address in the load balancers' range to the control plane's pods, as a user's own forwarding would.
func (c *cluster) route(ctx context.Context, address string) {
	GinkgoHelper()
	Expect(admin.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "forwarding"},
		Spec: corev1.ServiceSpec{
			ExternalIPs: []string{address}, Selector: map[string]string{plane.PodLabel: c.Name},
			Ports: []corev1.ServicePort{{Name: "api", Port: plane.APIServerPort}, {Name: "tunnel", Port: plane.KonnectivityPort}},
		},
	})).To(Succeed())
}
