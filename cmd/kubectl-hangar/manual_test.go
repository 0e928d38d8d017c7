package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const endpoint = testenv.Address + ":6443"

// TestTheManualWorksAsWritten is a newcomer's way through the task pages, with the installed plugin and a real API server.
func TestTheManualWorksAsWritten(t *testing.T) {
	s := env.NewSite(t)
	objects, destination := s.ObjectStore()
	r := &reader{
		t: t, dir: t.TempDir(), placeholders: strings.NewReplacer("s3://bucket/prefix?", destination.URL+"&"),
		variables: []string{"AWS_ACCESS_KEY_ID=" + testenv.S3Key, "AWS_SECRET_ACCESS_KEY=" + testenv.S3Secret},
	}
	r.logIn(s, s.Kubeconfig())
	tenant := s.Draft("demo")
	tenant.Plane.Labels = map[string]string{"wave": "1"}
	r.tenants = append(r.tenants, tenant.Apply().Serve())
	tenant.RouteEndpoint()
	tenant.AwaitCondition(v1alpha2.EndpointReachableCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)

	must(toolbox.Output(toolbox.Go(t.Context(), checkout, "build", "-o", filepath.Join(r.dir, ".local", "bin")+"/", "filippo.io/age/cmd/age-keygen")))
	installPlugin(r)
	findTheFault(r, tenant)
	getAccess(r)
	backUpAndRestore(r, tenant)
	upgradeAndCheck(r)

	// The clusters of the other tests share the first store, so the second management cluster gets a network of its own.
	second := (&testenv.Environment{Network: &testenv.Loopback{}}).Second(t).NewSite(t)
	second.Network.Route(objects.Address.String(), int(objects.Address.Port))
	recovered := recoverFromTheLoss(r, tenant, second)
	rotateEverything(r, recovered)

	r.hasRunAllOf("troubleshooting.md", "access.md", "backup.md", "disaster-recovery.md", "certificates.md", "leaks.md", "upgrades.md", "gitops.md")
}

func installPlugin(r *reader) {
	s, version := r.site, `v\d+\.\d+\.\d+`
	if *fromGit {
		settings := strings.Fields("GOCACHE GOMODCACHE GOFLAGS CGO_ENABLED")
		for i, value := range strings.Split(must(toolbox.Output(exec.Command("go", append([]string{"env"}, settings...)...))), "\n")[:len(settings)] {
			r.variables = append(r.variables, settings[i]+"="+value)
		}
		r.variables = append(r.variables, "HANGAR_REPOSITORY=file://"+checkout, "GOBIN="+filepath.Join(r.dir, ".local", "bin"), "GOPROXY=off", "GOTOOLCHAIN=local")
		s.Expect(r.run("plugin.md", "git clone")).To(succeeds(""))
		s.Expect(os.RemoveAll(filepath.Join(r.dir, "hangar"))).To(Succeed())
	} else {
		built := release.Of(checkout, "v0.2.7")
		built.Dir, version = filepath.Join(r.dir, "dist"), built.Version
		s.Expect(built.BuildPlugins(r.t.Context(), release.ThisPlatform)).To(Succeed())
		s.Expect(r.run("plugin.md", "sha256sum")).To(succeeds("OK"))
		s.Expect(r.shell("kubectl __complete hangar restart d")).To(succeeds("^demo\n"))
	}
	s.Expect(r.run("plugin.md", "ln -sf")).To(succeeds("^" + version))
	s.Expect(r.shell("kubectl __complete hangar rest")).To(succeeds("^restart\t.*\nrestore\t"))
}

