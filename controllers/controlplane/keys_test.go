package controlplane_test

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const defaultAccount = "system:serviceaccount:default:default"

// newToken lasts longer than any grace period.
func newToken(tenant *testenv.Tenant) string {
	tenant.T.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	account := testenv.InTenant(tenant, "default", "default", &corev1.ServiceAccount{})
	tenant.Expect(tenant.Admin().SubResource("token").Create(tenant.T.Context(), account, request)).To(Succeed())
	return request.Status.Token
}

func rotateKeys(tenant *testenv.Tenant, value string) {
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations[v1alpha2.RotateKeysAnnotation] = value })
}

func awaitKeysAt(tenant *testenv.Tenant, stage plane.RotationStage) string {
	tenant.T.Helper()
	return tenant.AwaitCondition(v1alpha2.RotatingKeysCondition, isTrue, v1alpha2.Reason(stage))
}

// rollKeys plays the kubelet through those stages.
func rollKeys(tenant *testenv.Tenant, stages ...plane.RotationStage) {
	tenant.T.Helper()
	for _, stage := range stages {
		awaitKeysAt(tenant, stage)
		tenant.Roll()
	}
}

func awaitKeysRotated(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.AwaitCondition(v1alpha2.RotatingKeysCondition, isFalse, v1alpha2.ReasonNotRotating)
}

// leaked is what a reader of the control plane's namespace has.
type leaked struct {
	token         string
	pods, store   pki.Files
	encryptionKey []byte
}

func leak(tenant *testenv.Tenant) leaked {
	return leaked{
		token: newToken(tenant), pods: tenant.Secret("demo-hangar-pki").Data, store: tenant.Secret("demo-hangar-datastore").Data,
		encryptionKey: tenant.Secret("demo-hangar-keys").Data["encryption-keys"],
	}
}

// askAsFrontProxy lists Secrets with the front proxy's certificate, in the name of an administrator.
func (l leaked) askAsFrontProxy(tenant *testenv.Tenant) error {
	config := rest.AnonymousClientConfig(tenant.AdminConfig())
	config.CertData, config.KeyData = l.pods["front-proxy-client.crt"], l.pods["front-proxy-client.key"]
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewAuthProxyRoundTripper("intruder", "", []string{"system:masters"}, nil, next)
	})
	_, err := must(kubernetes.NewForConfig(config)).CoreV1().Secrets("default").List(tenant.T.Context(), metav1.ListOptions{})
	return err
}

func (l leaked) readStore(tenant *testenv.Tenant, server *testenv.Server) error {
	connection := must(etcd.Dial(tenant.Network, []string{server.Address.URL()}, datastore.Connection{Files: l.store}.Credential()))
	defer func() { tenant.Expect(connection.Close()).To(Succeed()) }()
	_, err := connection.Get(tenant.T.Context(), dataPrefix(tenant)+"secrets/", clientv3.WithPrefix())
	return err
}

// secretsUnderKey counts the stored values that the encryption key opens.
func (l leaked) secretsUnderKey(tenant *testenv.Tenant, admin *clientv3.Client) (count int) {
	for _, stored := range must(admin.Get(tenant.T.Context(), dataPrefix(tenant), clientv3.WithPrefix())).Kvs {
		if bytes.HasPrefix(stored.Value, atrest.Header(l.encryptionKey)) {
			count++
		}
	}
	return count
}

func (l leaked) expectToOpenNothing(tenant *testenv.Tenant, server *testenv.Server, admin *clientv3.Client) {
	tenant.T.Helper()
	tenant.Expect(l.readStore(tenant, server)).To(MatchError(ContainSubstring("permission denied")))
	l.expectKeysToOpenNothing(tenant, admin)
}

func (l leaked) expectKeysToOpenNothing(tenant *testenv.Tenant, admin *clientv3.Client) {
	tenant.T.Helper()
	tenant.Expect(userOf(tenant, l.token)).To(BeEmpty())
	tenant.Expect(l.askAsFrontProxy(tenant)).To(MatchError(MatchRegexp("Unauthorized|provide credentials|anonymous")))
	tenant.Expect(aggregatorsCAs(tenant, "requestheader-client-ca-file")).To(And(HaveLen(1), Not(Equal(must(cert.ParseCertsPEM(l.pods["front-proxy-ca.crt"]))))))
	tenant.Expect(l.secretsUnderKey(tenant, admin)).To(BeZero())
	tenant.Expect(string(tenant.Secret("demo-hangar-pki").Data["encryption.yaml"])).NotTo(ContainSubstring(atrest.KeyName(l.encryptionKey)))
}

