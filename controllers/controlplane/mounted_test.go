package controlplane_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestAMountedObjectThatChangesRollsThePodsOnceAndInTurn(t *testing.T) {
	s := env.NewSite(t, "--max-concurrent-rollouts=1")
	files := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "files"}, Data: map[string]string{"policy.yaml": "0", "authorization.yaml": "0"}}
	s.Create(files)
	var fleet []*testenv.Tenant
	for i := range 2 {
		tenant := s.Draft(fmt.Sprint("demo", i))
		s.Expect(yaml.UnmarshalStrict([]byte(`
apiServer:
  extraArgs: [--audit-policy-file=/etc/files/policy.yaml, --authorization-config=/etc/files/authorization.yaml]
  extraVolumeMounts: [{name: files, mountPath: /etc/files}]
deployment: {extraVolumes: [{name: files, configMap: {name: files}}]}`), &tenant.Plane.Spec)).To(Succeed())
		tenant.Apply().Allocate(fmt.Sprint("192.0.2.", 20+i)).ReportReplicas(1, 1)
		tenant.AwaitCondition(v1alpha2.RolloutPendingCondition, isFalse, v1alpha2.ReasonUpToDate)
		fleet = append(fleet, tenant)
	}
	templates := func() (digests []string) {
		for _, tenant := range fleet {
			tenant.Reconcile(2)
			digests = append(digests, string(must(yaml.Marshal(tenant.Deployment().Spec.Template))))
		}
		return digests
	}
	first := templates()

	t.Log("A file that the program reloads replaces nothing. Nor does an object that has gone, with which no new pod could start.")
	s.Patch(files, `{"data": {"authorization.yaml": "1"}}`)
	s.Expect(templates()).To(Equal(first))
	s.Delete(files)
	s.Expect(fleet[0].AwaitStall(v1alpha2.ReasonMountMissing)).To(ContainSubstring("ConfigMap files does not exist"))
	s.Expect(templates()).To(Equal(first))
	s.Create(testenv.AsRestored(files))
	fleet[0].AwaitCondition(v1alpha2.StalledCondition, isFalse, v1alpha2.ReasonNotStalled)
	s.Expect(templates()).To(Equal(first))
	s.TakeRequests()
	fleet[0].Reconcile(3)
	s.Expect(s.TakeRequests()).NotTo(ContainElement(ContainSubstring("configmaps")))

	t.Log("Another does, one control plane at a time.")
	s.Patch(files, `{"data": {"policy.yaml": "1"}}`)
	hasRolled := func(i int) bool { return string(must(yaml.Marshal(fleet[i].Deployment().Spec.Template))) != first[i] }
	s.Eventually(func() bool { return hasRolled(0) || hasRolled(1) }).Should(BeTrue())
	leader, follower := 0, 1
	if hasRolled(1) {
		leader, follower = 1, 0
	}
	fleet[follower].AwaitCondition(v1alpha2.RolloutPendingCondition, isTrue, v1alpha2.ReasonWaitingForTurn)
	s.Expect(hasRolled(follower)).To(BeFalse())

	t.Log("One user's bad file holds up no one else.")
	fleet[leader].ReportReplicas(2, 1)
	addPod(fleet[leader], `{"containerStatuses": [{"name": "kube-scheduler", "image": "a", "state": {"terminated": {"exitCode": 1}}}]}`)
	s.Expect(fleet[leader].AwaitStall(v1alpha2.ReasonRolloutFailed)).To(ContainSubstring("a Secret or a ConfigMap"))
	s.Eventually(func() bool { return hasRolled(follower) }).Should(BeTrue())
	fleet[follower].ReportReplicas(1, 1)
	second := templates()
	s.Expect(templates()).To(Equal(second))

	t.Log("Its correction does not wait.")
	s.Patch(files, `{"data": {"policy.yaml": "2"}}`)
	s.Eventually(func() string { return templates()[leader] }).ShouldNot(Equal(second[leader]))

	t.Log("An object whose readers are said to reload it is left out.")
	s.Patch(files, `{"metadata": {"annotations": {"`+v1alpha2.ReloadedAnnotation+`": ""}}}`)
	third := templates()[leader]
	s.Patch(files, `{"data": {"policy.yaml": "3"}}`)
	s.Expect(templates()[leader]).To(Equal(third))
}
