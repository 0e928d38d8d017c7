//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// The Gateway is the one that the template for a shared address names.
const gatewayNamespace, gatewayName = "traefik", "tenants"

// startTraefik runs a real router on port 443 of the management cluster's node, until the end of the spec or its container.
// It returns the domain whose names lead there.
func startTraefik(ctx context.Context, flags ...string) (domain string) {
	GinkgoHelper()
	command := []string{must(toolbox.Traefik(ctx)), "--entrypoints.api.address=:443", "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=INFO"}
	name := "traefik-" + management.Name
	Expect(theLab.Daemon(name, management.Beside(append(command, flags...)...))).To(Succeed())
	DeferCleanup(theLab.StopDaemon, name)
	return lab.NameOf(netip.MustParseAddr(management.Address()))
}

// createForSpec creates an object in the management cluster, until the end of the spec or its container.
func createForSpec(ctx context.Context, object client.Object) {
	GinkgoHelper()
	Expect(admin.Create(ctx, object)).To(Succeed())
	DeferCleanup(func(ctx context.Context, in client.Client) error { return in.Delete(ctx, object) }, admin)
}

// startGateway is startTraefik as a Gateway. Without a port for the tunnel, it has one listener.
func startGateway(ctx context.Context, tunnelPort int64) (domain string) {
	GinkgoHelper()
	Expect(fixtures.InstallCRDs(ctx, admin, must(fixtures.GatewayCRDs(ctx))...)).To(Succeed())
	Expect(client.IgnoreAlreadyExists(admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: gatewayNamespace}}))).To(Succeed())
	class := fixtures.Object("gateway.networking.k8s.io/v1", "GatewayClass", "", gatewayName)
	class.Object["spec"] = map[string]any{"controllerName": "traefik.io/gateway-controller"}
	createForSpec(ctx, class)
	createForSpec(ctx, fixtures.Gateway(gatewayNamespace, gatewayName, 443, tunnelPort))
	flags := []string{"--providers.kubernetesgateway=true"}
	if tunnelPort != 0 {
		flags = append(flags, fmt.Sprint("--entrypoints.tunnel.address=:", tunnelPort))
	}
	return startTraefik(ctx, flags...)
}

// passthroughClass is served by the one provider of Traefik's that passes an Ingress's TLS through.
const passthroughClass = "passthrough"

// startIngress is startTraefik as an ingress controller.
func startIngress(ctx context.Context) (domain string) {
	GinkgoHelper()
	const controller = "traefik.io/passthrough"
	createForSpec(ctx, &networkingv1.IngressClass{ObjectMeta: metav1.ObjectMeta{Name: passthroughClass}, Spec: networkingv1.IngressClassSpec{Controller: controller}})
	return startTraefik(ctx, "--providers.kubernetesingressnginx=true", "--providers.kubernetesingressnginx.controllerclass="+controller)
}

// throughIngress has a control plane of the template use an Ingress in place of its Gateway.
func throughIngress(kcp *v1alpha2.KamajiControlPlane) {
	kcp.Spec.Network.Ingress = &v1alpha2.Ingress{
		Hostname: kcp.Spec.Network.Gateway.Hostname, ClassName: passthroughClass,
		// Without the second, Traefik goes on sending connections to a pod that is stopping.
		ExtraAnnotations: map[string]string{"nginx.ingress.kubernetes.io/ssl-passthrough": "true", "nginx.ingress.kubernetes.io/service-upstream": "true"},
	}
	kcp.Spec.Network.Gateway = nil
}

// asOnTheInternet lets workers have Hangar's image, and keeps them from the management cluster's Services.
func asOnTheInternet(ctx context.Context) {
	GinkgoHelper()
	DeferCleanup(theLab.Unpublish)
	DeferCleanup(management.ShowServices)
	Expect(theLab.Publish(managersArchive(ctx))).To(Succeed())
	Expect(management.HideServices(ctx)).To(Succeed())
}

// behindRouter creates a cluster from the template for a shared address. Its one worker has no pod network until the kubernetes Service works.
func behindRouter(ctx context.Context, domain string, edit func(*v1alpha2.KamajiControlPlane)) *cluster {
	GinkgoHelper()
	c := draft(ctx, 1, edit)
	c.GatewayDomain = domain
	for _, object := range must(c.Objects()) {
		if pool, ok := object.(*unstructured.Unstructured); ok && pool.GetKind() == "MachineDeployment" {
			Expect(unstructured.SetNestedField(pool.Object, "", "spec", "template", "metadata", "annotations", lab.CNINeedsAPI)).To(Succeed())
		}
		Expect(admin.Create(ctx, object)).To(Succeed())
	}
	return c
}

// awaitWayIn waits until pods and the tunnel are proven to get through.
func (c *cluster) awaitWayIn(ctx context.Context) {
	GinkgoHelper()
	Eventually(ctx, func() string {
		return c.await(ctx, v1alpha2.ReachableFromPodsCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
	}).Should(ContainSubstring("node proxy of every worker"))
	c.await(ctx, v1alpha2.TunnelReadyCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
}

// runApp starts the lab's program in a pod of that name, which may read the whole cluster.
func (c *cluster) runApp(ctx context.Context, name, argument string) {
	GinkgoHelper()
	tenant := c.tenant(ctx)
	Expect(theLab.LoadOnWorkers(ctx, tenant, must(lab.AppImages(ctx))...)).To(Succeed())
	Expect(client.IgnoreAlreadyExists(tenant.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: "default"}},
	}))).To(Succeed())
	Expect(tenant.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(0)), RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{Name: name, Image: lab.AppImage, Args: []string{name, argument}}},
	}})).To(Succeed())
}

// awaitLog waits until a pod has logged that text, and returns all of its log.
func (c *cluster) awaitLog(ctx context.Context, pod, text string) (log string) {
	GinkgoHelper()
	Eventually(ctx, func() (_ string, err error) {
		log, err = c.kubectl(ctx, "logs", pod)
		return log, err
	}).WithPolling(time.Second).Should(ContainSubstring(text))
	return log
}

// expectWatchIsWhole checks that the pod watch has seen every ConfigMap of the namespace, that it still gets events, and that none of its requests has failed.
func (c *cluster) expectWatchIsWhole(ctx context.Context, namespace string) {
	GinkgoHelper()
	tenant := c.tenant(ctx)
	last := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "last-"}}
	Expect(tenant.Create(ctx, last)).To(Succeed())
	log := c.awaitLog(ctx, "watch", "saw "+last.Name)
	lines := strings.Split(log, "\n")
	Expect(lines).NotTo(ContainElement(HavePrefix("failed:")))
	all := list(ctx, tenant, &corev1.ConfigMapList{}, client.InNamespace(namespace)).Items
	for _, one := range all {
		Expect(slices.Contains(lines, "saw "+one.Name) || slices.Contains(lines, "listed "+one.Name)).To(BeTrue(), one.Name)
	}
	GinkgoWriter.Printf("The watch saw all %d ConfigMaps, was opened %d times, and listed %d times.\n",
		len(all), strings.Count(log, "watching from"), strings.Count(log, "listed kube-root-ca.crt"))
}

// proxyPods are the node proxies in the cluster.
func (c *cluster) proxyPods(ctx context.Context) []corev1.Pod {
	GinkgoHelper()
	return list(ctx, c.tenant(ctx), &corev1.PodList{}, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabels{"k8s-app": plane.NodeProxyName}).Items
}
