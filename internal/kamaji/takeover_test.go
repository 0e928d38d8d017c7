package kamaji_test

import (
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var isGone = MatchError(apierrors.IsNotFound, "IsNotFound")

// running is a TenantControlPlane as Kamaji's provider writes it for draft, with what Kamaji fills in.
func running(namespace, name string) *unstructured.Unstructured {
	object := tcp(namespace, name)
	var spec map[string]any
	if err := yaml.Unmarshal([]byte(`
dataStore: default
addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {server: {port: 8132}, agent: {mode: DaemonSet}}}
kubernetes: {version: v1.34.3, kubelet: {cgroupfs: systemd, preferredAddressTypes: [InternalIP, ExternalIP, Hostname]}}
networkProfile: {port: 6443, clusterDomain: cluster.local, serviceCidrs: [10.96.0.0/16], podCidrs: [10.244.0.0/16]}
controlPlane:
  service: {serviceType: LoadBalancer, additionalMetadata: {annotations: {load-balancer.hetzner.cloud/location: fsn1}}}
  deployment: {replicas: 1, registrySettings: {registry: registry.k8s.io}, extraArgs: {controllerManager: [--cloud-provider=external]}}`), &spec); err != nil {
		panic(err)
	}
	object.Object["spec"] = spec
	return object
}

func markInitialized(tenant *testenv.Tenant) {
	tenant.Patch(tenant.Cluster, `{"status": {"initialization": {"controlPlaneInitialized": true}}}`, "status")
}

// providerLease is held for an hour from now.
func providerLease(namespace string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: kamaji.ProviderLease}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("the other provider"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
	}}
}

func TestLeaseCountsOnlyInTheProvidersNamespaceAndOnlyWhileItIsThere(t *testing.T) {
	s := env.NewSite(t)
	lease := providerLease(s.Namespace)
	s.Create(lease)
	s.StartManager()
	s.Draft("first").Apply().AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForLoadBalancer)

	s.StartManager("--kamaji-provider-namespace=" + s.Namespace)
	second := s.Draft("second").Apply()
	second.Reconcile(2)
	s.Expect(second.Current().Status.Conditions).To(BeEmpty())
	s.Delete(lease)
	second.AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForLoadBalancer)
}

func TestRunningTenantIsTakenOverAsItStandsOnceTheOtherProviderStops(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	for _, name := range []string{"demo", "owned"} {
		s.Create(running(s.Namespace, name))
	}
	serve(s, testenv.Await(s, "demo", tcp("", "")))
	s.StopManager()

	s.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kamaji-system"}})
	lease := providerLease("kamaji-system")
	s.Create(lease)
	t.Cleanup(func() { _ = s.Client.Delete(context.Background(), lease) })
	named, owner := draft(s, "demo").Apply(), draft(s, "other").Apply()
	markInitialized(named)
	s.Patch(named.Plane, `{"status": {"conditions": [{"type": "TenantControlPlaneCreated", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`, "status")
	testenv.Edit(s, tcp(s.Namespace, "owned"), func(object *unstructured.Unstructured) {
		object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner.Plane, v1alpha2.GroupVersion.WithKind(v1alpha2.Kind))})
	})
	s.TakeRequests()
	s.StartManager()
	named.Reconcile(3)
	s.Expect(s.TakeWrites()).To(BeEmpty())

	s.Advance(time.Hour)
	named.Reconcile(1)
	owner.Reconcile(1)
	named.AwaitCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.AvailableReason)
	s.Expect(named.Current().Status.Conditions).NotTo(ContainElement(HaveField("Type", "TenantControlPlaneCreated")))
	s.Expect(owner.AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForKamaji)).To(ContainSubstring("/owned"))
	named.Reconcile(2)
	for _, name := range []string{"demo", "owned"} {
		s.Expect(testenv.Await(s, name, tcp("", "")).GetGeneration()).To(BeEquivalentTo(1))
	}
	s.Expect(named.Secret("demo-ca").Labels).To(BeEmpty(), "Kamaji's own Secret is left alone")
	s.Expect(s.Client.Get(t.Context(), s.Key("demo"), &appsv1.Deployment{})).To(isGone)

	s.Patch(named.Plane, `{"spec": {"version": "v1.35.0"}}`)
	s.Eventually(specOf(s, "demo")).Should(And(ContainSubstring("v1.35.0"), Not(ContainSubstring("dnsServiceIPs"))))
}

