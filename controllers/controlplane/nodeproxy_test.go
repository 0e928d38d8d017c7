package controlplane_test

import (
	"crypto/tls"
	"net"
	"net/netip"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/nodeproxy"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var throughProxy = And(backedBy(plane.Endpoint{Host: "240.0.0.1", Port: 6443}), tunnelsTo("240.0.0.1", "8132"))

// runSidecar runs the real one with the files that its pod would mount, and has the router's address lead there.
func runSidecar(tenant *testenv.Tenant, router string) {
	files := tenant.Secret(tenant.Plane.Name + "-hangar-pki").Data
	inlet := func() nodeproxy.Inlet {
		return nodeproxy.Inlet{Listener: must(net.Listen("tcp", "127.0.0.1:0")), Port: uint16(tenant.Port())}
	}
	sidecar := nodeproxy.Sidecar{
		Certificate: must(tls.X509KeyPair(files["node-proxy.crt"], files["node-proxy.key"])), API: inlet(), Tunnel: inlet(),
		Limits: nodeproxy.Limits{Connections: 10, Handshake: testenv.Patience}, Metrics: nodeproxy.NewMetrics(),
	}
	go sidecar.Serve(tenant.T.Context())
	tenant.Network.Route(router, int(netip.MustParseAddrPort(sidecar.API.Listener.Addr().String()).Port()))
	tenant.T.Cleanup(func() { tenant.Network.Unroute(router) })
}

// reportProxy plays the kubelet for the one worker's proxy.
func reportProxy(tenant *testenv.Tenant, status string) {
	tenant.T.Helper()
	var pods corev1.PodList
	tenant.Eventually(func() ([]corev1.Pod, error) {
		err := tenant.Admin().List(tenant.T.Context(), &pods, client.MatchingLabels{"k8s-app": plane.NodeProxyName})
		return pods.Items, err
	}).Should(HaveLen(1))
	pod := &pods.Items[0]
	if pod.Spec.NodeName == "" {
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: "worker"}}
		tenant.Expect(tenant.Admin().SubResource("binding").Create(tenant.T.Context(), pod, binding)).To(Succeed())
	}
	tenant.Expect(tenant.Admin().Status().Patch(tenant.T.Context(), pod, client.RawPatch("application/merge-patch+json", []byte(`{"status": `+status+`}`)))).To(Succeed())
}