func keepSecret(tenant *testenv.Tenant) {
	tenant.T.Helper()
	kept := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kept"}, Immutable: new(true), StringData: map[string]string{"key": "value"}}
	tenant.Expect(tenant.Admin().Create(tenant.T.Context(), kept)).To(Succeed())
}

func expectSecretKept(tenant *testenv.Tenant) {
	tenant.T.Helper()
	tenant.Expect(testenv.InTenant(tenant, "default", "kept", &corev1.Secret{}).Data).To(HaveKeyWithValue("key", BeEquivalentTo("value")))
}

// refuseSecrets gives the tenant a webhook that lets no Secret in the namespace default be written.
func refuseSecrets(tenant *testenv.Tenant) client.Object {
	refusing := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "down"}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "down.test.example", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "absent"}},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: "default"}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
		}},
	}}}
	tenant.Expect(tenant.Admin().Create(tenant.T.Context(), refusing)).To(Succeed())
	return refusing
}

func TestKeyRotationShutsTheOldKeysOutAndNoBackupBringsThemBack(t *testing.T) {
	s, server := env.NewSite(t), &testenv.Server{}
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, server)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	keepSecret(tenant)
	old, earlierKeys := leak(tenant), tenant.Secret("demo-hangar-keys").Data
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "stored", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	})).To(Succeed())
	userOfStoredToken := func() string {
		token := testenv.InTenant(tenant, "default", "stored", &corev1.Secret{}).Data["token"]
		if len(token) == 0 {
			return ""
		}
		return userOf(tenant, string(token))
	}
	s.Eventually(userOfStoredToken).Should(Equal(defaultAccount))
	agents := func() int64 {
		return testenv.InTenant(tenant, "kube-system", plane.KonnectivityAgent, &appsv1.DaemonSet{}).Generation
	}
	testenv.BackUp(tenant, "before", destination)
	webhook := refuseSecrets(tenant)

	t.Log("Each stage outlives the manager. Until the grace period is over, old tokens work.")
	rotateKeys(tenant, "1")
	for _, stage := range []plane.RotationStage{plane.TrustingBoth, plane.Reissuing} {
		awaitKeysAt(tenant, stage)
		s.Expect(old.readStore(tenant, server)).To(Succeed())
		s.Expect(old.askAsFrontProxy(tenant)).To(Succeed())
		s.Expect(old.secretsUnderKey(tenant, admin)).To(BeNumerically(">", 1))
		s.Expect(agents()).To(BeEquivalentTo(1))
		s.StartManager()
		tenant.Roll()
	}
	s.Eventually(func() string { return awaitKeysAt(tenant, plane.GracePeriod) }).Should(ContainSubstring("spec.keyRotation.graceSeconds"))
	s.Expect(userOf(tenant, old.token)).To(Equal(defaultAccount))
	s.Expect(old.secretsUnderKey(tenant, admin)).To(BeZero())
	s.Eventually(agents).Should(BeEquivalentTo(2))
	s.Expect(tenant.Admin().Delete(t.Context(), webhook)).To(Succeed())
	present, middleKeys := newToken(tenant), tenant.Secret("demo-hangar-keys").Data
	s.Advance(23 * time.Hour)
	s.StartManager()
	tenant.Reconcile(2)
	awaitKeysAt(tenant, plane.GracePeriod)

	s.Advance(time.Hour)
	s.StartManager()
	rollKeys(tenant, plane.DroppingOld)
	s.Advance(-24 * time.Hour) // the store would refuse a certificate from tomorrow
	awaitKeysRotated(tenant)
	old.expectToOpenNothing(tenant, server, admin)
	s.Expect(userOf(tenant, present)).To(Equal(defaultAccount))
	s.Eventually(userOfStoredToken).Should(Equal(defaultAccount))
	expectSecretKept(tenant)
	s.Expect(agents()).To(BeEquivalentTo(2))
	tenant.Reconcile(2)
	s.TakeRequests()
	tenant.Reconcile(3)
	s.Expect(s.TakeRequests()).To(BeEmpty(), "it has settled")

	t.Log("A copy of the keys from the middle of it is brought to its end.")
	rotated := tenant.Secret("demo-hangar-keys").Data
	testenv.Edit(s, tenant.Secret("demo-hangar-keys"), func(secret *corev1.Secret) { secret.Data = middleKeys })
	s.Eventually(func() map[string][]byte { return tenant.Secret("demo-hangar-keys").Data }).Should(Equal(rotated))

	t.Log("Keys and a record that are both from before it get no login.")
	s.StopManager()
	record := tenant.Current().Annotations[v1alpha2.RecordAnnotation]
	testenv.Edit(s, tenant.Secret("demo-hangar-keys"), func(secret *corev1.Secret) { secret.Data = earlierKeys })
	editRecord(tenant, func(record *plane.Record, _ *v1alpha2.KamajiControlPlane) { record.TokenKey = "" })
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonKeysChanged)).To(ContainSubstring("an encryption key that its keys' Secret lacks"))
	s.Expect(old.readStore(tenant, server)).NotTo(Succeed())
	testenv.Edit(s, tenant.Secret("demo-hangar-keys"), func(secret *corev1.Secret) { secret.Data = rotated })
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Annotations[v1alpha2.RecordAnnotation] = record })
	tenant.AwaitCondition(v1alpha2.StalledCondition, isFalse, v1alpha2.ReasonNotStalled)

	t.Log("An earlier backup is encrypted again as it is copied.")
	restoreAs(tenant, v1alpha2.Restore{BackupName: "before"})
	tenant.AwaitReplicas(0)
	s.Patch(tenant.Plane.DeepCopy(), `{"spec": {"replicas": 0}}`) // so that nothing else rewrites it
	tenant.StopPod()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(old.secretsUnderKey(tenant, admin)).To(BeZero())
	s.Patch(tenant.Plane.DeepCopy(), `{"spec": {"replicas": 1}}`)
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	old.expectToOpenNothing(tenant, server, admin)
	expectSecretKept(tenant)
	s.Eventually(userOfStoredToken).Should(Equal(defaultAccount))

	t.Log("An earlier copy of the keys is refused. Without any, the backup's are replaced.")
	testenv.Edit(s, tenant.Secret("demo-hangar-keys"), func(secret *corev1.Secret) { secret.Data = earlierKeys })
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonKeysChanged)).To(ContainSubstring("from before the keys were rotated"))
	s.Delete(tenant.Secret("demo-hangar-keys"))
	restoreAs(tenant, v1alpha2.Restore{BackupName: "before#2"})
	tenant.Ride()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	old.expectToOpenNothing(tenant, server, admin)
	expectSecretKept(tenant)
	s.Expect(userOf(tenant, newToken(tenant))).To(Equal(defaultAccount))
	s.Expect(bytes.Contains(tenant.Secret("demo-hangar-keys").Data["retired-encryption-keys"], rotated["encryption-keys"])).To(BeTrue(), "the safety backup is under that key")
}

