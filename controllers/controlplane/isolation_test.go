package controlplane_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestOnlyALabelOnTheNamespaceLetsAPodOntoTheNode(t *testing.T) {
	s := env.NewSite(t)
	enforce := func(level string) {
		s.Patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": `+level+`}}}`)
	}
	enforce("null")
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Deployment.ExtraVolumes = []corev1.Volume{{Name: "node", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}}}
	s.Expect(tenant.Apply().AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.deployment.extraVolumes[0]"))
	s.Expect(s.Client.Get(t.Context(), s.Key("demo"), &appsv1.Deployment{})).To(Satisfy(apierrors.IsNotFound))

	enforce(`"privileged"`)
	s.Expect(tenant.Allocate(testenv.Address).Deployment().Spec.Template.Spec.Volumes).To(ContainElement(HaveField("Name", "node")))
	enforce("null")
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
}

func TestTheNetworkPolicyComesFirstAndIsPutBack(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.NetworkPolicy.ExtraEgress = []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{{IPBlock: &networkingv1.IPBlock{CIDR: "10.3.0.0"}}}}}
	tenant.Apply().Allocate(testenv.Address).ServeStore()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonRefused)).To(ContainSubstring("spec.networkPolicy.extraEgress[0]"))
	s.Expect(s.Client.Get(t.Context(), s.Key("demo"), &appsv1.Deployment{})).To(Satisfy(apierrors.IsNotFound))

	s.Patch(tenant.Plane, `{"spec": {"networkPolicy": null}}`)
	pods := labels.Set(tenant.Deployment().Spec.Template.Labels)
	policy := testenv.Await(s, "demo-hangar", &networkingv1.NetworkPolicy{})
	s.Expect(must(metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)).Matches(pods)).To(BeTrue())
	members := labels.Set(testenv.InStorage(s, "default-etcd", &appsv1.StatefulSet{}).Spec.Template.Labels)
	toStore := policy.Spec.Egress[len(policy.Spec.Egress)-1].To[0]
	s.Expect(must(metav1.LabelSelectorAsSelector(toStore.PodSelector)).Matches(members)).To(BeTrue())
	s.Expect(must(metav1.LabelSelectorAsSelector(&testenv.InStorage(s, "default-etcd", &networkingv1.NetworkPolicy{}).Spec.PodSelector)).Matches(members)).To(BeTrue())

	want := policy.Spec.DeepCopy()
	for _, widen := range []func(*networkingv1.NetworkPolicy){
		func(policy *networkingv1.NetworkPolicy) {
			policy.Spec.Egress = append(policy.Spec.Egress, networkingv1.NetworkPolicyEgressRule{})
		},
		func(policy *networkingv1.NetworkPolicy) { policy.Spec.PodSelector.MatchLabels["no"] = "pod" },
	} {
		testenv.Edit(s, policy, widen)
		s.Eventually(func() *networkingv1.NetworkPolicySpec {
			return &testenv.Await(s, policy.Name, &networkingv1.NetworkPolicy{}).Spec
		}).Should(Equal(want))
	}
	s.Patch(tenant.Plane, `{"spec": {"networkPolicy": {"disabled": true}}}`)
	testenv.AwaitGone(s, policy)
}

func TestTheManagerTouchesPodsAndVolumesOnlyInItsStoresNamespace(t *testing.T) {
	s := env.NewSite(t)
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + testenv.ManagerNamespace + ":hangar-manager"
	manager := must(client.New(config, client.Options{}))
	s.Patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, `{"metadata": {"labels": null}}`)
	theirs := metav1.ObjectMeta{Namespace: s.Namespace, Name: "theirs"}
	pod := &corev1.Pod{ObjectMeta: theirs, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: theirs, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	refused := MatchError(ContainSubstring("only in the namespace " + hangarv1.StorageNamespace))
	for _, object := range []client.Object{pod, claim} {
		s.Eventually(func() error {
			return manager.Create(t.Context(), object.DeepCopyObject().(client.Object), client.DryRunAll)
		}).Should(refused)
		s.Create(object)
		s.Expect(manager.Delete(t.Context(), object)).To(refused)
	}
}