func TestANewClusterSendsPodsAndAgentsToTheNodeProxy(t *testing.T) {
	s := env.NewSite(t)
	tenant := behindIngress(s, "demo", "", "a.example")
	tenant.Plane.Spec.Addons.NodeProxy = &v1alpha2.NodeProxy{Image: "copy.example/hangar", ImagePullSecrets: []corev1.LocalObjectReference{{Name: "pull"}}}
	serveAsIs(tenant.Apply())
	s.Expect(insideOf(tenant)()).To(And(throughProxy, callsAt("https://a.example:443")))
	s.Expect(servedHosts(tenant)).To(ContainElement("240.0.0.1"))
	s.Expect(tenant.Container("node-proxy").Image).To(Equal("copy.example/hangar:test"))

	t.Log("A worker gets no key and no token. Of a pull secret, it gets the logins alone.")
	pod := testenv.InTenant(tenant, "kube-system", plane.NodeProxyName, &appsv1.DaemonSet{}).Spec.Template.Spec
	s.Expect(pod.AutomountServiceAccountToken).To(HaveValue(BeFalse()))
	s.Expect(pod.Volumes).To(HaveEach(And(HaveField("Secret", BeNil()), HaveField("Projected", BeNil()), HaveField("HostPath", BeNil()))))
	s.Expect(pod.Containers).To(HaveEach(HaveField("Image", "copy.example/hangar:test")))
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonPullSecretUnusable)).To(ContainSubstring("imagePullSecrets names, does not exist"))
	s.Create(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "pull"}, Type: corev1.SecretTypeDockerConfigJson,
		StringData: map[string]string{corev1.DockerConfigJsonKey: "{\"auths\": {\"copy.example\": {\"auth\": \"YTpi\"}}, \"other\": 1}\r\n", "more": "private"},
	})
	copied := testenv.InTenant(tenant, "kube-system", pod.ImagePullSecrets[0].Name, &corev1.Secret{})
	s.Expect(copied.Data).To(Equal(map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths":{"copy.example":{"auth":"YTpi"}}}`)}))

	t.Log("The way is unknown while the router is silent, wrong if it skips the sidecar, and otherwise proven.")
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isUnknown, v1alpha2.ReasonNoSuchHost)
	s.Network.Route("a.example:443", tenant.Port())
	tenant.Reconcile(1)
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonWrongCertificate)
	runSidecar(tenant, "a.example:443")
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isTrue, v1alpha2.ReasonAnswering)
	s.TakeRequests()
	tenant.Reconcile(3)
	s.Expect(s.TakeWrites()).To(BeEmpty())

	s.Patch(tenant.Plane, `{"spec": {"addons": {"nodeProxy": {"address": "240.0.0.2"}}}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("pods use 240.0.0.1"))

	t.Log("Without the add-on, nothing of it stays.")
	s.Patch(tenant.Plane, `{"spec": {"addons": {"nodeProxy": null}}}`)
	for _, kind := range []client.Object{&appsv1.DaemonSet{}, &corev1.Secret{}} {
		s.Eventually(func() error { return tenant.Admin().Get(t.Context(), client.ObjectKeyFromObject(copied), kind) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	}
	s.Expect(routedNames(tenant)()).To(ConsistOf("a.example"))
	s.Eventually(holdersOf(s, "pods-a.example")).Should(BeEmpty())
	s.Expect(tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonAdvertiseAddressNeeded)).To(ContainSubstring("spec.addons.nodeProxy"))
}

func TestAMoveToASharedAddressCutsNoWorkerAndNoPodOff(t *testing.T) {
	s := env.NewSite(t, "--resync-period=1s")
	tenant := s.Draft("demo")
	tenant.Plane.Spec.ControllerManager.ExtraArgs = []string{"--node-startup-grace-period=1h"} // its Node has no kubelet
	tenant.Apply().Serve()
	old := tenant.AddMachine("old", "")
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker", Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	s.Expect(tenant.Admin().Create(t.Context(), node)).To(Succeed())
	serviceType := func() corev1.ServiceType { return testenv.Await(s, "demo", &corev1.Service{}).Spec.Type }
	askFor := func(wanted corev1.ServiceType) {
		s.Patch(tenant.Plane, `{"spec": {"addons": {"nodeProxy": {}}, "network": {"serviceType": "`+string(wanted)+`", "ingress": {"hostname": "a.example"}}}}`)
	}
	expectRefusal := func(why string) {
		t.Helper()
		askFor(corev1.ServiceTypeClusterIP)
		s.Eventually(func() string { return tenant.AwaitStall(v1alpha2.ReasonInvalidSpec) }).Should(And(ContainSubstring("spec.network.serviceType"), ContainSubstring(why)))
		s.Expect(serviceType()).To(Equal(corev1.ServiceTypeLoadBalancer))
	}
	expectRefusal("First make a.example:443 the endpoint")

	askFor(corev1.ServiceTypeLoadBalancer)
	tenant.Roll()
	reportProxy(tenant, `{"containerStatuses": [{"name": "proxy", "image": "absent", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ErrImagePull"}}}]}`)
	s.Expect(tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isFalse, v1alpha2.ReasonNodeProxyNotReady)).To(ContainSubstring("cannot pull the image absent"))
	s.Expect(insideOf(tenant)()).To(And(backedBy(allocated), tunnelsTo(testenv.Address, "8132"), callsAt("https://a.example:443")))
	expectRefusal("until the node proxy works")
	s.Eventually(func() map[string]string { return testenv.Await(s, "old", &clusterv1.Machine{}).Annotations }).Should(HaveKeyWithValue(v1alpha2.HoldAnnotation, "outage"))

	reportProxy(tenant, `{"containerStatuses": null, "conditions": [{"type": "Ready", "status": "True"}]}`)
	s.Eventually(insideOf(tenant)).Should(throughProxy)
	tenant.AwaitCondition(v1alpha2.ReachableFromPodsCondition, isTrue, v1alpha2.ReasonAnswering)
	expectRefusal("such as old")

	time.Sleep(time.Until(must(plane.ReadRecord(tenant.Current().Annotations)).RoutedSince.Add(time.Second))) // ages are known to the second
	tenant.AddMachine("new", "")
	s.Delete(old)
	expectRefusal("such as worker")
	s.Expect(tenant.Admin().Delete(t.Context(), node)).To(Succeed())
	s.Eventually(serviceType).Should(Equal(corev1.ServiceTypeClusterIP))
}