func TestLongKeyRotationWithoutGraceOnSQLAndADatabaseThatIsPutBack(t *testing.T) {
	const longUser = "The-longest_name_in_a_MySQL_user"
	for driver, sql := range dumps {
		t.Run(string(driver), func(t *testing.T) {
			s, server := env.NewSite(t), &testenv.Server{}
			store := s.Database(server, driver)
			s.Create(store)
			tenant := testenv.DraftOn(s, "demo", store)
			tenant.Plane.Spec.DataStoreSchema, tenant.Plane.Spec.DataStoreUsername = "demo", longUser
			tenant.Plane.Spec.KeyRotation.GraceSeconds = new(int32(0))
			tenant.Apply().Serve()
			keepSecret(tenant)
			token, oldLogin := newToken(tenant), connectAs(tenant, server)("demo")
			s.Expect(oldLogin.PingContext(t.Context())).To(Succeed())
			runSQL(tenant, server, sql.dump...)

			rotateKeys(tenant, "1")
			rollKeys(tenant, plane.TrustingBoth)
			s.Expect(userOf(tenant, token)).To(BeEmpty(), "the first rollout has ended it")
			awaitKeysAt(tenant, plane.Reissuing)
			s.Eventually(func() error { return connectAs(tenant, server)("demo").PingContext(t.Context()) }).Should(Succeed())
			s.Expect(oldLogin.PingContext(t.Context())).To(Succeed(), "the old pods still need it")
			rollKeys(tenant, plane.Reissuing, plane.DroppingOld)
			awaitKeysRotated(tenant)
			s.Expect(oldLogin.PingContext(t.Context())).NotTo(Succeed())
			s.Expect(connectAs(tenant, server)("hangar").PingContext(t.Context())).NotTo(Succeed(), "the new login opens no more than the old one did")
			expectSecretKept(tenant)

			t.Log("The dump's Secrets are under a key that the pods no longer have.")
			s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
			tenant.AwaitReplicas(0)
			tenant.StopPod()
			runSQL(tenant, server, sql.load...)
			s.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
			tenant.AwaitReplicas(1)
			tenant.RunPod()
			expectSecretKept(tenant)

			t.Log("The new login works in another store too, and leaves nothing behind in the first.")
			target := s.Database(&testenv.Server{}, driver)
			s.Create(target)
			s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
			tenant.Ride()
			expectSecretKept(tenant)
			s.Eventually(func() []string { return plane.DataStoresOf(tenant.Current()) }).Should(ConsistOf(target.Name))
			again := testenv.DraftOn(s, "again", store)
			again.Plane.Spec.DataStoreSchema, again.Plane.Spec.DataStoreUsername = "demo", longUser
			again.Apply().AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
		})
	}
}

