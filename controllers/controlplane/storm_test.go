package controlplane_test

import (
	"crypto/x509"
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// A storm is the life of one control plane with a real API server, in which every write of the manager's meets a fault.
type storm struct {
	*testenv.Tenant
	faults *testenv.Faults
	// running is the generation of the Deployment whose pod runs, and starts counts the pods that have.
	running int64
	starts  int
	// authorities, claimKeys, encryptionKeys and loginKeys are all that have ever been in the Secrets.
	authorities, claimKeys, encryptionKeys, loginKeys sets.Set[string]
}

// until plays the kubelet, and whoever restarts a dead manager.
func (o *storm) until(what string, isDone func(*v1alpha2.KamajiControlPlane) bool) {
	o.T.Helper()
	o.T.Log(what)
	ctx, kcp := o.T.Context(), &v1alpha2.KamajiControlPlane{}
	get := func(suffix string, into client.Object) bool {
		err := o.Client.Get(ctx, o.Key(o.Plane.Name+suffix), into)
		o.Expect(client.IgnoreNotFound(err)).To(Succeed())
		return err == nil
	}
	o.Eventually(func() bool {
		o.faults.Revive(o.Site)
		if secret := (&corev1.Secret{}); get("-ca", secret) {
			for _, authority := range must(cert.ParseCertsPEM(secret.Data["tls.crt"])) {
				o.authorities.Insert(string(authority.Raw))
			}
		}
		if secret := (&corev1.Secret{}); get("-hangar-keys", secret) {
			o.claimKeys.Insert(string(secret.Data["claim-key"]))
			o.loginKeys.Insert(string(secret.Data["login-key"]))
			for key := range slices.Chunk(secret.Data["encryption-keys"], atrest.KeySize) {
				o.encryptionKeys.Insert(string(key))
			}
		}
		if deployment := (&appsv1.Deployment{}); get("", deployment) && deployment.Generation != o.running {
			o.running = deployment.Generation
			o.StopPod()
			if *deployment.Spec.Replicas > 0 {
				o.starts++
				o.RunPod()
			}
		}
		kcp = &v1alpha2.KamajiControlPlane{}
		get("", kcp)
		return isDone(kcp)
	}).WithTimeout(4*testenv.Patience).Should(BeTrue(), func() string {
		seen := o.faults.Storm()
		return fmt.Sprint("The last writes: ", seen[max(len(seen)-20, 0):], fixtures.Describe(kcp.Status.Conditions))
	})
}

// isSettledWith waits for rest, with a condition that has that reason.
func isSettledWith(condition string, reason v1alpha2.Reason) func(*v1alpha2.KamajiControlPlane) bool {
	return func(kcp *v1alpha2.KamajiControlPlane) bool {
		has := func(name string, reason v1alpha2.Reason) bool {
			found := meta.FindStatusCondition(kcp.Status.Conditions, name)
			return found != nil && found.Reason == string(reason) && found.ObservedGeneration == kcp.Generation
		}
		return has(v1alpha2.ReconcilingCondition, v1alpha2.ReasonSettled) && has(condition, reason)
	}
}

func TestEveryWriteOfAServingClusterMayFail(t *testing.T) {
	all := []testenv.Fault{testenv.Killed, testenv.Refused, testenv.ReplyLost}
	choices := [][]testenv.Fault{all}
	if *slow {
		choices = slices.Collect(slices.Chunk(all, 1))
	}
	for _, faults := range choices {
		t.Run(fmt.Sprint(faults), func(t *testing.T) { liveThroughStorm(t, faults) })
	}
}

func liveThroughStorm(t *testing.T, faults []testenv.Fault) {
	s, server := env.NewSite(t), &testenv.Server{}
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, server)
	o := &storm{
		Tenant: testenv.DraftOn(s, "demo", store), faults: testenv.NewFaults(*faultSeed),
		authorities: sets.New[string](), claimKeys: sets.New[string](), encryptionKeys: sets.New[string](), loginKeys: sets.New[string](),
	}
	o.faults.Intercept(s, server)
	s.Wrap = o.faults.Wrap
	s.StartManager()
	// expectWrites shows that the phase has met its faults, and begins the next.
	expectWrites := func(calls ...string) {
		t.Helper()
		seen := fmt.Sprint(o.faults.Storm(faults...))
		for _, call := range calls {
			s.Expect(seen).To(ContainSubstring(call))
		}
	}

	o.faults.Storm(faults...)
	o.Apply()
	o.until("It starts.", func(*v1alpha2.KamajiControlPlane) bool {
		return s.Client.Get(t.Context(), s.Key("demo"), &corev1.Service{}) == nil
	})
	o.Allocate(testenv.Address)
	o.until("It serves.", isSettledWith(clusterv1.AvailableCondition, clusterv1.AvailableReason))
	s.Expect(o.starts).To(Equal(1))
	s.Expect(o.Admin().Create(t.Context(), configMap("before"))).To(Succeed())
	expectWrites("/controllerrevisions", "PATCH /api/v1/namespaces/"+s.Namespace+"/secrets/demo-hangar-keys", "/deployments/")

	backup := &hangarv1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "first"}, Spec: hangarv1.BackupSpec{ControlPlaneName: "demo", Destination: &destination}}
	s.Create(backup)
	o.until("It is backed up.", func(*v1alpha2.KamajiControlPlane) bool { return testenv.Await(s, "first", backup).Status.URL != "" })
	s.Expect(o.Admin().Create(t.Context(), configMap("after"))).To(Succeed())
	destination.URL = backup.Status.URL
	restoreFrom(o.Tenant, destination)
	o.until("It is restored.", isSettledWith(v1alpha2.RestoredCondition, v1alpha2.ReasonRestored))
	s.Expect([]bool{hasConfigMap(o.Tenant, "before"), hasConfigMap(o.Tenant, "after")}).To(Equal([]bool{true, false}))
	s.Expect(o.starts).To(Equal(2), "the pods stop once")
	s.Expect(o.Admin().Create(t.Context(), configMap("later"))).To(Succeed())
	expectWrites("/secrets/demo-hangar-keys", "/deployments/", "UserRevokeRole", "DeleteRange", "KV/Put", "UserGrantRole")

	first := o.Secret("demo-ca").Data["tls.crt"]
	s.Patch(o.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RotateCAAnnotation+`": "1"}}}`)
	o.until("Its CA is rotated.", isSettledWith(v1alpha2.RotatingCACondition, v1alpha2.ReasonNotRotating))
	trusted := must(cert.ParseCertsPEM(o.Secret("demo-ca").Data["tls.crt"]))
	s.Expect(trusted).To(And(HaveLen(1), Not(Equal(must(cert.ParseCertsPEM(first))))))
	s.Expect(leavesIn(s)).To(HaveKeyWithValue("demo-kubeconfig/value", WithTransform(func(leaf *x509.Certificate) error { return leaf.CheckSignatureFrom(trusted[0]) }, Succeed())))
	s.Expect(o.authorities).To(HaveLen(2), "one new CA was made")
	s.Expect(o.claimKeys).To(HaveLen(1))
	s.Expect(o.starts).To(Equal(6), "each stage but the last replaces the pods once")
	s.Expect(hasConfigMap(o.Tenant, "later")).To(BeTrue(), "the restore acts once")
	s.Expect(o.Secret("demo-hangar-keys").Annotations).To(HaveKeyWithValue(v1alpha2.RecordAnnotation, o.Current().Annotations[v1alpha2.RecordAnnotation]))
	s.Expect(revisionsIn(s)()).To(HaveLen(1))
	expectWrites("/secrets/demo-ca", "/secrets/demo-hangar-pki", "/kamajicontrolplanes/demo ")

	keepSecret(o.Tenant)
	old, usersBefore := leak(o.Tenant), must(admin.UserList(t.Context())).Users
	s.Patch(o.Plane, `{"metadata": {"annotations": {"`+v1alpha2.RotateKeysAnnotation+`": "1"}}, "spec": {"keyRotation": {"graceSeconds": 1}}}`)
	o.until("Its keys are rotated.", isSettledWith(v1alpha2.RotatingKeysCondition, v1alpha2.ReasonNotRotating))
	old.expectKeysToOpenNothing(o.Tenant, admin)
	// The faults' proxy lets any certificate in, so the store's own list tells whether the old login has gone.
	s.Expect(must(admin.UserList(t.Context())).Users).To(And(HaveLen(len(usersBefore)), Not(ConsistOf(usersBefore))))
	expectSecretKept(o.Tenant)
	s.Expect([]sets.Set[string]{o.encryptionKeys, o.loginKeys}).To(HaveEach(HaveLen(2)), "one new set was made")
	s.Expect(o.starts).To(Equal(9), "three of the stages replace the pods")
	expectWrites("/secrets/demo-hangar-keys", "/secrets/demo-hangar-datastore", "UserAdd", "UserDelete", "KV/Txn")

	prefix := dataPrefix(o.Tenant)
	s.Delete(o.Cluster)
	s.Delete(o.Plane)
	o.until("It is deleted.", func(kcp *v1alpha2.KamajiControlPlane) bool { return kcp.UID == "" })
	s.Expect(countKeys(s, admin, prefix)).To(BeZero())
	expectWrites("UserDelete")
}
