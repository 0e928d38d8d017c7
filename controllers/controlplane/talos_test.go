package controlplane_test

import (
	"bytes"
	"crypto/x509/pkix"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/talos"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const sidecarImage = "--sidecar-image=hangar.example/hangar:"

func withTalos(s *testenv.Site) *testenv.Tenant {
	tenant := s.Draft("demo")
	tenant.Plane.Spec.Addons.Talos = &v1alpha2.Talos{}
	return tenant
}

func lastContainer(tenant *testenv.Tenant) corev1.Container {
	containers := tenant.Deployment().Spec.Template.Spec.Containers
	return containers[len(containers)-1]
}

// foreignBundle creates a bundle as Talos's bootstrap provider would, with a CA of its own and a known token.
func foreignBundle(s *testenv.Site, token string) (*corev1.Secret, pki.Authority) {
	ca, err := pki.NewAuthority("made elsewhere", time.Now())
	s.Expect(err).NotTo(HaveOccurred())
	text, err := talos.NewBundle(ca.Pair(), time.Now())
	s.Expect(err).NotTo(HaveOccurred())
	bundle, err := talos.ParseBundle(text)
	s.Expect(err).NotTo(HaveOccurred())
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-talos"},
		Data:       map[string][]byte{"bundle": bytes.ReplaceAll(text, []byte(bundle.JoinToken), []byte(token))},
	}
	s.Create(secret)
	return secret, ca
}

func TestBundleAndClusterEndpointComeBeforeTheInfraCluster(t *testing.T) {
	s := env.NewSite(t, sidecarImage+"1", "--resync-period=1s")
	name := s.Namespace + ".example"
	tenant := withTalos(s)
	tenant.Plane.Spec.Network.ServiceAddress = name
	tenant.Apply().Deployment()

	writes := s.TakeWrites()
	first := func(part string) int {
		return slices.IndexFunc(writes, func(write string) bool { return strings.Contains(write, part) })
	}
	s.Expect(first("/clusters/")).To(And(BeNumerically(">=", 0), BeNumerically("<", first("/hetznerclusters/"))))
	version := func(object client.Object) int { return must(strconv.Atoi(object.GetResourceVersion())) }
	s.Expect(version(tenant.Secret("demo-talos"))).To(BeNumerically("<", version(testenv.Await(s, "demo", tenant.Infra))))
	s.Expect(version(tenant.Secret("demo-talos"))).To(BeNumerically("<", version(tenant.Secret("demo-ca"))))

	s.Expect(must(talos.ParseBundle(tenant.Secret("demo-talos").Data["bundle"])).Kubernetes.Cert).To(Equal(tenant.Secret("demo-ca").Data["tls.crt"]))
	s.Expect(tenant.Secret("demo-talos").Type).To(Equal(corev1.SecretTypeOpaque))
	s.Expect(tenant.Secret("demo-talosconfig").Data).To(HaveKey("talosconfig"))
	s.Expect(testenv.Await(s, "demo", &corev1.Service{}).Spec.Ports).To(ContainElement(HaveField("Port", BeEquivalentTo(50001))))

	t.Log("trustd serves the addresses behind the name too, with no restart.")
	s.Network.Name(name, netip.MustParseAddr("192.0.2.44"))
	s.Eventually(func() error {
		return must(cert.ParseCertsPEM(tenant.Secret("demo-hangar-trustd").Data["server.crt"]))[0].VerifyHostname("192.0.2.44")
	}).Should(Succeed())

	t.Log("A new manager keeps the sidecar's image until the next rollout.")
	tenant.ReportReplicas(1, 1)
	s.StartManager(sidecarImage + "2")
	tenant.Reconcile(2)
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
	s.Expect(lastContainer(tenant).Image).To(HaveSuffix(":1"))
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--v=2"]}}}`)
	s.Eventually(func() string { return lastContainer(tenant).Image }).Should(HaveSuffix(":2"))

	t.Log("Pods that do not serve get a corrected image at once.")
	tenant.ReportReplicas(1, 0)
	s.StartManager(sidecarImage + "3")
	s.Eventually(func() string { return lastContainer(tenant).Image }).Should(HaveSuffix(":3"))
}

