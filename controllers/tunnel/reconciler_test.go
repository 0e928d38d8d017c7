package tunnel_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	tunnelcontroller "github.com/hangar-capi/hangar/controllers/tunnel"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
	"github.com/hangar-capi/hangar/internal/tunnel"
)

// A tunnelPod is a running pod whose tunnel server reports a number of agents that the test sets.
type tunnelPod struct {
	*corev1.Pod
	agents atomic.Int32
}

func addTunnelPod(tenant *testenv.Tenant, ip string, metricsPort int) *tunnelPod {
	pod := &tunnelPod{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "konnectivity_network_proxy_server_ready_backend_connections", pod.agents.Load())
	}))
	tenant.T.Cleanup(server.Close)
	tenant.Network.Route(fmt.Sprint(ip, ":", metricsPort), server.Listener.Addr().(*net.TCPAddr).Port)

	template := tenant.Deployment().Spec.Template
	pod.Pod = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName, pod.Spec.NodeName = tenant.Namespace, "demo-", "node"
	tenant.Create(pod.Pod)
	setPodStatus(tenant.Site, pod.Pod, `"podIP": "`+ip+`", "podIPs": [{"ip": "`+ip+`"}], "conditions": [{"type": "ContainersReady", "status": "True"}]`)
	return pod
}

func setPodStatus(s *testenv.Site, pod *corev1.Pod, fields string) {
	s.Expect(s.Client.Status().Patch(s.T.Context(), pod, client.RawPatch("application/strategic-merge-patch+json", []byte(`{"status": {`+fields+`}}`)))).To(Succeed())
}

func TestNewPodTakesTrafficOnlyOnceTheAgentsHaveReachedIt(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	gateOf := func(pod *tunnelPod) func() v1alpha2.Reason {
		return func() v1alpha2.Reason {
			return v1alpha2.Reason(tunnel.Condition(testenv.Await(s, pod.Name, &corev1.Pod{}), plane.AgentsGate).Reason)
		}
	}
	slices := func() []discoveryv1.EndpointSlice {
		var all discoveryv1.EndpointSliceList
		s.Expect(s.Client.List(t.Context(), &all, client.InNamespace(s.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: "demo"})).To(Succeed())
		return all.Items
	}
	const ready = `"conditions": [{"type": "Ready", "status": "True"}]`

	old := addTunnelPod(tenant, "10.8.0.1", plane.KonnectivityAdminPort)
	s.Eventually(gateOf(old)).Should(Equal(v1alpha2.ReasonNoAgentsToAwait))
	old.agents.Store(3)
	setPodStatus(s, old.Pod, ready)

	t.Log("Even while the control plane is paused, a new pod gets the agents first, and nothing else.")
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+clusterv1.PausedAnnotation+`": ""}}}`)
	next := addTunnelPod(tenant, "10.8.0.2", plane.KonnectivityHealthPort)
	s.Eventually(gateOf(next)).Should(Equal(v1alpha2.ReasonWaitingForAgents))
	s.Expect(slices()).To(ConsistOf(And(
		HaveField("Endpoints", ConsistOf(HaveField("Addresses", ConsistOf("10.8.0.2")))),
		HaveField("Ports", ConsistOf(HaveField("Name", HaveValue(Equal(plane.TunnelPortName))), HaveField("Name", HaveValue(Equal(plane.NodeProxyTunnelPortName))))))))
	isSelected := func() bool {
		return labels.SelectorFromSet(testenv.Await(s, "demo", &corev1.Service{}).Spec.Selector).Matches(labels.Set(testenv.Await(s, next.Name, &corev1.Pod{}).Labels))
	}
	s.Expect(isSelected()).To(BeFalse(), "kube-proxy would pick by chance between two entries for one address")
	next.agents.Store(2)
	s.Consistently(gateOf(next), 1500*time.Millisecond).Should(Equal(v1alpha2.ReasonWaitingForAgents))
	next.agents.Store(3)
	s.Eventually(gateOf(next)).Should(Equal(v1alpha2.ReasonAgentsConnected))
	s.Expect(isSelected()).To(BeTrue())
	setPodStatus(s, next.Pod, ready)
	s.Eventually(slices).Should(BeEmpty())

	t.Log("A pod that waits goes in at once when the others stop serving.")
	last := addTunnelPod(tenant, "10.8.0.3", plane.KonnectivityHealthPort)
	s.Eventually(gateOf(last)).Should(Equal(v1alpha2.ReasonWaitingForAgents))
	s.Delete(old.Pod)
	s.Delete(next.Pod)
	s.Eventually(gateOf(last)).Should(Equal(v1alpha2.ReasonNoAgentsToAwait))
}

