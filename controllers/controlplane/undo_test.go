package controlplane_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func restoreAs(tenant *testenv.Tenant, restore v1alpha2.Restore) {
	tenant.T.Helper()
	tenant.Change(func(kcp *v1alpha2.KamajiControlPlane) { kcp.Spec.Restore = &restore })
}

func TestARestoreCanBeUndoneAndSaysWhoseDataIsThere(t *testing.T) {
	tenant, _, first := backedUpTenant(t)
	s := tenant.Site
	s.Eventually(func() *v1alpha2.LastBackup { return tenant.Current().Status.LastBackup }).Should(And(Not(BeNil()), HaveField("Name", "first"), HaveField("URL", first.URL)))
	tenant.AwaitCondition(v1alpha2.BackedUpCondition, isFalse, v1alpha2.ReasonNoSchedule)
	restoreFrom(tenant, first)
	tenant.Ride()
	message, saved := tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored), tenant.Current().Status.Storage.SafetyBackupName
	s.Expect(message).To(And(ContainSubstring(first.URL), HaveSuffix(" "+saved+".")))
	s.Expect(hasConfigMap(tenant, "after")).To(BeFalse())

	t.Log("The same file under another name is not restored again.")
	s.Expect(tenant.Admin().Create(t.Context(), configMap("later"))).To(Succeed())
	restoreFrom(tenant, alter(s, first, ".moved", func(content []byte) []byte { return content }))
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(hasConfigMap(tenant, "later")).To(BeTrue())

	t.Log("The restore is undone.")
	s.Advance(time.Second)
	restoreAs(tenant, v1alpha2.Restore{BackupName: saved})
	tenant.Ride()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())

	t.Log("The first backup, named again, is not said to be what the cluster has.")
	restoreFrom(tenant, first)
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonRestoredBefore)).To(ContainSubstring("#2"))
	tenant.AwaitStall(v1alpha2.ReasonRestoredBefore)
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())

	t.Log("A folder gives its newest whole backup, and never what a restore has saved.")
	opened, file := testenv.OpenBucket(s, first)
	folder := path.Dir(file.Path) + "/"
	s.Expect(opened.Upload(t.Context(), folder+"scheduled-20990101T0000Z.zst.age", func(to io.Writer) error {
		_, err := io.WriteString(to, "age-encryption.org/v1")
		return err
	})).To(Succeed())
	inFolder := first
	inFolder.URL = strings.Replace(first.URL, file.Path, folder, 1)
	s.Advance(time.Second)
	restoreFrom(tenant, inFolder)
	tenant.Ride()
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)).To(ContainSubstring(first.URL))
	s.Expect(hasConfigMap(tenant, "after")).To(BeFalse())

	t.Log("A Backup is restored again under a new number.")
	s.Advance(time.Second)
	restoreAs(tenant, v1alpha2.Restore{BackupName: saved + "#2"})
	tenant.Ride()
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())
}

func TestLongTheSavedCopyMatchesItsBackupAfterARestart(t *testing.T) {
	s, faults := env.NewSite(t), testenv.NewFaults(*faultSeed)
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	s.Wrap = faults.Wrap
	s.StartManager()
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	first := testenv.BackUp(tenant, "first", destination)

	for i, isWrittenMeanwhile := range []bool{false, true} {
		faults.Arm(testenv.Killed, testenv.Write{Call: "POST /apis/" + hangarv1.GroupVersion.String() + "/namespaces/" + s.Namespace + "/backups", Nth: 1})
		restoreAs(tenant, v1alpha2.Restore{BackupName: fmt.Sprint("first#", i+1)})
		tenant.AwaitReplicas(0)
		tenant.StopPod()
		s.Eventually(func() []hangarv1.Backup {
			var all hangarv1.BackupList
			s.Expect(s.Client.List(t.Context(), &all, client.InNamespace(s.Namespace))).To(Succeed())
			return all.Items
		}).Should(HaveLen(i + 2))
		faults.Arm("", testenv.Write{})
		if isWrittenMeanwhile { // as when the management cluster is put back to this moment
			must(admin.Put(t.Context(), dataPrefix(tenant)+"late", ""))
		}
		s.Advance(time.Minute)
		faults.Revive(s)
		tenant.AwaitReplicas(1)
		tenant.RunPod()
		tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)

		name := tenant.Current().Status.Storage.SafetyBackupName
		statusOf := func() hangarv1.BackupStatus { return testenv.Await(s, name, &hangarv1.Backup{}).Status }
		s.Eventually(statusOf).Should(HaveField("URL", Not(BeEmpty())))
		first.URL = statusOf().URL
		summary, keys := testenv.ReadBackup(s, first)
		s.Expect(slices.Contains(keys, "late")).To(Equal(isWrittenMeanwhile))
		s.Eventually(statusOf).Should(HaveField("Checksum", summary.Checksum))
	}
}

