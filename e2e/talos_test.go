//go:build e2e && linux

package e2e_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/talos"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

var _ = Describe("A cluster for Talos workers", Ordered, func() {
	var c *cluster
	var bundle *talos.Bundle

	BeforeAll(func(ctx context.Context) {
		needsLab()
		c = draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Addons.Talos = &v1alpha2.Talos{} }).create(ctx)
		c.awaitSettled(ctx)
		bundle = must(talos.ParseBundle(get(ctx, admin, c.key("-talos"), &corev1.Secret{}).Data["bundle"]))
	})

	It("signs at port 50001 of its endpoint, for the right token only", func(ctx context.Context) {
		worker := fixtures.TrustdClient{Dial: management.Dial, Address: c.serviceAddress(ctx).Host + ":50001", CA: bundle.OS.Bundle(), Token: bundle.TrustdToken}
		request := must(fixtures.TrustdRequest(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
		_, signed, err := worker.Call(ctx, request)
		Expect(err).NotTo(HaveOccurred())
		Expect(cert.ParseCertsPEM(signed)).To(ConsistOf(HaveField("Subject.Organization", BeEmpty())))

		worker.Token = bundle.JoinToken
		Expect(worker.Call(ctx, request)).Error().To(MatchError("status 16, with 0 bytes"))
	})

	It("takes a real kubelet that has only the bundle's token and CA", func(ctx context.Context) {
		node := theLab.Node(c.Name + "-kubelet")
		DeferCleanup(node.Remove)
		Expect(node.Boot(ctx, c.Version, 0)).To(Succeed())
		Expect(errors.Join(
			node.SetPodRange("10.244.0.0/24"),
			node.WriteFile("/etc/kubernetes/bootstrap-kubelet.conf", fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: a,
  contexts: [{name: a, context: {cluster: a, user: a}}], users: [{name: a, user: {token: %q}}],
  clusters: [{name: a, cluster: {server: %q, certificate-authority-data: %q}}]}`,
				bundle.JoinToken, c.serviceAddress(ctx).URL(), base64.StdEncoding.EncodeToString(bundle.Kubernetes.Cert))),
			node.WriteFile("/var/lib/kubelet/config.yaml", []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n")),
			node.WriteFile("/var/lib/kubelet/kubeadm-flags.env", nil), // the node starts its kubelet once this exists
		)).To(Succeed())

		tenant := c.tenant(ctx)
		Eventually(ctx, func() []corev1.NodeCondition {
			return get(ctx, tenant, client.ObjectKey{Name: node.Name}, &corev1.Node{}).Status.Conditions
		}).
			Should(ContainElement(And(HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionTrue))))
	})

	It("is not restarted by a manager with a new image", func(ctx context.Context) {
		next := buildNext(ctx)
		pod, deployment := c.pods(ctx)[0], get(ctx, admin, c.key(""), &appsv1.Deployment{})
		DeferCleanup(runManager, managersImage(ctx))
		runManager(ctx, next.Image)

		// Scaling has the new manager render the Deployment, and shows when it has.
		patch(ctx, admin, c.plane(ctx), `{"spec": {"replicas": 2}}`)
		c.awaitSettled(ctx)
		Expect(get(ctx, admin, c.key(""), &appsv1.Deployment{}).Spec.Template).To(Equal(deployment.Spec.Template))
		Expect(c.pods(ctx)).To(ContainElement(And(HaveField("UID", pod.UID), HaveField("Status.ContainerStatuses", HaveEach(HaveField("RestartCount", BeZero()))))))

		patch(ctx, admin, c.plane(ctx), `{"spec": {"replicas": 0, "apiServer": {"extraArgs": ["--v=1"]}}}`)
		Eventually(ctx, func() []corev1.Container {
			return get(ctx, admin, c.key(""), &appsv1.Deployment{}).Spec.Template.Spec.Containers
		}).
			Should(ContainElement(HaveField("Image", next.Image)))
	})
})