func TestLongABackupFromTheMiddleOfARotationGivesAClusterThatFinishesIt(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	original := s.Draft("demo").Apply().Serve()
	keepSecret(original)
	token := newToken(original)
	rotateKeys(original, "1")
	rollKeys(original, plane.TrustingBoth)
	awaitKeysAt(original, plane.Reissuing)
	s.Eventually(func() []byte { return original.Secret("demo-hangar-keys").Data["login-key"] }).ShouldNot(BeEmpty())
	source := testenv.BackUp(original, "middle", destination)
	original.StopPod()

	successor := s.Draft("successor")
	successor.Plane.Spec.Restore = &v1alpha2.Restore{Source: source, Identity: v1alpha2.IdentityKeep}
	successor.Apply().Serve()
	s.Eventually(func() plane.RotationStage {
		successor.ReportReplicas(1, 1)
		return recordOf(successor).KeyRotation.Stage
	}).Should(Equal(plane.GracePeriod))
	s.Expect(userOf(successor, token)).To(Equal(defaultAccount))
	s.Patch(successor.Plane, `{"spec": {"keyRotation": {"graceSeconds": 1}}}`)
	rollKeys(successor, plane.DroppingOld)
	awaitKeysRotated(successor)
	s.Expect(userOf(successor, token)).To(BeEmpty())
	expectSecretKept(successor)
}

func TestRewritingStaysWithinTheQuotaAndGoesOnWhereItStopped(t *testing.T) {
	const secrets = 60
	s, server := env.NewSite(t), &testenv.Server{}
	store, admin := testenv.ExternalEtcd(s, server)
	s.Patch(store, `{"spec": {"tenantQuota": "24Mi"}}`)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	for i := range secrets {
		large := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("large-", i)}, Data: map[string][]byte{"key": make([]byte, 150<<10)}}
		s.Expect(tenant.Admin().Create(t.Context(), large)).To(Succeed())
	}
	old := leak(tenant)
	rotateKeys(tenant, "1")
	rollKeys(tenant, plane.TrustingBoth, plane.Reissuing)
	s.Eventually(func() string { return awaitKeysAt(tenant, plane.Rewriting) }).Should(ContainSubstring("within its quota"))
	s.Expect(old.secretsUnderKey(tenant, admin)).To(And(BeNumerically(">", 0), BeNumerically("<", secrets)))
	first := testenv.InTenant(tenant, "default", "large-0", &corev1.Secret{}).ResourceVersion

	s.StartManager()
	awaitKeysAt(tenant, plane.GracePeriod)
	s.Expect(old.secretsUnderKey(tenant, admin)).To(BeZero())
	s.Expect(testenv.InTenant(tenant, "default", "large-0", &corev1.Secret{}).ResourceVersion).To(Equal(first), "it is written once")
	tenant.AwaitCondition(v1alpha2.WithinQuotaCondition, isTrue, v1alpha2.ReasonWithinQuota)
}