func TestLongOlderKeysDoNotVouchForARestoreThatWasReplaced(t *testing.T) {
	tenant, _, first := backedUpTenant(t)
	s := tenant.Site
	restoreFrom(tenant, first)
	tenant.Ride()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
	olderKeys := tenant.Secret(tenant.Plane.Name + "-hangar-keys")
	second := v1alpha2.Restore{BackupName: tenant.Current().Status.Storage.SafetyBackupName}
	s.Advance(time.Second)
	restoreAs(tenant, second)
	tenant.Ride()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)

	t.Log("The keys and the spec come back from a backup of the management cluster.")
	s.StopManager()
	testenv.Edit(s, tenant.Secret(olderKeys.Name), func(keys *corev1.Secret) { keys.Data = olderKeys.Data })
	restoreFrom(tenant, first)
	s.StartManager()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonRestoredBefore)
	s.Expect(tenant.Current().Status.Storage.SafetyBackupName).To(BeEmpty(), "it would go back too far")

	t.Log("The later restore stands, with neither the file nor the undo of the earlier one.")
	restoreAs(tenant, second)
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)).NotTo(Or(ContainSubstring(first.URL), ContainSubstring("undo")))
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())
}

func TestLongARestoreThatCannotSaveThePresentDataErasesNothing(t *testing.T) {
	tenant, objects, backup := backedUpTenant(t)
	s := tenant.Site
	var refusedMethod atomic.Value
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: objects.Address.String()})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == refusedMethod.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(func() {
		s.StopManager()
		proxy.Close()
	})
	s.Network.Route(objects.Address.String(), proxy.Listener.Addr().(*net.TCPAddr).Port)

	t.Log("With credentials that cannot write, the pods are not even stopped.")
	refusedMethod.Store(http.MethodPut)
	restoreFrom(tenant, backup)
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonSafetyBackupFailed)).To(ContainSubstring("skipSafetyBackup"))
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	t.Log("If the bucket fails later, in a read or in a write, they come back.")
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		refusedMethod.Store("")
		tenant.AwaitReplicas(0)
		refusedMethod.Store(method)
		tenant.Ride()
		s.Expect(hasConfigMap(tenant, "after")).To(BeTrue(), method)
	}
	tenant.AwaitStall(v1alpha2.ReasonSafetyBackupFailed)

	restoreAs(tenant, v1alpha2.Restore{Source: backup, SkipSafetyBackup: true})
	tenant.Ride()
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)).NotTo(ContainSubstring("undo"))
	s.Expect(hasConfigMap(tenant, "after")).To(BeFalse())
}

