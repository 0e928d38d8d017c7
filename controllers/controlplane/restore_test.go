package controlplane_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// transferOf spells out status.storage.transfer.
func transferOf(tenant *testenv.Tenant) func() string {
	return func() string {
		transfer := tenant.Current().Status.Storage.Transfer
		if transfer != nil {
			return fmt.Sprint(transfer.Kind, " ", transfer.Phase, " ", transfer.DataStoreName)
		}
		return ""
	}
}

// backedUpTenant serves on an etcd of its own, and has a ConfigMap named after that its backup lacks.
func backedUpTenant(t *testing.T) (tenant *testenv.Tenant, objects *testenv.Server, backup hangarv1.Location) {
	s := env.NewSite(t)
	objects, destination := s.ObjectStore()
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant = testenv.DraftOn(s, "demo", store).Apply().Serve()
	backup = testenv.BackUp(tenant, "first", destination)
	s.Expect(tenant.Admin().Create(t.Context(), configMap("after"))).To(Succeed())
	return tenant, objects, backup
}

// beforeDownloads has each of the manager's downloads from the object store wait for a function.
func beforeDownloads(s *testenv.Site, objects *testenv.Server, wait func(context.Context)) {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: objects.Address.String()})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet {
			wait(request.Context())
		}
		forward.ServeHTTP(w, request)
	}))
	s.T.Cleanup(func() {
		s.StopManager()
		proxy.Close()
	})
	s.Network.Route(objects.Address.String(), proxy.Listener.Addr().(*net.TCPAddr).Port)
}

