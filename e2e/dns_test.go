//go:build e2e && linux

package e2e_test

import (
	"context"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// dnsPods selects CoreDNS's pods, and their Deployments.
var dnsPods = client.MatchingLabels{"k8s-app": "kube-dns"}

// awaitAddon waits until a workload of kube-system has rolled out.
func (c *cluster) awaitAddon(ctx context.Context, workload string) {
	GinkgoHelper()
	must(c.kubectl(ctx, "--namespace=kube-system", "rollout", "status", workload, "--timeout=3m", "--request-timeout=0"))
}

// startResolver returns once a pod of the cluster keeps asking its DNS.
func (c *cluster) startResolver(ctx context.Context) {
	GinkgoHelper()
	c.awaitAddon(ctx, "deployment/coredns")
	c.runApp(ctx, "resolve", "kubernetes.default.svc.cluster.local")
	c.awaitLog(ctx, "resolve", "answered")
}

// expectNoGapInDNS waits until only CoreDNS's two lasting pods are left, and checks that the resolver was answered all along.
func (c *cluster) expectNoGapInDNS(ctx context.Context) {
	GinkgoHelper()
	tenant := c.tenant(ctx)
	Eventually(ctx, func(g Gomega) {
		g.Expect(list(ctx, tenant, &appsv1.DeploymentList{}, dnsPods).Items).To(HaveLen(1))
		g.Expect(list(ctx, tenant, &corev1.PodList{}, dnsPods).Items).To(HaveLen(2))
	}).Should(Succeed())

	// The resolver judges a query five seconds after it has sent it, and logs an answer as often.
	log := func() string { return must(c.kubectl(ctx, "logs", "resolve")) }
	answers := func() int { return strings.Count(log(), "answered") }
	Eventually(ctx, answers).Should(BeNumerically(">=", answers()+2))
	Expect(regexp.MustCompile(`gap.*`).FindAllString(log(), -1)).To(BeEmpty())
}

var _ = It("A cluster's DNS has no gap when CoreDNS's pods are replaced", Label("slow"), func(ctx context.Context) {
	needsLab()
	c := draft(ctx, 1, nil).create(ctx)
	c.awaitSettled(ctx)
	c.awaitWorker(ctx)
	c.startResolver(ctx)
	for range 2 {
		must(c.kubectl(ctx, "--namespace=kube-system", "rollout", "restart", "deployment/coredns"))
		c.awaitAddon(ctx, "deployment/coredns")
		c.expectNoGapInDNS(ctx)
	}
})