func findTheFault(r *reader, tenant *testenv.Tenant) {
	s := r.site
	s.Patch(tenant.Plane, `{"spec": {"apiServer": {"extraArgs": ["--etcd-prefix=/other"]}}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Expect(r.run("troubleshooting.md", "status -A")).To(exits(3, s.Namespace+` +demo +Stalled +InvalidSpec +v1.34.3 +1/1 +default`, ""))
	s.Expect(r.run("troubleshooting.md", "status demo")).To(exits(3, `Cause: +InvalidSpec\. spec.apiServer.extraArgs\[0\].*\nRemedy: +Correct the field`, ""))
	// An event is stored a moment after its condition.
	s.Eventually(r.run).WithArguments("troubleshooting.md", "kubectl events").Should(succeeds(`(?s)REASON +AGE +WANTED +STORE +BYTES +LAST BACKUP.* InvalidSpec .* SIZE +QUOTA.*Warning +InvalidSpec`))
	// This API server has no kubelet to ask, and gives empty logs. The lab has real ones.
	s.Expect(r.run("troubleshooting.md", "logs demo")).To(succeeds(""))
	s.Patch(tenant.Plane, `{"spec": {"apiServer": null}}`)
	s.Expect(r.run("troubleshooting.md", "retry demo")).To(succeeds("has settled"))
	s.Expect(r.shell("kubectl hangar status demo")).To(succeeds(`Health: +Healthy\nEndpoint: +https://` + endpoint))
}

func getAccess(r *reader) {
	s := r.site
	var binding admissionv1.ValidatingAdmissionPolicyBinding
	s.Expect(s.Client.Get(r.t.Context(), client.ObjectKey{Name: "hangar-access-requests"}, &binding)).To(Succeed())
	s.Eventually(time.Now).Should(BeTemporally(">", binding.CreationTimestamp.Add(6*time.Second)), "a new policy does not count")

	s.Expect(r.run("access.md", "openid-configuration")).To(succeeds(`jwks_uri.*\n?.*"keys"`))
	s.Expect(r.run("access.md", "create rolebinding")).To(succeeds("created"))
	r.logIn(s, must(s.AddUser("newcomer", "team")))
	defer r.logIn(s, s.Kubeconfig())
	s.Eventually(r.shell).WithArguments("kubectl auth can-i create accessrequests").Should(succeeds("yes"))
	s.Expect(r.run("access.md", "--ttl 1h")).To(succeeds("kube-system"))
	s.Expect(must(os.Stat(filepath.Join(r.dir, "demo.kubeconfig"))).Mode().Perm()).To(BeEquivalentTo(0o600))
	s.Expect(r.shell("kubectl --kubeconfig demo.kubeconfig get secrets")).To(fails(`"hangar:user:newcomer" cannot list`))
	s.Expect(r.shell("kubectl hangar kubeconfig demo --role admin")).To(fails("hangar-cluster-admin"))

	s.Expect(r.run("access.md", "--renew")).To(succeeds("kube-system"))
	count := func() string { return r.shell("kubectl get accessrequests --output=name | wc -l").Out }
	s.Expect(count()).To(Equal("3\n"), "kubectl has used the cached certificate")
	r.t.Log("Once that has expired it is renewed, even where KUBECONFIG names the cluster's own file.")
	s.Expect(r.shell(`sed -i 's/"expirationTimestamp": "20../"expirationTimestamp": "2000/' .kube/cache/hangar/*; KUBECONFIG=renewing.kubeconfig kubectl get namespaces`)).To(succeeds("kube-system"))
	s.Expect(count()).To(Equal("4\n"))
}

func note(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func notesIn(tenant *testenv.Tenant) (names []string) {
	var secrets corev1.SecretList
	tenant.Expect(tenant.Admin().List(tenant.T.Context(), &secrets, client.InNamespace("default"))).To(Succeed())
	for _, secret := range secrets.Items {
		names = append(names, secret.Name)
	}
	return names
}

func backUpAndRestore(r *reader, tenant *testenv.Tenant) {
	s, ctx := r.site, r.t.Context()
	s.Expect(tenant.Admin().Create(ctx, note("kept"))).To(Succeed())
	s.Expect(r.run("backup.md", "age-keygen")).To(succeeds("created"))
	s.Expect(r.run("backup.md", "schedule:")).To(succeeds("patched"))
	s.Expect(r.run("backup.md", "backup create")).To(succeeds(`before-upgrade is complete: \d+ keys`))
	s.Expect(r.run("backup.md", "backup verify")).To(succeeds(`(?s) Complete .* before-upgrade\n.* Whole +\d+ `))
	s.Expect(tenant.Admin().Create(ctx, note("undone"))).To(Succeed())
	s.Expect(r.run("backup.md", "restore demo")).To(exits(0, "has its data of", `Taken: +\d{4}-\d\d-\d\dT.* ago\)\nReplace all the data`))
	s.Expect(notesIn(tenant)).To(ConsistOf("kept"))
	s.Expect(tenant.Admin().Create(ctx, note("newest"))).To(Succeed())
}

func upgradeAndCheck(r *reader) {
	s := r.site
	// These tests have the programs of one version, so it is the commands that are tried. The lab upgrades for real.
	s.Expect(r.run("upgrades.md", "backup create")).To(succeeds("condition met"))
	s.Expect(r.run("upgrades.md", "wave=1")).To(succeeds("demo +Healthy"))
	before := r.tenants[0].Port()
	s.Expect(r.run("gitops.md", "--dry-run")).To(succeeds("rollout:\n +after:"))
	s.Expect(r.tenants[0].Current().Spec.Rollout.After).To(BeNil())
	s.Expect(r.run("upgrades.md", "restart demo")).To(succeeds("serves on new pods"))
	s.Expect(r.tenants[0].Port()).NotTo(Equal(before))

	_, example, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(checkout, "README.md")))), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	s.Expect(testenv.WriteFiles(filepath.Join(r.dir, "clusters", "team"), map[string][]byte{"demo.yaml": []byte(example)})).To(Succeed())
	s.Expect(r.run("gitops.md", "validate")).To(succeeds("1 valid, 0 invalid"))
	s.Expect(r.shell("sed s/v1.34.3/v1.99.0/ clusters/team/demo.yaml | kubectl hangar validate -f -")).To(exits(1, "STDIN: .* is invalid\n  error: spec.version", ""))
}