func TestBundleWithAnotherCAStallsAndHoldsTheInfraClusterBack(t *testing.T) {
	s := env.NewSite(t, sidecarImage+"1")
	bundle, _ := foreignBundle(s, "abcdef.0123456789abcdef")
	ca := must(pki.NewAuthority("other", time.Now())).Pair()
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "demo-ca"}, Data: map[string][]byte{"tls.crt": ca.Cert, "tls.key": ca.Key}})
	tenant := withTalos(s).Apply().Allocate(testenv.Address)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonKeysChanged)).To(ContainSubstring("demo-talos and demo-ca"))
	s.Eventually(tenant.Endpoints).Should(Equal([]plane.Endpoint{allocated, allocated, {}}))
	s.Expect(tenant.Secret("demo-talos").ResourceVersion).To(Equal(bundle.ResourceVersion))

	s.Delete(bundle)
	s.Eventually(tenant.Endpoints).Should(HaveEach(allocated))
	s.Expect(must(talos.ParseBundle(tenant.Secret("demo-talos").Data["bundle"])).Kubernetes.Cert).To(Equal(ca.Cert))
}

func TestUsersOwnSignerAndFixedToken(t *testing.T) {
	const token = "fixed0.0123456789abcdef"
	s := env.NewSite(t)
	_, ca := foreignBundle(s, token)
	tenant := withTalos(s)
	signer := corev1.Container{Name: "signer", Image: "signer.example/signer", SecurityContext: podspec.Confined(), VolumeMounts: []corev1.VolumeMount{{Name: "os-ca", MountPath: "/ca"}}}
	tenant.Plane.Spec.Deployment.ExtraContainers, tenant.Plane.Spec.Deployment.ExtraVolumes = []corev1.Container{signer}, []corev1.Volume{{Name: "os-ca"}}
	tenant.Plane.Spec.Network.AdditionalServicePorts = []v1alpha2.ServicePort{{Name: "signer", Port: 50001, TargetPort: intstr.FromInt32(50002)}}
	tenant.Apply().Serve()
	s.Expect(tenant.Secret("demo-ca").Data["tls.crt"]).To(Equal(ca.Bundle()))
	s.Expect(lastContainer(tenant)).To(And(HaveField("Image", signer.Image), HaveField("VolumeMounts", signer.VolumeMounts)))
	s.Expect(testenv.Await(s, "demo", &corev1.Service{}).Spec.Ports).To(ContainElement(HaveField("TargetPort", intstr.FromInt32(50002))))

	t.Log("The token gets a kubelet its certificate.")
	config := rest.AnonymousClientConfig(tenant.AdminConfig())
	config.BearerToken = token
	key := must(keyutil.ParsePrivateKeyPEM(must(keyutil.MakeEllipticPrivateKeyPEM())))
	request := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: "worker"}, Spec: certificatesv1.CertificateSigningRequestSpec{
		SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, Usages: []certificatesv1.KeyUsage{"digital signature", "client auth"},
		Request: must(cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:worker", Organization: []string{"system:nodes"}}, nil, nil)),
	}}
	s.Expect(must(client.New(config, client.Options{})).Create(t.Context(), request)).To(Succeed())
	s.Eventually(func() []byte { return testenv.InTenant(tenant, "", "worker", request).Status.Certificate }).ShouldNot(BeEmpty())
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "someone", Groups: []string{"system:nodes"}, ResourceAttributes: &authorizationv1.ResourceAttributes{Group: "discovery.k8s.io", Resource: "endpointslices", Verb: "watch"},
	}}
	s.Expect(tenant.Admin().Create(t.Context(), review)).To(Succeed())
	s.Expect(review.Status.Allowed).To(BeTrue())

	t.Log("The token goes with the add-on.")
	s.Patch(tenant.Plane, `{"spec": {"addons": {"talos": null}}}`)
	s.Eventually(func() error {
		return tenant.Admin().Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "bootstrap-token-fixed0"}, &corev1.Secret{})
	}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}
