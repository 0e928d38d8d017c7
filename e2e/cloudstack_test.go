//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const cloudStackVersion = fixtures.InfraGroup + "/v1beta3"

// The three things that can happen in any order.
const ourAddress, itsAddress, turnsReady = "our address", "its address", "it turns ready"

// A cloudStack stands in for the provider, for one cluster. Cluster API's controllers are the real ones.
type cloudStack struct {
	*cluster
	network        string
	ours, publicIP string
	infra          *unstructured.Unstructured
	happened       []string
}

func installCloudStack(ctx context.Context) {
	GinkgoHelper()
	crds := []*apiextensionsv1.CustomResourceDefinition{fixtures.OpenCRD(fixtures.InfraGroup, "v1beta3", "CloudStackCluster")}
	if file, present := toolbox.Shared("infra/crds/cloudstack.yaml"); present {
		crds = must(fixtures.ReadCRDs(file))
	}
	Expect(fixtures.InstallCRDs(ctx, admin, append(crds, fixtures.OpenCRD(fixtures.InfraGroup, "v1beta3", "CloudStackMachine"))...)).To(Succeed())
	for _, policy := range fixtures.EndpointLock("cloudstackclusters") {
		Expect(client.IgnoreAlreadyExists(admin.Create(ctx, policy))).To(Succeed())
	}
}

// newCloudStack creates a cluster with a bare Machine, which no preflight check of a MachineSet's protects.
func newCloudStack(ctx context.Context, network string, index int) *cloudStack {
	GinkgoHelper()
	s := &cloudStack{network: network, ours: fmt.Sprint(management.BalancerPrefix(), ".0.", 100+index), publicIP: fmt.Sprint(management.BalancerPrefix(), ".0.", 150+index)}
	s.cluster = draft(ctx, 0, func(kcp *v1alpha2.KamajiControlPlane) {
		// The lab's cloud leaves this class alone, so the address comes when the test says.
		kcp.Spec.Network.LoadBalancerConfig = &v1alpha2.LoadBalancerConfig{LoadBalancerClass: new("test.example/manual")}
		if network == "adopted" {
			kcp.Spec.Network.EndpointStrategy = v1alpha2.StrategyAdopt
		}
	})
	rest := must(fixtures.Parse([]byte(strings.ReplaceAll(`
apiVersion: `+cloudStackVersion+`
kind: CloudStackCluster
spec:
  controlPlaneEndpoint: {host: "", port: 6443}
  failureDomains: [{name: a, acsEndpoint: {name: credentials}, zone: {name: a, network: {name: workers}}}]
---
{apiVersion: `+cloudStackVersion+`, kind: CloudStackMachine}
---
{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, spec: {format: cloud-config}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
spec:
  clusterName: NAME
  version: `+s.Version+`
  bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: NAME}}
  infrastructureRef: {apiGroup: `+fixtures.InfraGroup+`, kind: CloudStackMachine, name: NAME}`, "NAME", s.Name))))
	s.infra = rest[0]

	objects := must(s.Objects())[:2]
	Expect(unstructured.SetNestedField(objects[0].(*unstructured.Unstructured).Object, "CloudStackCluster", "spec", "infrastructureRef", "kind")).To(Succeed())
	for _, object := range rest {
		object.SetNamespace(s.Namespace)
		object.SetName(s.Name)
		objects = append(objects, object)
	}
	for _, object := range objects {
		Expect(admin.Create(ctx, object)).To(Succeed())
	}
	s.await(ctx, v1alpha2.DataStoreReadyCondition, metav1.ConditionTrue, "")
	return s
}

// wanted is the endpoint that reaches the control plane.
func (s *cloudStack) wanted() plane.Endpoint {
	if s.network == "adopted" {
		return plane.Endpoint{Host: s.publicIP, Port: 6443}
	}
	return plane.Endpoint{Host: s.ours, Port: 6443}
}

func (s *cloudStack) onCluster(ctx context.Context) plane.Endpoint {
	return plane.Endpoint(get(ctx, admin, s.key(""), &clusterv1.Cluster{}).Spec.ControlPlaneEndpoint)
}