// recoverFromTheLoss returns the cluster as the second management cluster has it.
func recoverFromTheLoss(r *reader, lost *testenv.Tenant, s *testenv.Site) *testenv.Tenant {
	formerAdmin := lost.AdminConfig()
	s.Namespace = lost.Namespace
	s.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
	s.StartManager()
	tenant := s.Draft("demo")
	var manifests []byte
	for _, object := range []client.Object{tenant.Plane, tenant.Cluster, tenant.Infra} {
		object.GetObjectKind().SetGroupVersionKind(must(s.Client.GroupVersionKindFor(object)))
		manifests = append(append(manifests, "---\n"...), must(yaml.Marshal(object))...)
	}
	s.Expect(os.WriteFile(filepath.Join(r.dir, "demo.yaml"), manifests, 0o600)).To(Succeed())
	lost.StopManager()
	lost.StopPod()

	r.kubeconfig, r.tenants = filepath.Join(r.dir, "no-such-kubeconfig"), nil
	s.Expect(r.run("disaster-recovery.md", "backup list")).To(succeeds(`(?s) demo .* Opens .*before-restore.* Whole +\d+ `))

	r.logIn(s, s.Kubeconfig())
	r.tenants = []*testenv.Tenant{tenant}
	r.meanwhile = func() bool {
		if s.Client.Get(r.t.Context(), s.Key("demo"), &corev1.Service{}) != nil {
			return false
		}
		testenv.Await(s, "demo", tenant.Cluster)
		tenant.Change(tenant.Own) // as Cluster API does
		tenant.Allocate(testenv.Address).ServeStore()
		return true
	}
	s.Expect(r.run("disaster-recovery.md", "restore demo")).To(succeeds("has its data of"))
	s.Expect(notesIn(tenant)).To(ConsistOf("kept", "newest"))
	s.Expect(askAs(formerAdmin, tenant)).To(Succeed())
	return tenant
}

// askAs uses a former credential on the cluster as it is now.
func askAs(former *rest.Config, tenant *testenv.Tenant) error {
	config := tenant.AdminConfig()
	config.CertData, config.KeyData = former.CertData, former.KeyData
	_, err := must(kubernetes.NewForConfig(config)).CoreV1().Nodes().List(tenant.T.Context(), metav1.ListOptions{})
	return err
}

func rotateEverything(r *reader, tenant *testenv.Tenant) {
	s, leaked := r.site, tenant.AdminConfig()
	tokenKey := func() []byte { return tenant.Secret("demo-hangar-keys").Data["service-account.key"] }
	leakedKey := tokenKey()
	s.Expect(r.run("leaks.md", "--all")).To(exits(0, "has been rotated", "(?s)Every kubeconfig stops working.*TrustingBoth.*DroppingOld"))
	s.Expect(askAs(leaked, tenant)).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
	secondKey := tokenKey()
	s.Expect(secondKey).NotTo(Equal(leakedKey))
	s.Expect(r.run("leaks.md", "--keys")).To(succeeds("has been rotated"))
	s.Expect(tokenKey()).NotTo(Equal(secondKey))
	s.Expect(r.run("backup.md", "schedule:")).To(succeeds("patched"))
	s.Expect(r.run("leaks.md", "backup create")).To(succeeds("is complete"))
	s.Expect(notesIn(tenant)).To(ConsistOf("kept", "newest"))

	before := tenant.AdminConfig()
	s.Expect(r.run("certificates.md", "--certificates")).To(succeeds("has been rotated"))
	s.Expect(tenant.AdminConfig().CertData).NotTo(Equal(before.CertData))
	s.Expect(askAs(before, tenant)).To(Succeed())

	r.t.Log("Both rotations have run to their end above, so these two only begin.")
	r.tenants = nil
	s.Expect(r.run("certificates.md", "--keys")).To(succeeds("Asked"))
	tenant.AwaitCondition(v1alpha2.RotatingKeysCondition, metav1.ConditionTrue, "TrustingBoth")
	s.Expect(r.run("certificates.md", "--keys")).To(fails("is under way"))
	r.placeholders = strings.NewReplacer("--ca", "--ca --timeout=2s")
	s.Expect(r.run("certificates.md", "--ca")).To(exits(4, "", "the work goes on"))

	r.t.Log("A wait that is cut short says how far the work has come.")
	ctx, interrupt := context.WithCancel(r.t.Context())
	rotating := start(ctx, s, "rotate demo --ca --again --yes", "")
	s.Eventually(rotating.err).Should(gbytes.Say(`\ds +RotatingCA, TrustingBoth`))
	interrupt()
	s.Expect(rotating.wait()).To(exits(4, "", "the work goes on. Last seen: RotatingCA, TrustingBoth"))
}