func TestACloneHasOnlyTheKeysAndTheNetworkThatFit(t *testing.T) {
	s := env.NewSite(t)
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	original := testenv.DraftOn(s, "demo", store).Apply().Serve()
	mark(original)
	must(admin.Put(t.Context(), dataPrefix(original)+"ballast", strings.Repeat("x", 1<<20+1)))
	backup := testenv.BackUp(original, "first", destination)

	clone := testenv.DraftOn(s, "clone", store)
	clone.Plane.Spec.Restore = &v1alpha2.Restore{BackupName: "first"}
	clone.Cluster.Spec.ClusterNetwork.Services.CIDRBlocks = []string{"10.100.0.0/16"}
	clone.Cluster.Spec.ClusterNetwork.ServiceDomain = "other.example"
	clone.Apply().Allocate("192.0.2.11")
	s.Expect(clone.AwaitStall(v1alpha2.ReasonBackupRefused)).To(And(ContainSubstring("must be 10.96.0.0/16"), ContainSubstring("must be cluster.local")))
	s.Patch(clone.Cluster, `{"spec": {"clusterNetwork": {"services": null, "serviceDomain": null}}}`)
	s.Expect(clone.AwaitStall(v1alpha2.ReasonIdentityNeeded)).To(ContainSubstring(testenv.Address))
	s.Expect(s.Client.Get(t.Context(), s.Key("clone-ca"), &corev1.Secret{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))

	s.Patch(clone.Plane, `{"spec": {"restore": {"identity": "New"}}}`)
	clone.RunPod()
	clone.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	expectMarked(clone)
	for _, entry := range []string{"service-account.key", "front-proxy-ca.key"} {
		s.Expect(clone.Secret("clone-hangar-keys").Data[entry]).NotTo(Equal(original.Secret("demo-hangar-keys").Data[entry]))
	}
	for from, to := range map[*testenv.Tenant]*testenv.Tenant{original: clone, clone: original} {
		config, theirs := to.AdminConfig(), from.AdminConfig()
		config.CertData, config.KeyData = theirs.CertData, theirs.KeyData
		s.Expect(must(client.New(config, client.Options{})).Get(t.Context(), marker, &corev1.Secret{})).NotTo(Succeed(), "%s's kubeconfig opens %s", from.Plane.Name, to.Plane.Name)
	}
	trusted := testenv.InTenant(clone, "kube-system", "extension-apiserver-authentication", &corev1.ConfigMap{}).Data["client-ca-file"]
	s.Expect(trusted).To(BeEquivalentTo(clone.Secret("clone-ca").Data["tls.crt"]))
	clone.StopPod()
	original.StopPod()

	t.Log("A store that has no room, or takes no value of that size, is not written to.")
	for cause, flag := range map[string]string{"no room": "--quota-backend-bytes=1200000", "ballast": "--max-request-bytes=1000000"} {
		small, smallAdmin := testenv.ExternalEtcd(s, &testenv.Server{Flags: []string{flag}})
		misfit := testenv.DraftOn(s, strings.ReplaceAll(cause, " ", "-"), small)
		misfit.Plane.Spec.Restore = &v1alpha2.Restore{Source: backup}
		s.Expect(misfit.Apply().Allocate(testenv.Address).AwaitStall(v1alpha2.ReasonDoesNotFit)).To(ContainSubstring(cause))
		s.Expect(countKeys(s, smallAdmin, "/")).To(BeZero())
	}

	t.Log("A revision that may be too low is not accepted in silence.")
	s.Advance(6 * time.Hour)
	fresh, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	late := testenv.DraftOn(s, "late", fresh)
	late.Plane.Spec.Restore = &v1alpha2.Restore{Source: backup}
	late.Apply().Allocate(testenv.Address).AwaitStall(v1alpha2.ReasonRevisionTooLow)
}

func TestLongARestoreThatItsStoreHasUndoneIsNeverSaidToStand(t *testing.T) {
	s, server := env.NewSite(t), &testenv.Server{}
	_, destination := s.ObjectStore()
	store, admin := testenv.ExternalEtcd(s, server)
	tenant := testenv.DraftOn(s, "demo", store).Apply().Serve()
	first := testenv.BackUp(tenant, "first", destination)
	s.Expect(tenant.Admin().Create(t.Context(), configMap("after"))).To(Succeed())
	s.Expect(server.Restart(t.Context(), "cp --archive data copy")).To(Succeed())
	restore := func(what v1alpha2.Restore) {
		t.Helper()
		s.Advance(time.Second)
		restoreAs(tenant, what)
		tenant.Ride()
		tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
		s.Expect(hasConfigMap(tenant, "after")).To(BeFalse())
	}
	goBack := func() {
		t.Helper()
		awaitNextMark(s, store)
		s.Expect(server.Restart(t.Context(), "rm -r data && cp --archive copy data")).To(Succeed())
		tenant.Reconcile(2) // before the store's own pass has noticed
		testenv.Wake(s, store)
		tenant.Ride()
		tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonRestoredBefore)
		s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())
	}
	restore(v1alpha2.Restore{BackupName: "first"})
	goBack()

	t.Log("The same file under another name is then a new request.")
	restore(v1alpha2.Restore{Source: first})
	goBack()

	t.Log("A migration takes along that it was undone.")
	target, targetAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
	tenant.AwaitReplicas(0)
	tenant.AwaitCondition(v1alpha2.RestoredCondition, metav1.ConditionUnknown, v1alpha2.ReasonEarlierStage)
	tenant.Ride()
	s.Eventually(func() int64 { return countKeys(s, admin, dataPrefix(tenant)) }).Should(BeZero())
	tenant.Reconcile(1)
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonRestoredBefore)

	t.Log("Nor does a restore stand whose store has lost the cluster.")
	restore(v1alpha2.Restore{BackupName: "first#2"})
	must(targetAdmin.Delete(t.Context(), "hangar/claims"+strings.TrimSuffix(dataPrefix(tenant), "/")))
	tenant.Reconcile(1)
	s.Expect(tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonDataMissing)).To(ContainSubstring("#2"))
}
