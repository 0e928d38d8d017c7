package controlplane_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestContractSecretsAreNamedAfterTheCluster(t *testing.T) {
	s := env.NewSite(t)
	for cluster, controlPlane := range map[string]string{"same": "same", "prod": "prod-control-plane", "tricky-admin": "tricky"} {
		tenant := s.Draft(cluster)
		tenant.Plane.Name = controlPlane
		tenant.Apply().Allocate(testenv.Address).AwaitCondition(v1alpha2.CertificatesAvailableCondition, isTrue, v1alpha2.ReasonIssued)

		ca, kubeconfig := tenant.Secret(cluster+"-ca"), tenant.Secret(cluster+"-kubeconfig")
		for _, secret := range []*corev1.Secret{ca, kubeconfig} {
			s.Expect(secret.Type).To(Equal(clusterv1.ClusterSecretType))
			s.Expect(secret.Labels).To(HaveKeyWithValue(clusterv1.ClusterNameLabel, cluster))
			s.Expect(metav1.IsControlledBy(secret, tenant.Plane)).To(BeTrue())
		}
		s.Expect(ca.Data["tls.key"]).NotTo(BeEmpty())
		config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig.Data["value"])
		s.Expect(err).NotTo(HaveOccurred())
		s.Expect(config.Host).To(Equal(allocated.URL()))
		s.Expect(config.CAData).To(Equal(ca.Data["tls.crt"]))
		s.Expect(tenant.Secret(controlPlane + "-admin-kubeconfig").Data).To(HaveKey("super-admin.svc"))
	}
}

func TestProvidersLabelsAndOwnersStayOnTheKubeconfig(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	testenv.Edit(s, tenant.Secret("demo-kubeconfig"), func(secret *corev1.Secret) {
		secret.Labels["caph.environment"] = "owned"
		secret.OwnerReferences = append(secret.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "HetznerCluster", Name: "demo", UID: tenant.Infra.GetUID()})
		secret.Data["value"] = []byte("damaged")
	})
	s.Eventually(func() string { return string(tenant.Secret("demo-kubeconfig").Data["value"]) }).Should(ContainSubstring(allocated.URL()))
	s.Expect(tenant.Secret("demo-kubeconfig").Labels).To(HaveKey("caph.environment"))
	s.Expect(tenant.Secret("demo-kubeconfig").OwnerReferences).To(HaveLen(2))
}

func TestUsersCAIsUsedAsItIsAndNotPolled(t *testing.T) {
	s := env.NewSite(t)
	ca, err := pki.NewAuthority("theirs", time.Now())
	s.Expect(err).NotTo(HaveOccurred())
	theirs := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-ca"}, Data: map[string][]byte{"tls.crt": ca.Bundle()}}
	s.Create(theirs)
	tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonKeysInvalid)).To(ContainSubstring("demo-ca"))

	testenv.Edit(s, theirs, func(secret *corev1.Secret) { secret.Data["tls.key"] = ca.Pair().Key })
	tenant.Deployment()
	s.Expect(tenant.Secret("demo-hangar-pki").Data["ca.crt"]).To(Equal(ca.Bundle()))
	s.Expect(tenant.Secret("demo-ca").ResourceVersion).To(Equal(theirs.ResourceVersion))

	s.TakeRequests()
	tenant.Reconcile(3)
	s.Expect(s.TakeRequests()).NotTo(ContainElement(HaveSuffix("/demo-ca")))
}

func TestControlPlaneWaitsForItsClusterAndKeepsABareVersion(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Version = "1.34.3"
	s.Create(tenant.Plane)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonWaitingForCluster)

	s.Create(tenant.Infra, tenant.Cluster)
	tenant.Change(tenant.Own)
	s.Expect(tenant.Allocate(testenv.Address).Container("kube-apiserver").Image).To(Equal("registry.k8s.io/kube-apiserver:v1.34.3"))
	s.Expect(tenant.Current().Spec.Version).To(Equal("1.34.3"))
}

func TestNothingIsWrittenWhilePaused(t *testing.T) {
	for name, pause := range map[string]func(*testenv.Tenant, bool){
		"by the Cluster": func(tenant *testenv.Tenant, on bool) {
			testenv.Edit(tenant.Site, tenant.Cluster, func(cluster *clusterv1.Cluster) { cluster.Spec.Paused = &on })
		},
		"by the annotation": func(tenant *testenv.Tenant, on bool) {
			tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) {
				if delete(kcp.Annotations, clusterv1.PausedAnnotation); on {
					kcp.Annotations[clusterv1.PausedAnnotation] = ""
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := env.NewSite(t)
			tenant := s.Draft("demo").Apply().Allocate(testenv.Address)
			deployment := tenant.Deployment()
			pause(tenant, true)
			tenant.AwaitCondition(clusterv1.PausedCondition, isTrue, clusterv1.PausedReason)

			s.TakeRequests()
			tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Replicas = new(int32(3)) })
			testenv.Edit(s, deployment, func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "edited" })
			tenant.AwaitCondition(clusterv1.PausedCondition, isTrue, clusterv1.PausedReason)
			tenant.Reconcile(2)
			s.Expect(s.TakeWrites()).To(HaveEach(HaveSuffix("/kamajicontrolplanes/demo/status")))

			pause(tenant, false)
			tenant.AwaitCondition(clusterv1.PausedCondition, isFalse, clusterv1.NotPausedReason)
			s.Expect(tenant.Deployment().Spec.Replicas).To(HaveValue(BeEquivalentTo(3)))
			s.Expect(tenant.Deployment().Spec.Template.Spec.Containers[0].Image).NotTo(Equal("edited"))
		})
	}
}

func TestKubeadmBootstrapProviderMayReadControlPlanes(t *testing.T) {
	s := env.NewSite(t)
	for verb, allowed := range map[string]bool{"get": true, "list": true, "watch": true, "patch": false} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Group: v1alpha2.GroupVersion.Group, Resource: "kamajicontrolplanes", Verb: verb},
		}}
		s.Create(review)
		s.Expect(review.Status.Allowed).To(Equal(allowed), verb)
	}
}

func TestManagerKeepsToItsFilterAndUsesTheMirror(t *testing.T) {
	s := env.NewSite(t, "--watch-filter=blue", "--image-mirror=mirror.example:5000/k8s")
	other := s.Draft("other").Apply()
	mine := s.Draft("mine")
	mine.Plane.Labels = map[string]string{clusterv1.WatchLabel: "blue"}
	pod := mine.Apply().Allocate(testenv.Address).Deployment().Spec.Template.Spec
	s.Expect(append(pod.InitContainers, pod.Containers...)).To(HaveEach(HaveField("Image", HavePrefix("mirror.example:5000/k8s/"))))
	s.Expect(other.Current().Status.Conditions).To(BeEmpty())
}

// Such passes make no request, so only counting them shows a control plane that wakes itself.
func TestAWaitingControlPlaneComesToRest(t *testing.T) {
	s := env.NewSite(t)
	s.Draft("demo").Apply().Allocate(testenv.Address).AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonPodsStarting)
	s.Eventually(func() int {
		before := s.Passes()
		time.Sleep(time.Second)
		return s.Passes() - before
	}).Should(BeZero())
}