// let makes one thing happen, and waits until Hangar and Cluster API have acted on it.
func (s *cloudStack) let(ctx context.Context, event string) {
	GinkgoHelper()
	s.happened = append(s.happened, event)
	isNAT := s.network != "shared"
	switch {
	case event == ourAddress:
		Expect(admin.Status().Patch(ctx, get(ctx, admin, s.key(""), &corev1.Service{}),
			client.RawPatch("application/merge-patch+json", []byte(`{"status": {"loadBalancer": {"ingress": [{"ip": "`+s.ours+`"}]}}}`)))).To(Succeed())
		s.await(ctx, v1alpha2.EndpointAllocatedCondition, metav1.ConditionTrue, "")
		if s.network != "adopted" {
			Expect(s.onCluster(ctx)).To(Equal(s.wanted()), "the Cluster has it at once")
		}
	case event == itsAddress && isNAT:
		Expect(fixtures.EndpointOf(get(ctx, admin, s.key(""), s.infra)).Host).To(BeEmpty(), "a host that is not a public IP would keep it from ever turning ready")
		patch(ctx, admin, s.infra, `{"spec": {"controlPlaneEndpoint": {"host": "`+s.publicIP+`"}}}`)
		if s.network == "adopted" {
			Eventually(ctx, s.onCluster).Should(Equal(s.wanted()), "the Cluster has it before the CloudStackCluster is ready")
			s.awaitServed(ctx, s.publicIP)
			s.route(ctx, s.publicIP)
		}
	}
	// On a NAT network the provider turns ready only after it has written its address.
	ready, _, _ := unstructured.NestedBool(s.infra.Object, "status", "ready")
	if ready || !slices.Contains(s.happened, turnsReady) || isNAT && !slices.Contains(s.happened, itsAddress) {
		return
	}
	Expect(admin.Status().Patch(ctx, s.infra, client.RawPatch("application/merge-patch+json", []byte(`{"status": {"ready": true}}`)))).To(Succeed())
	Eventually(ctx, func() *bool {
		return get(ctx, admin, s.key(""), &clusterv1.Cluster{}).Status.Initialization.InfrastructureProvisioned
	}).Should(HaveValue(BeTrue()))
}

func (s *cloudStack) awaitServed(ctx context.Context, address string) {
	GinkgoHelper()
	Eventually(ctx, func() error {
		return must(cert.ParseCertsPEM(get(ctx, admin, s.key("-hangar-pki"), &corev1.Secret{}).Data["apiserver.crt"]))[0].VerifyHostname(address)
	}).Should(Succeed())
}

// runVM turns the VM Running, but only if its real bootstrap data has the right endpoint.
func (s *cloudStack) runVM(ctx context.Context) {
	GinkgoHelper()
	data := get(ctx, admin, s.key(""), &corev1.Secret{}).Data["value"]
	Expect(strings.Contains(string(data), "apiServerEndpoint: "+s.wanted().String())).To(BeTrue(), "the bootstrap data names %s", s.wanted())
	vm := get(ctx, admin, s.key(""), fixtures.Object(cloudStackVersion, "CloudStackMachine", "", ""))
	patch(ctx, admin, vm, `{"spec": {"providerID": "cloudstack:///`+s.Name+`"}}`)
	Expect(admin.Status().Patch(ctx, vm, client.RawPatch("application/merge-patch+json", []byte(`{"status": {"ready": true, "instanceState": "Running"}}`)))).To(Succeed())
	Eventually(ctx, func() *bool {
		return get(ctx, admin, s.key(""), &clusterv1.Machine{}).Status.Initialization.InfrastructureProvisioned
	}).Should(HaveValue(BeTrue()))
}

var _ = DescribeTable("On CloudStack, a VM gets the right endpoint in every order of events", Label("slow"),
	func(ctx context.Context, network string) {
		needsLab()
		installCloudStack(ctx)
		orders := [][]string{
			{ourAddress, itsAddress, turnsReady}, {ourAddress, turnsReady, itsAddress}, {itsAddress, ourAddress, turnsReady},
			{itsAddress, turnsReady, ourAddress}, {turnsReady, ourAddress, itsAddress}, {turnsReady, itsAddress, ourAddress},
		}
		var all []*cloudStack
		for i, order := range orders {
			By(strings.Join(order, ", then "))
			s := newCloudStack(ctx, network, i)
			for _, event := range order {
				s.let(ctx, event)
			}
			all = append(all, s)
		}
		for _, s := range all {
			s.runVM(ctx)
			s.awaitSettled(ctx)
			onInfra := s.publicIP
			if network == "shared" {
				onInfra = s.ours
			}
			Expect(s.onCluster(ctx)).To(Equal(s.wanted()))
			Expect(fixtures.EndpointOf(get(ctx, admin, s.key(""), s.infra)).Host).To(Equal(onInfra))
			s.awaitServed(ctx, onInfra)
		}
		for _, s := range all {
			Expect(admin.Delete(ctx, get(ctx, admin, s.key(""), &clusterv1.Cluster{}))).To(Succeed())
		}
		// The next entry uses the same addresses.
		for _, s := range all {
			s.delete(ctx)
			Expect(admin.DeleteAllOf(ctx, &corev1.Service{}, client.InNamespace(s.Namespace))).To(Succeed())
		}
	},
	Entry("on a shared network", "shared"),
	Entry("on a NAT network", "NAT"),
	Entry("when the public IP is adopted", "adopted"),
)
