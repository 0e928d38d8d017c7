package controlplane_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func createSpec(s *testenv.Site, name, spec string) error {
	objects, err := fixtures.Parse([]byte("apiVersion: controlplane.cluster.x-k8s.io/v1alpha2\nkind: KamajiControlPlane\nmetadata: {name: " + name + "}\nspec: " + spec))
	s.Expect(err).NotTo(HaveOccurred())
	objects[0].SetNamespace(s.Namespace)
	return s.Client.Create(s.T.Context(), objects[0])
}

func TestSchemaFillsInDefaults(t *testing.T) {
	s := env.NewSite(t)
	s.Expect(createSpec(s, "demo", `{version: v1.34.3, controlPlaneEndpoint: {host: "", port: 0}}`)).To(Succeed())
	spec := testenv.Await(s, "demo", &v1alpha2.KamajiControlPlane{}).Spec
	s.Expect(spec.Replicas).To(HaveValue(BeEquivalentTo(2)))
	s.Expect(spec.Registry).To(Equal("registry.k8s.io"))
	s.Expect(spec.Network.ServiceType).To(Equal(corev1.ServiceTypeLoadBalancer))
	s.Expect(spec.Kubelet.CGroupFS).To(Equal("systemd"))
}

func TestSchemaRefusesByName(t *testing.T) {
	s := env.NewSite(t)
	for spec, field := range map[string]string{
		`{replicas: 1}`:                    "spec.version",
		`{version: v1.34.3, replicas: -1}`: "spec.replicas",
		`{version: v1.34.3, network: {serviceType: ClusterIP, loadBalancerConfig: {loadBalancerClass: a}}}`:    "spec.network.loadBalancerConfig.loadBalancerClass",
		`{version: v1.34.3, network: {ingress: {hostname: a}, gateway: {name: a, namespace: a, hostname: a}}}`: "spec.network.gateway",
		`{version: v1.34.3, addons: {konnectivity: {agent: {mode: DaemonSet, replicas: 2}}}}`:                  "spec.addons.konnectivity.agent.replicas",
	} {
		s.Expect(createSpec(s, "demo", spec)).To(MatchError(ContainSubstring(field + ":")))
	}
}

func TestWhatCannotBeChangedStallsAndCanBeTakenBack(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	for field, edit := range map[string][2]string{
		"spec.network.loadBalancerConfig.loadBalancerClass": {
			`{"network": {"loadBalancerConfig": {"loadBalancerClass": "example.com/lb"}}}`, `{"network": {"loadBalancerConfig": {"loadBalancerClass": null}}}`,
		},
		"spec.dataStoreUsername": {`{"dataStoreUsername": "other"}`, `{"dataStoreUsername": null}`},
		"spec.dataStoreSchema":   {`{"dataStoreSchema": "other"}`, `{"dataStoreSchema": null}`},
	} {
		s.Patch(tenant.Plane, `{"spec": `+edit[0]+`}`)
		s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring(field))
		tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
		s.Patch(tenant.Plane, `{"spec": `+edit[1]+`}`)
		tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	}
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
}

func TestListsHaveLimits(t *testing.T) {
	s := env.NewSite(t)
	for _, list := range []struct {
		spec, item string
		most       int
	}{
		{"network: {certSANs: [%s]}", "a.example,", 256},
		{"apiServer: {extraArgs: [%s]}", "--v=1,", 512},
		{"remediationGate: {pods: [%s]}", "{namespace: a, selector: {matchLabels: {a: b}}},", 32},
	} {
		with := func(count int) string {
			return "{version: v1.34.3, " + fmt.Sprintf(list.spec, strings.Repeat(list.item, count)) + "}"
		}
		s.Expect(createSpec(s, fmt.Sprint("of-", list.most), with(list.most))).To(Succeed())
		s.Expect(createSpec(s, "more", with(list.most+1))).To(MatchError(ContainSubstring("at most %d", list.most)))
	}
}

func TestScaleSubresourceSelectsAndScalesThePods(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	podLabels := labels.Set(tenant.Deployment().Spec.Template.Labels)

	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonPodsStarting)
	scale := &autoscalingv1.Scale{}
	s.Expect(s.Client.SubResource("scale").Get(t.Context(), tenant.Plane, scale)).To(Succeed())
	selector, err := labels.Parse(scale.Status.Selector)
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(selector.Empty()).To(BeFalse())
	s.Expect(selector.Matches(podLabels)).To(BeTrue())

	scale.ResourceVersion, scale.Spec.Replicas = "", 3
	s.Expect(s.Client.SubResource("scale").Update(t.Context(), tenant.Plane, client.WithSubResourceBody(scale))).To(Succeed())
	s.Eventually(func() int32 { return *tenant.Deployment().Spec.Replicas }).Should(BeEquivalentTo(3))
}

func TestInvalidSpecStallsAndChangesNothingUntilCorrected(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	before := tenant.Deployment()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.Replicas = new(int32(2))
		kcp.Spec.APIServer.ExtraArgs = []string{"--v=2", "--etcd-prefix=/someone-else"}
	})
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.apiServer.extraArgs[1]"))
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isUnknown, v1alpha2.ReasonInvalidSpec)
	s.Expect(tenant.Deployment().Generation).To(Equal(before.Generation))

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.APIServer.ExtraArgs = nil })
	s.Eventually(func() int32 { return *tenant.Deployment().Spec.Replicas }).Should(BeEquivalentTo(2))
}

func TestWhatKubernetesRefusesIsCarriedUp(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Deployment.Tolerations = []corev1.Toleration{{Key: "a", Operator: "Sometimes"}}
	tenant.Apply().Allocate(testenv.Address).ServeStore()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonRefused)).To(ContainSubstring("tolerations[0].operator"))
}

func TestSomeoneElsesServiceIsNotTakenOver(t *testing.T) {
	s := env.NewSite(t)
	theirs := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	s.Create(theirs)
	s.Expect(s.Draft("demo").Apply().AwaitStall(v1alpha2.ReasonNameTaken)).To(ContainSubstring("Service demo"))
	s.Expect(testenv.Await(s, "demo", &corev1.Service{}).ResourceVersion).To(Equal(theirs.ResourceVersion))
}

func TestUsersFlagsKeepTheirOrderAndLeaveWhenRemoved(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	theirs := []string{"--profiling=false", "--runtime-config=b=true", "--runtime-config=a=true"}
	tenant.Plane.Spec.APIServer.ExtraArgs = theirs
	tenant.Plane.Spec.Deployment.NodeSelector = map[string]string{"pool": "planes"}
	pod := func() corev1.PodSpec { return tenant.Deployment().Spec.Template.Spec }
	tenant.Apply().Allocate(testenv.Address)
	flags := tenant.Container("kube-apiserver").Args
	s.Expect(flags[len(flags)-3:]).To(Equal(theirs))

	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Spec.APIServer.ExtraArgs, kcp.Spec.Deployment.NodeSelector = theirs[1:], nil
	})
	s.Eventually(func() []string { return tenant.Container("kube-apiserver").Args }).ShouldNot(ContainElement("--profiling=false"))
	s.Expect(pod().NodeSelector).To(BeEmpty())

	s.Delete(tenant.Deployment())
	testenv.Await(s, "demo", &appsv1.Deployment{})
}