func TestATakeoverDropsNoPendingChange(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	object := running(s.Namespace, "demo")
	s.Create(object)
	s.Patch(object, `{"spec": {"networkProfile": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}}`)
	tenant := draft(s, "demo")
	tenant.Plane.Spec.Version = "v1.34.4"
	s.Expect(tenant.Apply().AwaitStall(v1alpha2.ReasonTakeoverDiffers)).To(ContainSubstring("in spec.kubernetes.version, spec.networkProfile.loadBalancerSourceRanges."))
	s.Expect(testenv.Await(s, "demo", tcp("", "")).GetGeneration()).To(Equal(object.GetGeneration()))

	s.Patch(object, `{"spec": {"kubernetes": {"version": "v1.34.4"}}}`)
	s.Patch(tenant.Plane, `{"spec": {"network": {"loadBalancerConfig": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}}}`)
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionFalse, v1alpha2.ReasonWaitingForKamaji)
}

func TestKamajisDataGoesOnlyWithTheCluster(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	tenant := draft(s, "demo")
	tenant.Plane.Spec.Engine = v1alpha2.EngineKamaji
	manifest := tenant.Plane.DeepCopy()
	owners := func() []metav1.OwnerReference { return testenv.Await(s, "demo", tcp("", "")).GetOwnerReferences() }
	tenant.Apply()
	s.Eventually(owners).Should(ConsistOf(HaveField("UID", tenant.Plane.UID), HaveField("UID", tenant.Cluster.UID)))

	s.Delete(tenant.Plane)
	testenv.AwaitGone(s, tenant.Plane)
	tenant.Own(manifest)
	s.Create(manifest)
	s.Eventually(owners).Should(ConsistOf(HaveField("UID", manifest.UID), HaveField("UID", tenant.Cluster.UID)))

	t.Log("Retain, which Kamaji cannot keep, holds the deletion up.")
	s.Patch(manifest, `{"spec": {"deletionPolicy": "Retain"}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Patch(tenant.Cluster, `{"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}}`)
	s.Delete(tenant.Cluster)
	s.Delete(manifest)
	s.Expect(tenant.AwaitCondition(clusterv1.DeletingCondition, metav1.ConditionTrue, v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("Retain"))
	s.Patch(manifest, `{"spec": {"deletionPolicy": "Delete"}}`)
	testenv.AwaitGone(s, manifest)
}

func TestTheClusterOwnsTheTenantWhateverTheSpec(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	s.Create(running(s.Namespace, "demo"))
	tenant := draft(s, "demo")
	tenant.Plane.Spec.DeletionPolicy = "Retain"
	tenant.Apply().AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Eventually(func() []metav1.OwnerReference { return testenv.Await(s, "demo", tcp("", "")).GetOwnerReferences() }).
		Should(ContainElement(HaveField("UID", tenant.Cluster.UID)))
}

func TestSomeoneElsesTenantOfTheSameNameIsNotUsed(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	theirs := running(s.Namespace, "demo")
	theirs.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "other.example/v1", Kind: "Platform", Name: "demo", UID: "theirs", Controller: new(true)}})
	s.Create(theirs)
	s.Patch(theirs, `{"status": {"controlPlaneEndpoint": "192.0.2.3:6443"}}`, "status")
	tenant := draft(s, "demo").Apply()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonNameTaken)).To(ContainSubstring("Platform demo"))
	s.Expect(tenant.Endpoints()).To(HaveEach(BeZero()))
	s.Expect(testenv.Await(s, "demo", tcp("", "")).GetResourceVersion()).To(Equal(theirs.GetResourceVersion()))
}

func TestInitializedClusterThatHangarNeverServedIsNotStarted(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	tenant := s.Draft("demo").Apply()
	markInitialized(tenant)
	s.StartManager()
	tenant.AwaitStall(v1alpha2.ReasonServedElsewhere)
	s.Expect(s.TakeWrites()).To(HaveEach(HaveSuffix("/demo/status")))
}

