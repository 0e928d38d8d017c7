package accessrequest_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	policyKey   = client.ObjectKey{Name: "hangar-access-requests"}
	isForbidden = MatchError(apierrors.IsForbidden, "IsForbidden")
)

// A person has one of the shipped roles in the site's namespace, and no other right.
type person struct {
	client.Client
	name       string
	kubeconfig []byte
}

func newPerson(s *testenv.Site, name, role string) person {
	s.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: "team-"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}},
	})
	kubeconfig := must(s.AddUser(name))
	p := person{must(client.New(must(clientcmd.RESTConfigFromKubeConfig(kubeconfig)), client.Options{Scheme: s.Client.Scheme()})), name, kubeconfig}
	s.Eventually(func() error {
		return p.List(s.T.Context(), &hangarv1.AccessRequestList{}, client.InNamespace(s.Namespace))
	}).Should(Succeed())
	return p
}

func (p person) draft(namespace string, role hangarv1.AccessRole) *hangarv1.AccessRequest {
	public, _, _ := ed25519.GenerateKey(nil)
	key := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(public))})
	return &hangarv1.AccessRequest{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "demo-"},
		Spec:       hangarv1.AccessRequestSpec{ControlPlaneName: "demo", User: p.name, Role: role, PublicKey: string(key)},
	}
}

// followManual runs the manual's script as that person, and returns a client with the kubeconfig that it writes.
func (p person) followManual(tenant *testenv.Tenant, role string) client.Client {
	tenant.T.Helper()
	if _, err := exec.LookPath("openssl"); err != nil {
		tenant.T.Skip("The manual's script needs openssl.")
	}
	_, script, _ := strings.Cut(string(must(os.ReadFile("../../docs/access-request.md"))), "```sh\numask")
	script, _, _ = strings.Cut("umask"+strings.Replace(script, "role: viewer", "role: "+role, 1), "```")
	dir := tenant.T.TempDir()
	tenant.Expect(os.WriteFile(filepath.Join(dir, "own"), p.kubeconfig, 0o600)).To(Succeed())
	command := must(tenant.Command(tenant.T.Context(), "sh", "-ec", "export KUBECONFIG=own; kubectl config set-context --current --namespace="+tenant.Namespace+"\n"+script))
	command.Dir = dir
	output, err := command.CombinedOutput()
	tenant.Expect(err).NotTo(HaveOccurred(), string(output))

	config := must(clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "demo.kubeconfig")))
	config.Dial, config.Proxy = tenant.Network.DialContext, fixtures.NoProxy
	return must(client.New(config, client.Options{}))
}

// serve runs a cluster whose endpoint answers, once the policy is old enough to count.
func serve(s *testenv.Site) *testenv.Tenant {
	tenant := s.Draft("demo").Apply().Serve()
	s.Network.Route(testenv.Address+":6443", tenant.Port())
	awaitPolicy(s)
	return tenant
}

func awaitPolicy(s *testenv.Site) {
	var binding admissionv1.ValidatingAdmissionPolicyBinding
	s.Expect(s.Client.Get(s.T.Context(), policyKey, &binding)).To(Succeed())
	s.Eventually(time.Now).Should(BeTemporally(">", binding.CreationTimestamp.Add(6*time.Second)))
}

func outcomeOf(s *testenv.Site, request *hangarv1.AccessRequest) func() string {
	return func() string { return fixtures.Describe(testenv.Await(s, request.Name, request).Status.Conditions) }
}

