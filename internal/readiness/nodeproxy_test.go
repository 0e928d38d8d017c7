package readiness

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

func TestOneWorkerWithoutAProxyCountsUnlessItHasDied(t *testing.T) {
	now := time.Now()
	pod := func(age time.Duration, containersReady, ready corev1.ConditionStatus) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "proxy", CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.ContainersReady, Status: containersReady}, {Type: corev1.PodReady, Status: ready}}},
		}
	}
	working, cutOff, starting, dead := pod(time.Hour, "True", "True"), pod(time.Hour, "False", "False"), pod(time.Second, "False", "False"), pod(time.Hour, "True", "False")
	unpulled := pod(time.Second, "False", "False")
	unpulled.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}}

	type workers = map[string][]corev1.Pod
	for name, tt := range map[string]struct {
		pods    workers
		reason  v1alpha2.Reason
		message string
	}{
		"a dead worker":        {workers{"a": {working}, "b": {dead}}, v1alpha2.ReasonAnswering, ""},
		"only dead ones":       {workers{"a": {dead}, "b": {dead}}, v1alpha2.ReasonNoWorkers, "No worker"},
		"a new worker":         {workers{"a": {working}, "b": {starting}}, v1alpha2.ReasonPodsStarting, ""},
		"a pod yet to be made": {workers{"a": {working}}, v1alpha2.ReasonPodsStarting, "events of DaemonSet"},
		"no way through":       {workers{"a": {starting}, "b": {cutOff}}, v1alpha2.ReasonNodeProxyNotReady, "The pods on b"},
		"no image":             {workers{"a": {working}, "b": {unpulled}}, v1alpha2.ReasonNodeProxyNotReady, "imagePullSecrets"},
		"a stuck replacement":  {workers{"a": {working}, "b": {unpulled, working}}, v1alpha2.ReasonAnswering, "on b is stuck"},
	} {
		NewWithT(t).Expect(judgeProxies(tt.pods, 2-len(tt.pods), now)).To(And(HaveField("Reason", tt.reason), HaveField("Message", ContainSubstring(tt.message))), name)
	}
}