func TestTenantInAnotherClusterIsTakenOverAndDeleted(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	s.StopManager()
	// The test's API server is the hosting cluster too, by way of a kubeconfig.
	address := strings.TrimSuffix(strings.TrimPrefix(s.Config.Host, "https://"), "/")
	s.Network.Route(address, int(netip.MustParseAddrPort(address).Port()))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "hosting"}, Data: map[string][]byte{
		"good": s.Kubeconfig(), "plugin": []byte(`{"users": [{"name": "a", "user": {"exec": {"command": "false"}}}]}`),
	}}
	tenant := draft(s, "demo")
	tenant.Plane.Finalizers = []string{kamaji.RemoteFinalizer}
	tenant.Plane.Spec.Deployment.ExternalClusterReference = &v1alpha2.ExternalClusterReference{KubeconfigSecretName: "hosting", KubeconfigSecretKey: "plugin", DeploymentNamespace: "default"}
	tenant.Apply()
	remote := running("default", "kcp-"+string(tenant.Plane.UID))
	s.Create(secret, remote)
	s.Patch(remote, `{"status": {"controlPlaneEndpoint": "192.0.2.3:6443"}}`, "status")

	s.StartManager()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("feature gate ExternalClusterReference"))
	s.StartManager("--feature-gates=ExternalClusterReference=true,DynamicInfrastructureClusterPatch=false", "--dynamic-infrastructure-clusters= ")
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonHostingUnusable)).To(ContainSubstring("exec plugin"))
	s.Patch(tenant.Plane, `{"spec": {"deployment": {"externalClusterReference": {"kubeconfigSecretKey": "good"}}}}`)
	s.Eventually(tenant.Endpoints).Should(HaveEach(plane.Endpoint{Host: "192.0.2.3", Port: 6443}))
	s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(remote), remote)).To(Succeed())
	s.Expect(remote.GetGeneration()).To(BeEquivalentTo(1))
	s.Expect(remote.GetOwnerReferences()).To(BeEmpty())

	t.Log("It outlives the control plane alone, and is found by the next.")
	markInitialized(tenant)
	again := testenv.AsRestored(tenant.Current())
	again.Annotations, again.Finalizers = nil, nil
	s.Delete(tenant.Plane)
	testenv.AwaitGone(s, tenant.Plane)
	tenant.Own(again)
	s.Create(again)
	s.Eventually(func() []string { return tenant.Current().Finalizers }).Should(ConsistOf(kamaji.RemoteFinalizer))
	s.Expect(tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, metav1.ConditionTrue, v1alpha2.ReasonAllocated)).To(ContainSubstring(remote.GetName()))

	s.Delete(tenant.Cluster)
	s.Delete(again)
	testenv.AwaitGone(s, again)
	s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(remote), remote)).To(isGone)
}

func TestTenantInAnotherClusterOutlastsALostRecord(t *testing.T) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	s.StopManager()
	address := strings.TrimSuffix(strings.TrimPrefix(s.Config.Host, "https://"), "/")
	s.Network.Route(address, int(netip.MustParseAddrPort(address).Port()))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "hosting"}, Data: map[string][]byte{"value": s.Kubeconfig()}}
	// As kubectl replace leaves one that has served: with no record and no finalizer.
	tenant := draft(s, "demo")
	tenant.Plane.Spec.Deployment.ExternalClusterReference = &v1alpha2.ExternalClusterReference{KubeconfigSecretName: "hosting", KubeconfigSecretKey: "value", DeploymentNamespace: "default"}
	tenant.Apply()
	markInitialized(tenant)
	remote := running("default", "kcp-"+string(tenant.Plane.UID))
	s.Create(secret, remote)
	s.Patch(remote, `{"status": {"controlPlaneEndpoint": "192.0.2.3:6443"}}`, "status")

	s.StartManager("--feature-gates=ExternalClusterReference=true")
	s.Eventually(tenant.Endpoints).Should(HaveEach(plane.Endpoint{Host: "192.0.2.3", Port: 6443}))
	s.Expect(tenant.Current().Finalizers).To(ContainElement(kamaji.RemoteFinalizer))
	s.Expect(tenant.Current().Annotations).To(HaveKey(v1alpha2.RecordAnnotation))
	s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(remote), remote)).To(Succeed())
	s.Expect(remote.GetGeneration()).To(BeEquivalentTo(1))
}

