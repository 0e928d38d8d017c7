//go:build e2e && linux

package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kube-proxy writes all its rules again when it starts, and once an hour. The slow scenarios and the demo last longer than that.
var _ = It("The lab's Services answer after kube-proxy has written all its rules again", func(ctx context.Context) {
	needsLab()
	service := get(ctx, admin, client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &corev1.Service{})
	must(management.Run(ctx, "kubectl", "--namespace=kube-system", "rollout", "restart", "daemonset/kube-proxy"))
	must(management.Run(ctx, "kubectl", "--namespace=kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=1m"))
	Consistently(ctx, func() (string, error) {
		return management.Run(ctx, "kubectl", "--server=https://"+service.Spec.ClusterIP, "get", "--raw=/livez")
	}, 5*time.Second, time.Second).Should(ContainSubstring("ok"))
})
