package controlplane_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// beginPod gives the Deployment a pod whose API server is said to run, and has yet to write. It returns what removes that again.
func beginPod(tenant *testenv.Tenant) (remove func()) {
	template := tenant.Deployment().Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName, pod.Spec.NodeName = tenant.Namespace, "scheduled-", "node"
	tenant.ReportReplicas(1, 0)
	tenant.Create(pod)
	tenant.Patch(pod, `{"status": {"initContainerStatuses": [{"name": "kube-apiserver", "state": {"running": {}}}]}}`, "status")
	return func() {
		tenant.Expect(tenant.Client.Delete(tenant.T.Context(), pod, client.GracePeriodSeconds(0))).To(Succeed())
	}
}

func TestOnlyANewAndEmptyTenantIsSeeded(t *testing.T) {
	s := env.NewSite(t)
	store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", store).Apply().Allocate(testenv.Address)
	tenant.Deployment()
	prefix := dataPrefix(tenant)
	keys := func() int64 { return countKeys(s, admin, prefix) }

	must(admin.Put(t.Context(), prefix+"anything", ""))
	remove := beginPod(tenant)
	tenant.Reconcile(3)
	s.Expect(keys()).To(BeEquivalentTo(1))
	must(admin.Delete(t.Context(), prefix+"anything"))
	tenant.Reconcile(1)
	s.Eventually(keys).Should(BeNumerically(">", 150))
	remove()

	t.Log("Kubernetes takes the seed as it is, and its controllers log in with its accounts.")
	_, seeded := everyKeyOf(s, admin, prefix)
	tenant.Serve()
	s.Eventually(func() []rbacv1.PolicyRule { return testenv.InTenant(tenant, "", "view", &rbacv1.ClusterRole{}).Rules }).ShouldNot(BeEmpty())
	_, now := everyKeyOf(s, admin, prefix)
	for _, aggregated := range []string{"admin", "edit", "view"} {
		delete(seeded, prefix+"clusterroles/"+aggregated)
	}
	for key, revision := range seeded {
		s.Expect(now).To(HaveKeyWithValue(key, revision))
	}

	t.Log("A seed never stands in for data that has gone.")
	tenant.StopPod()
	must(admin.Delete(t.Context(), prefix, clientv3.WithPrefix()))
	beginPod(tenant)
	tenant.AwaitStall(v1alpha2.ReasonDataMissing)
	s.Expect(keys()).To(BeZero())
}