// This comes last, since it replaces the CRDs that the other tests use.
func TestLongCRDsAreSwappedThereAndBackWithObjectsStored(t *testing.T) {
	env.InstallKamajisCRDs(t)
	root := must(toolbox.RepositoryRoot())
	for version, folder := range map[string]string{"v1alpha1": "v1alpha1/", "v1alpha2": ""} {
		t.Run(version, func(t *testing.T) {
			var theirs, ours []*apiextensionsv1.CustomResourceDefinition
			for _, file := range []string{"controlplane.cluster.x-k8s.io_kamajicontrolplanes.yaml", "controlplane.cluster.x-k8s.io_kamajicontrolplanetemplates.yaml"} {
				theirs, ours = append(theirs, realCRD(t, folder+file)), append(ours, must(fixtures.ReadCRDs(filepath.Join(root, "config/crd/bases", file)))...)
			}
			s := env.NewSite(t)
			s.StopManager()
			swapTo := func(crds []*apiextensionsv1.CustomResourceDefinition) (err error) {
				for _, crd := range crds {
					// As clusterctl does.
					err = errors.Join(err, s.Client.Patch(t.Context(), crd.DeepCopy(), client.Merge))
				}
				return err
			}
			for _, crd := range theirs {
				s.Eventually(func() error {
					var all metav1.PartialObjectMetadataList
					all.SetGroupVersionKind(v1alpha2.GroupVersion.WithKind(v1alpha2.Kind + "List"))
					_ = s.Client.List(t.Context(), &all) // what earlier tests left, while the version is served
					for _, left := range all.Items {
						_ = s.Client.Patch(t.Context(), &left, client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"finalizers": null}}`)))
					}
					return s.Client.Delete(t.Context(), crd.DeepCopy())
				}).Should(isGone)
				s.Expect(fixtures.InstallCRDs(t.Context(), s.Client, crd.DeepCopy())).To(Succeed())
			}

			stored := must(fixtures.Parse([]byte(strings.NewReplacer("VERSION", version, "NAMESPACE", s.Namespace).Replace(`
apiVersion: controlplane.cluster.x-k8s.io/VERSION
kind: KamajiControlPlane
metadata: {name: demo, namespace: NAMESPACE}
spec: {version: v1.34.3, addons: {konnectivity: {}}, apiServer: {extraArgs: [--v=2]}, controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}}
---
apiVersion: controlplane.cluster.x-k8s.io/VERSION
kind: KamajiControlPlaneTemplate
metadata: {name: demo, namespace: NAMESPACE}
spec: {template: {spec: {dataStoreName: default}}}`))))
			tenant := draft(s, "demo")
			s.Create(tenant.Cluster, tenant.Infra, running(s.Namespace, "demo"))
			tenant.Own(tenant.Plane)
			stored[0].SetOwnerReferences(tenant.Plane.OwnerReferences)
			s.Create(stored[0], stored[1])

			s.Expect(swapTo(ours)).To(Succeed())
			s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key("demo"), tenant.Plane) }).Should(Succeed())
			s.StartManager()
			tenant.AwaitCondition(v1alpha2.EndpointPublishedCondition, metav1.ConditionTrue, v1alpha2.ReasonPublished)
			tenant.Reconcile(2)
			s.StopManager()

			must(toolbox.Output(must(s.Command(t.Context(), filepath.Join(root, "hack", "store-as.sh"), version))))
			s.Expect(swapTo(theirs)).To(Succeed())
			other := map[string]string{"v1alpha1": "v1alpha2", "v1alpha2": "v1alpha1"}[version]
			s.Eventually(func() error {
				return s.Client.Get(t.Context(), s.Key("demo"), fixtures.Object(v1alpha2.GroupVersion.Group+"/"+other, v1alpha2.Kind, "", ""))
			}).ShouldNot(Succeed())
			for _, before := range stored {
				after := testenv.Await(s, "demo", before.DeepCopy())
				s.Expect(after.GetUID()).To(Equal(before.GetUID()))
				s.Expect(after.Object["spec"]).To(BeComparableTo(before.Object["spec"]))
				s.Expect(after.GetFinalizers()).To(BeEmpty())
				s.Patch(after, `{"metadata": {"labels": {"still": "writable"}}}`)
			}
			s.Expect(testenv.Await(s, "demo", tcp("", "")).GetGeneration()).To(BeEquivalentTo(1))
			s.Expect(swapTo(ours)).To(Succeed())
			s.Eventually(func() error { return s.Client.Get(t.Context(), s.Key("demo"), tenant.Plane) }).Should(Succeed())
		})
	}
}