func TestEachPersonGetsTheirOwnNameAndNoMoreThanTheirRole(t *testing.T) {
	s, ctx := env.NewSite(t), t.Context()
	tenant := serve(s)
	viewer, admin := newPerson(s, "viewer@example.com", "hangar-cluster-viewer"), newPerson(s, "admin@example.com", "hangar-cluster-admin")
	s.Expect(viewer.List(ctx, &corev1.SecretList{}, client.InNamespace(s.Namespace))).To(isForbidden)

	asViewer := viewer.followManual(tenant, "viewer")
	review := &authenticationv1.SelfSubjectReview{}
	s.Expect(asViewer.Create(ctx, review)).To(Succeed())
	s.Expect(review.Status.UserInfo).To(And(HaveField("Username", "hangar:user:viewer@example.com"), HaveField("Groups", ConsistOf("hangar:viewers", "system:authenticated"))))
	s.Eventually(func() error { return asViewer.List(ctx, &corev1.PodList{}) }).Should(Succeed())
	s.Expect(asViewer.List(ctx, &corev1.NodeList{})).To(Succeed())
	s.Expect(asViewer.List(ctx, &corev1.SecretList{}, client.InNamespace("default"))).To(isForbidden)
	s.Expect(asViewer.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "new"}})).To(isForbidden)
	s.Expect(admin.followManual(tenant, "admin").List(ctx, &corev1.SecretList{})).To(Succeed())

	t.Log("A viewer gets nothing as admin, in another's name, or in another namespace.")
	s.Expect(viewer.Create(ctx, viewer.draft(s.Namespace, hangarv1.RoleAdmin))).To(MatchError(ContainSubstring("kamajicontrolplanes/admin-access")))
	s.Expect(viewer.Create(ctx, admin.draft(s.Namespace, hangarv1.RoleViewer))).To(MatchError(ContainSubstring("your own name, viewer@example.com")))
	s.Expect(viewer.Create(ctx, viewer.draft("default", hangarv1.RoleViewer))).To(isForbidden)
	s.Create(
		&rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "requests"}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{hangarv1.GroupVersion.Group}, Resources: []string{"*"}, Verbs: []string{"*"}}}},
		&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "requests"}, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "requests"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: viewer.name}}})
	s.Eventually(func() error { return viewer.Create(ctx, viewer.draft("default", hangarv1.RoleViewer)) }).Should(MatchError(ContainSubstring("kamajicontrolplanes/viewer-access")))

	t.Log("What is past a limit, or is a private key, is never stored.")
	for field, change := range map[string]func(*hangarv1.AccessRequestSpec){
		"spec.expirationSeconds": func(spec *hangarv1.AccessRequestSpec) { spec.ExpirationSeconds = 86401 },
		"spec.publicKey": func(spec *hangarv1.AccessRequestSpec) {
			spec.PublicKey = string(tenant.Secret("demo-ca").Data["tls.key"])
		},
	} {
		request := viewer.draft(s.Namespace, hangarv1.RoleViewer)
		change(&request.Spec)
		s.Expect(viewer.Create(ctx, request)).To(MatchError(ContainSubstring(field)))
	}
	lasting := viewer.draft(s.Namespace, hangarv1.RoleViewer)
	lasting.Finalizers = []string{"test.example/keep"}
	s.Expect(viewer.Create(ctx, lasting)).To(MatchError(ContainSubstring("metadata.finalizers")))
	broken, absent := viewer.draft(s.Namespace, hangarv1.RoleViewer), viewer.draft(s.Namespace, hangarv1.RoleViewer)
	broken.Spec.PublicKey, absent.Spec.ControlPlaneName = "ssh-ed25519 AAAA", "absent"
	s.Expect(viewer.Create(ctx, broken)).To(Succeed())
	s.Expect(viewer.Create(ctx, absent)).To(Succeed())
	s.Eventually(outcomeOf(s, broken)).Should(ContainSubstring("Stalled=True InvalidSpec: spec.publicKey"))
	s.Eventually(outcomeOf(s, absent)).Should(ContainSubstring("NoControlPlane"))

	t.Log("A request cannot be changed, and goes when its certificate ends.")
	request := viewer.draft(s.Namespace, hangarv1.RoleViewer)
	request.Spec.ExpirationSeconds = 86400
	request.Spec.PublicKey = "\ufeff" + strings.ReplaceAll(request.Spec.PublicKey, "\n", "\r\n")
	s.Expect(viewer.Create(ctx, request)).To(Succeed())
	s.Eventually(outcomeOf(s, request)).Should(ContainSubstring("Issued=True"))
	s.Expect(must(cert.ParseCertsPEM([]byte(request.Status.Certificate)))[0].NotAfter).To(BeTemporally("==", request.CreationTimestamp.Add(24*time.Hour)))
	changed := request.DeepCopy()
	changed.Spec.Role = hangarv1.RoleAdmin
	s.Expect(s.Client.Update(ctx, changed)).To(MatchError(ContainSubstring("cannot be changed")))
	s.Advance(24 * time.Hour)
	s.StartManager()
	testenv.AwaitGone(s, request)
}

func TestNothingIsSignedThatThePolicyHasNotSeen(t *testing.T) {
	s, ctx := env.NewSite(t), t.Context()
	serve(s)
	viewer := newPerson(s, "viewer@example.com", "hangar-cluster-viewer")
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{}
	s.Expect(s.Client.Get(ctx, policyKey, binding)).To(Succeed())
	askAsAdmin := func() (request *hangarv1.AccessRequest) {
		s.Eventually(func() error {
			request = viewer.draft(s.Namespace, hangarv1.RoleAdmin)
			return viewer.Create(ctx, request)
		}).Should(Succeed())
		return request
	}
	expectRefused := func(request *hangarv1.AccessRequest, why string) {
		t.Helper()
		s.Eventually(outcomeOf(s, request)).Should(And(ContainSubstring("Stalled=True PolicyNotInForce"), ContainSubstring(why)))
		s.Expect(request.Status.Certificate).To(BeEmpty())
	}

	t.Log("A binding that only warns is not in force.")
	s.Patch(binding.DeepCopy(), `{"spec": {"validationActions": ["Audit"]}}`)
	expectRefused(askAsAdmin(), "is not in force")
	waiting := viewer.draft(s.Namespace, hangarv1.RoleAdmin)
	waiting.Spec.ControlPlaneName = "later"
	s.Expect(viewer.Create(ctx, waiting)).To(Succeed())
	expectRefused(waiting, "is not in force")
	s.Delete(binding)
	expectRefused(askAsAdmin(), "is not in force")

	t.Log("Nor does a policy count that came after the request, while no manager looked.")
	s.StopManager()
	slipped := askAsAdmin()
	s.Create(testenv.AsRestored(binding))
	s.Eventually(func() error {
		return viewer.Create(ctx, viewer.draft(s.Namespace, hangarv1.RoleAdmin), client.DryRunAll)
	}).Should(isForbidden)
	s.StartManager()
	expectRefused(slipped, "was written after it")

	awaitPolicy(s)
	request := viewer.draft(s.Namespace, hangarv1.RoleViewer)
	s.Expect(viewer.Create(ctx, request)).To(Succeed())
	s.Eventually(outcomeOf(s, request)).Should(ContainSubstring("Issued=True"))
}