func TestARestoreThatEndsBeforeItErasesLeavesTheDataServing(t *testing.T) {
	tenant, _, backup := backedUpTenant(t)
	s := tenant.Site

	t.Log("The backup goes while the pods stop, and the restore is withdrawn.")
	doomed := alter(s, backup, ".doomed", func(content []byte) []byte { return content })
	restoreFrom(tenant, doomed)
	tenant.AwaitReplicas(0)
	opened, file := testenv.OpenBucket(s, doomed)
	s.Expect(opened.Delete(t.Context(), file.Path)).To(Succeed())
	tenant.StopPod()
	tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonDestinationFails)
	s.Expect(transferOf(tenant)()).To(HavePrefix("Restore Verifying"))
	s.Patch(tenant.Plane, `{"spec": {"restore": null}}`)
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())

	t.Log("An edit that withdraws it counts, even if it also makes the spec invalid.")
	restoreFrom(tenant, backup)
	tenant.AwaitReplicas(0)
	s.Patch(tenant.Plane, `{"spec": {"restore": null, "version": "v1.99.0"}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	s.Expect(hasConfigMap(tenant, "after")).To(BeTrue())
}

func TestLongARestoreOutlastsRefreshesOfItsSecret(t *testing.T) {
	tenant, objects, backup := backedUpTenant(t)
	var refreshes, cutShort atomic.Int32
	beforeDownloads(tenant.Site, objects, func(ctx context.Context) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Namespace, Name: backup.SecretName}}
		refresh := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"stringData": {"refreshed": "%d"}}`, refreshes.Add(1)))
		_ = tenant.Client.Patch(ctx, secret, refresh) // the test reads the Secret at its end
		// The download goes on once the manager has had some passes to take that in.
		for until := tenant.Passes() + 2; tenant.Passes() < until && ctx.Err() == nil; {
			wake := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {"test.example/wake": "%d"}}}`, tenant.Passes()))
			_ = tenant.Client.Patch(ctx, tenant.Plane.DeepCopy(), wake) // it is repeated
			time.Sleep(50 * time.Millisecond)
		}
		if ctx.Err() != nil {
			cutShort.Add(1)
		}
	})
	restoreFrom(tenant, backup)
	tenant.Ride()
	tenant.Expect(hasConfigMap(tenant, "after")).To(BeFalse())
	tenant.Expect(tenant.Secret(backup.SecretName).Data).To(HaveKeyWithValue("refreshed", BeEquivalentTo(fmt.Sprint(refreshes.Load()))))
	tenant.Expect(cutShort.Load()).To(BeZero())
}

func TestPausingStopsARestore(t *testing.T) {
	tenant, objects, backup := backedUpTenant(t)
	var downloads atomic.Int32
	beforeDownloads(tenant.Site, objects, func(ctx context.Context) {
		downloads.Add(1)
		<-ctx.Done()
		downloads.Add(-1)
	})
	restoreFrom(tenant, backup)
	tenant.Eventually(downloads.Load).Should(BeEquivalentTo(1))
	tenant.Patch(tenant.Cluster, `{"spec": {"paused": true}}`)
	tenant.AwaitCondition(clusterv1.PausedCondition, isTrue, clusterv1.PausedReason)
	// Well before the download would time out by itself.
	tenant.Eventually(downloads.Load).WithTimeout(15 * time.Second).Should(BeZero())
	tenant.Patch(tenant.Cluster, `{"spec": {"paused": false}}`)
	tenant.Eventually(downloads.Load).Should(BeEquivalentTo(1))
}

func TestOnlyARestoreThatOldWorkersCanReachRaisesTheRevision(t *testing.T) {
	original, _, backup := backedUpTenant(t)
	s := original.Site
	original.StopPod()
	revisionAfterRestoreAt := func(name, address string, identity v1alpha2.RestoreIdentity) int64 {
		store, admin := testenv.ExternalEtcd(s, &testenv.Server{})
		tenant := testenv.DraftOn(s, name, store)
		tenant.Plane.Spec.Restore = &v1alpha2.Restore{Source: backup, Identity: identity}
		tenant.Apply().Allocate(address)
		tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
		return must(admin.Get(t.Context(), "any")).Header.Revision
	}
	s.Expect(revisionAfterRestoreAt("clone", "192.0.2.11", v1alpha2.IdentityNew)).To(BeNumerically("<", 1000))
	s.Expect(revisionAfterRestoreAt("moved", "192.0.2.12", v1alpha2.IdentityKeep)).To(BeNumerically(">", 10_000))
}

func TestASecretThatIsNoLongerNamedIsNoLongerWatched(t *testing.T) {
	s := env.NewSite(t)
	var watches atomic.Int32
	s.Wrap = func(next http.RoundTripper) http.RoundTripper {
		return testenv.RoundTripper(func(request *http.Request) (*http.Response, error) {
			if query := request.URL.Query(); query.Has("watch") && strings.Contains(query.Get("fieldSelector"), "named-") {
				watches.Add(1)
				context.AfterFunc(request.Context(), func() { watches.Add(-1) })
			}
			return next.RoundTrip(request)
		})
	}
	s.StartManager()
	tenant := s.Draft("demo").Apply()
	for _, name := range []string{"named-1", "named-2", "named-3"} {
		restoreFrom(tenant, hangarv1.Location{URL: "s3://bucket/file", SecretName: name, EncryptionSecretName: name})
		s.Expect(tenant.AwaitStall(v1alpha2.ReasonSecretMissing)).To(ContainSubstring(name))
		tenant.Reconcile(1)
		s.Eventually(watches.Load).Should(BeEquivalentTo(1))
	}
}

func TestAnUnexpectedErrorIsCountedAndTriedAgain(t *testing.T) {
	s := env.NewSite(t)
	isBroken := s.FailWrites(func(request *http.Request) bool { return strings.Contains(request.URL.Path, "/services/") })
	isBroken.Store(true)
	before := s.FailedPasses()
	tenant := s.Draft("demo").Apply()
	s.Expect(tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isFalse, v1alpha2.ReasonRequestFailed)).To(ContainSubstring("a broken wire"))
	s.Eventually(s.FailedPasses).Should(BeNumerically(">", before+3))
	isBroken.Store(false)
	tenant.AwaitCondition(v1alpha2.EndpointAllocatedCondition, isFalse, v1alpha2.ReasonWaitingForLoadBalancer)
}
