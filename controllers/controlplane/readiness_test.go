package controlplane_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const reachable = v1alpha2.EndpointReachableCondition

// fluxSees is what the kstatus library makes of the control plane.
func fluxSees(tenant *testenv.Tenant) kstatus.Status {
	result, err := kstatus.Compute(testenv.Await(tenant.Site, tenant.Plane.Name, fixtures.Object(v1alpha2.GroupVersion.String(), v1alpha2.Kind, "", "")))
	tenant.Expect(err).NotTo(HaveOccurred())
	return result.Status
}

// awaitHeldBack waits for a failing condition, checks that it holds everything back, and returns its message.
func awaitHeldBack(tenant *testenv.Tenant, condition string, reason v1alpha2.Reason) string {
	tenant.T.Helper()
	message := tenant.AwaitCondition(condition, isFalse, reason)
	tenant.AwaitCondition(clusterv1.AvailableCondition, isFalse, reason)
	tenant.Expect(tenant.Current().Status.Initialization.ControlPlaneInitialized).To(HaveValue(BeFalse()))
	tenant.Expect(fluxSees(tenant)).To(Equal(kstatus.InProgressStatus))
	return message
}

// silentPort accepts connections, and never answers.
func silentPort(s *testenv.Site) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Expect(err).NotTo(HaveOccurred())
	s.T.Cleanup(func() { _ = listener.Close() })
	return int(netip.MustParseAddrPort(listener.Addr().String()).Port())
}

func TestLongRequiredEndpointMustAnswerAsThisCluster(t *testing.T) {
	s := env.NewSite(t)
	name := s.Namespace + ".example"
	address := name + ":6443"
	stranger := s.Draft("stranger").Apply().Serve()
	// The twin has the tenant's CA and its name in its certificate, so TLS alone cannot tell them apart.
	twin := s.Draft("twin")
	twin.Plane.Spec.Network.CertSANs = []string{name}
	twin.Apply().Serve()
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-ca"}, Data: twin.Secret("twin-ca").Data})

	tenant := s.Draft("demo")
	tenant.Plane.Spec.Readiness = v1alpha2.Readiness{RequireEndpoint: new(true), IntervalSeconds: 1}
	tenant.Apply().Allocate(name).RunPod()
	s.Expect(awaitHeldBack(tenant, reachable, v1alpha2.ReasonNoSuchHost)).To(ContainSubstring(name))
	s.Network.Name(name, netip.MustParseAddr(testenv.Address))
	awaitHeldBack(tenant, reachable, v1alpha2.ReasonConnectionRefused)
	for port, reason := range map[int]v1alpha2.Reason{silentPort(s): v1alpha2.ReasonTimedOut, stranger.Port(): v1alpha2.ReasonWrongCertificate, twin.Port(): v1alpha2.ReasonWrongCluster} {
		s.Network.Route(address, port)
		s.Expect(awaitHeldBack(tenant, reachable, reason)).To(ContainSubstring(address))
	}

	s.Network.Route(address, tenant.Port())
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.CurrentStatus))
}

func TestEndpointThatResolvesLateHoldsNothingBackAndIsNoticed(t *testing.T) {
	s := env.NewSite(t)
	name := s.Namespace + ".example"
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Readiness.MaxAttempts = 1
	serveAsIs(tenant.Apply().Allocate(name))
	tenant.AwaitCondition(reachable, isFalse, v1alpha2.ReasonNoSuchHost)
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.CurrentStatus), "a sound start passes even when it is to fail fast")

	s.Advance(2 * time.Minute)
	s.Network.Route(name+":6443", tenant.Port())
	tenant.AwaitCondition(reachable, isTrue, v1alpha2.ReasonAnswering)

	t.Log("Asleep is a state that was asked for.")
	s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	s.Eventually(func() int32 { return *tenant.Deployment().Spec.Replicas }).Should(BeZero())
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.InProgressStatus))
	tenant.StopPod()
	tenant.AwaitCondition(clusterv1.AvailableCondition, isFalse, v1alpha2.ReasonSleeping)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, v1alpha2.ReasonSettled)
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.CurrentStatus))
}

func TestDataStoreThatIsDownHoldsTheStartBackUntilItReturns(t *testing.T) {
	s := env.NewSite(t)
	s.Draft("first").Apply().Allocate(testenv.Address).Deployment()
	s.StopManager()
	etcdPort := s.RouteStore(0)
	t.Cleanup(func() { s.RouteStore(etcdPort) })
	tenant := s.Draft("demo").Apply()
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.InProgressStatus), "before Hangar has seen it")
	s.StartManager()
	tenant.Allocate(testenv.Address)
	s.Expect(awaitHeldBack(tenant, v1alpha2.DataStoreReadyCondition, v1alpha2.ReasonConnectionRefused)).To(ContainSubstring("default-etcd.hangar-storage.svc:2379"))

	s.RouteStore(etcdPort)
	serveAsIs(tenant)
}

func TestAttemptsRunOutAcrossARestartAndResumeOnRequest(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Readiness = v1alpha2.Readiness{MaxAttempts: 3, IntervalSeconds: 3600, RequireEndpoint: new(true)}
	endpoint := plane.Endpoint{Host: s.Namespace + ".example", Port: 6443}
	tenant.Apply().Allocate(endpoint.Host).RunPod()
	attempts := func() []v1alpha2.CheckFailure { return tenant.Current().Status.Readiness.Failures }
	counted := func(count int) OmegaMatcher {
		return ConsistOf(And(HaveField("Check", reachable), HaveField("Attempts", BeEquivalentTo(count))))
	}
	s.Eventually(attempts).Should(counted(1))
	tenant.Reconcile(5)
	s.Expect(attempts()).To(counted(1), "a reconcile is not an attempt")

	s.StopManager()
	s.Advance(time.Hour)
	s.StartManager()
	s.Eventually(attempts).Should(counted(2))
	s.Advance(time.Hour)
	tenant.Reconcile(1)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonAttemptsExhausted)).To(And(ContainSubstring(reachable), ContainSubstring(endpoint.String()), ContainSubstring("does not resolve")))
	s.Expect(fluxSees(tenant)).To(Equal(kstatus.FailedStatus))
	s.Eventually(func() []eventsv1.Event {
		var events eventsv1.EventList
		s.Expect(s.Client.List(t.Context(), &events, client.InNamespace(s.Namespace))).To(Succeed())
		return events.Items
	}).Should(ContainElement(And(HaveField("Type", "Warning"), HaveField("Reason", string(v1alpha2.ReasonAttemptsExhausted)))))

	s.Network.Route(endpoint.String(), tenant.Port())
	tenant.Reconcile(2)
	tenant.AwaitStall(v1alpha2.ReasonAttemptsExhausted)
	s.Expect(tenant.Deployment().Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
	s.Patch(tenant.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "once more"}}}`)
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	s.Expect(attempts()).To(BeEmpty())
}