func TestPodThatRefusesTheAgentsTokensDoesNotWaitForThem(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	old := addTunnelPod(tenant, "10.8.0.1", plane.KonnectivityHealthPort)
	old.agents.Store(3)
	setPodStatus(s, old.Pod, `"conditions": [{"type": "Ready", "status": "True"}]`)

	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "1"}}, "spec": {"keyRotation": {"graceSeconds": 0}}}`)
	s.Eventually(tenant.Deployment).Should(HaveField("Spec.Template.Annotations", HaveKey(plane.TokenKeysAnnotation)))
	next := addTunnelPod(tenant, "10.8.0.2", plane.KonnectivityHealthPort)
	s.Eventually(func() corev1.PodCondition {
		return tunnel.Condition(testenv.Await(s, next.Name, &corev1.Pod{}), plane.AgentsGate)
	}).Should(HaveField("Reason", BeEquivalentTo(v1alpha2.ReasonNoAgentsToAwait)))
}

func TestPodThatWasLetInWithoutAnAgentIsFollowedUntilOneComes(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	pod := addTunnelPod(tenant, "10.8.0.1", plane.KonnectivityHealthPort)
	gate := func() v1alpha2.Reason {
		return v1alpha2.Reason(tunnel.Condition(testenv.Await(s, pod.Name, &corev1.Pod{}), plane.AgentsGate).Reason)
	}
	s.Eventually(gate).Should(Equal(v1alpha2.ReasonNoAgentsToAwait))
	setPodStatus(s, pod.Pod, fmt.Sprintf(`"conditions": [{"type": "Ready", "status": "True"}, {"type": %q, "status": "True", "reason": %q}]`, plane.AgentsGate, v1alpha2.ReasonAgentsLate))
	s.Consistently(gate, time.Second).Should(Equal(v1alpha2.ReasonAgentsLate))
	pod.agents.Store(1)
	s.Eventually(gate).Should(Equal(v1alpha2.ReasonAgentsConnected))
}

// laggingCache goes on showing one pod as it once was.
type laggingCache struct {
	client.Client
	pod *corev1.Pod
}

func (c laggingCache) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if pod, isPod := into.(*corev1.Pod); isPod {
		c.pod.DeepCopyInto(pod)
		return nil
	}
	return c.Client.Get(ctx, key, into, options...)
}

func TestPassOnAnOutdatedPodLeavesItsGateAlone(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	tenant.Deployment()
	s.StopManager()
	pod := addTunnelPod(tenant, "10.8.0.2", plane.KonnectivityHealthPort)
	lagging := &tunnelcontroller.Reconciler{Host: kube.Host{Client: laggingCache{s.Client, pod.DeepCopy()}, Network: s.Network}, Now: s.Now}
	setPodStatus(s, pod.Pod, fmt.Sprintf(`"conditions": [{"type": %q, "status": "True", "reason": %q}]`, plane.AgentsGate, v1alpha2.ReasonAgentsLate))
	gateAfterPass := func() corev1.PodCondition {
		s.Expect(lagging.Reconcile(t.Context(), reconcile.Request{NamespacedName: s.Key(pod.Name)})).Error().NotTo(HaveOccurred())
		return tunnel.Condition(testenv.Await(s, pod.Name, &corev1.Pod{}), plane.AgentsGate)
	}
	written := tunnel.Condition(pod.Pod, plane.AgentsGate)

	s.Expect(gateAfterPass()).To(Equal(written), "the pass would open it for another reason")
	other := addTunnelPod(tenant, "10.8.0.1", plane.KonnectivityHealthPort)
	other.agents.Store(3)
	setPodStatus(s, other.Pod, `"conditions": [{"type": "Ready", "status": "True"}]`)
	s.Expect(gateAfterPass()).To(Equal(written), "the pass would close it")
}

func TestTunnelReadyNamesAnAgentThatDoesNotRun(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	tenant.AwaitCondition(v1alpha2.TunnelReadyCondition, isUnknown, v1alpha2.ReasonNoWorkers)

	agent := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent", Labels: map[string]string{"k8s-app": plane.KonnectivityAgent}},
		Spec:       corev1.PodSpec{NodeName: "worker", ServiceAccountName: plane.KonnectivityAgent, Containers: []corev1.Container{{Name: "agent", Image: "absent"}}},
	}
	// The controller manager would remove a pod whose Node does not exist, and would adopt this one but for its owner.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}}
	s.Expect(tenant.Admin().Create(t.Context(), node)).To(Succeed())
	agent.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(node, corev1.SchemeGroupVersion.WithKind("Node"))}
	s.Eventually(func() error { return tenant.Admin().Create(t.Context(), agent) }).Should(Succeed())
	agent.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "agent", Image: "absent", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}}
	agent.ResourceVersion = ""
	s.Expect(tenant.Admin().Status().Update(t.Context(), agent)).To(Succeed())
	tenant.Reconcile(1)
	// A probe may have seen the pod before it had a status.
	s.Eventually(func() string {
		return tenant.AwaitCondition(v1alpha2.TunnelReadyCondition, isFalse, v1alpha2.ReasonAgentsNotReady)
	}).Should(ContainSubstring("cannot pull the image absent"))
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
}

func TestTheServiceLeadsToAFirstPodAsSoonAsItAnswers(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	// The API server that runs answers for the new pods too.
	setPodStatus(s, tenant.GivePodAnAddress(tenant.Port()), `"conditions": [{"type": "Ready", "status": "False"}]`)
	start := func(ip string) *corev1.Pod {
		template := tenant.Deployment().Spec.Template
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.GenerateName, pod.Spec.NodeName = s.Namespace, "demo-", "node"
		s.Create(pod)
		setPodStatus(s, pod, fmt.Sprintf(`"podIP": %q, "podIPs": [{"ip": %[1]q}], "startTime": %q, "initContainerStatuses": [{"name": "kube-apiserver"}]`, ip, time.Now().Format(time.RFC3339)))
		s.Consistently(tenant.Slices, 300*time.Millisecond).Should(BeEmpty())
		s.Network.Route(ip+":6443", tenant.Port())
		s.Eventually(tenant.Slices).Should(ConsistOf(And(
			HaveField("Endpoints", ConsistOf(HaveField("Addresses", ConsistOf(ip)))),
			HaveField("Ports", ContainElement(HaveField("Name", HaveValue(Equal(plane.APIPortName))))))))
		s.Eventually(func() bool { return tunnel.IsFirst(testenv.Await(s, pod.Name, pod)) }).Should(BeTrue())
		return pod
	}

	t.Log("One whose other containers fail is taken out again.")
	setPodStatus(s, start("10.9.0.1"), `"containerStatuses": [{"name": "kube-scheduler", "state": {"waiting": {"reason": "ErrImagePull"}}}]`)
	s.Eventually(tenant.Slices).Should(BeEmpty())

	t.Log("The Service selects a sound one once it is ready, and not before.")
	pod := start("10.9.0.2")
	s.Expect(tunnel.IsSelected(pod)).To(BeFalse())
	setPodStatus(s, pod, fmt.Sprintf(`"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %q}]`, time.Now().Format(time.RFC3339)))
	s.Eventually(tenant.Slices).Should(BeEmpty())
	s.Expect(tunnel.IsSelected(testenv.Await(s, pod.Name, pod))).To(BeTrue())
}
