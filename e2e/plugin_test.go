//go:build e2e && linux

package e2e_test

import (
	"context"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var _ = Describe("The plugin", Label("slow"), func() {
	It("follows the logs of all replicas through a restart, and rotates the keys of a cluster with a worker", func(ctx context.Context) {
		needsLab()
		c := draft(ctx, 1, nil)
		c.Replicas = 2
		c.create(ctx).awaitSettled(ctx)
		worker := c.awaitWorker(ctx)
		Expect(management.Run(ctx, "sh", "-ec", "helm version; clusterctl describe cluster "+c.Name+" --namespace "+c.Namespace)).To(ContainSubstring(c.Name))

		logs := gbytes.NewBuffer()
		// nsenter passes no signal on, so the command ends itself when the file appears.
		stop := filepath.Join(theLab.Dir(), "stop-following")
		follow := management.Command(ctx, "sh", "-c", `kubectl-hangar logs "$0" --namespace "$1" --component scheduler --follow & until test -e "$2"; do sleep 1; done; kill $!; wait $!`,
			c.Name, c.Namespace, stop)
		follow.Stdout, follow.Stderr = logs, GinkgoWriter
		Expect(follow.Start()).To(Succeed())
		before := c.pods(ctx)
		Expect(c.hangar(ctx, "restart", "--yes")).To(ContainSubstring("serves on new pods"))
		all := c.pods(ctx)
		for _, pod := range all {
			isOld := pod.UID == before[0].UID || pod.UID == before[1].UID
			Expect(pod.DeletionTimestamp != nil).To(Equal(isOld), "it has returned once only new pods serve")
		}
		for _, pod := range append(all, before...) {
			Eventually(ctx, logs.Contents).Should(ContainSubstring("[%s/kube-scheduler] ", pod.Name))
		}
		Expect(os.WriteFile(stop, nil, 0o600)).To(Succeed())
		Expect(follow.Wait()).To(Succeed())

		Expect(c.hangar(ctx, "rotate", "--keys", "--certificates", "--grace=1s", "--yes")).To(ContainSubstring("has been rotated"))
		kubeconfig := filepath.Join(theLab.Dir(), "viewer.kubeconfig")
		must(c.hangar(ctx, "kubeconfig", "--renew", "--file", kubeconfig))
		Expect(management.Run(ctx, "kubectl", "--kubeconfig", kubeconfig, "get", "nodes")).To(ContainSubstring(worker.Name))
		Expect(get(ctx, c.tenant(ctx), client.ObjectKeyFromObject(worker), &corev1.Node{}).UID).To(Equal(worker.UID))
		Eventually(ctx, func() (string, error) { return c.hangar(ctx, "status") }).Should(MatchRegexp(`Health: +Healthy`))
		GinkgoWriter.Println(c.hangar(ctx, "status"))
	})
})
