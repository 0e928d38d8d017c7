package controlplane_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

// watchConfigMaps runs an informer for the rest of the test, and returns what it holds.
func watchConfigMaps(tenant *testenv.Tenant) func() []string {
	factory := informers.NewSharedInformerFactoryWithOptions(must(kubernetes.NewForConfig(tenant.AdminConfig())), 0, informers.WithNamespace("default"))
	informer := factory.Core().V1().ConfigMaps().Informer()
	factory.Start(tenant.T.Context().Done())
	tenant.Eventually(informer.HasSynced).Should(BeTrue())
	return informer.GetStore().ListKeys
}

// keepWriting creates numbered ConfigMaps until it is stopped, and then gives those that were acknowledged.
func keepWriting(tenant *testenv.Tenant) (stop func() []string) {
	writer := must(kubernetes.NewForConfig(tenant.AdminConfig())).CoreV1().ConfigMaps("default")
	ctx, cancel := context.WithCancel(tenant.T.Context())
	acknowledged := make(chan []string, 1)
	go func() {
		var names []string
		for i := 0; ctx.Err() == nil; i++ {
			if written, err := writer.Create(ctx, configMap(fmt.Sprint("numbered-", i)), metav1.CreateOptions{}); err == nil {
				names = append(names, written.Name)
			}
			time.Sleep(20 * time.Millisecond)
		}
		acknowledged <- names
	}()
	return func() []string { cancel(); return <-acknowledged }
}

func putMany(s *testenv.Site, admin *clientv3.Client, count int, key func(int) string) {
	var group errgroup.Group
	group.SetLimit(64)
	for i := range count {
		group.Go(func() error {
			_, err := admin.Put(s.T.Context(), key(i), "")
			return err
		})
	}
	s.Expect(group.Wait()).To(Succeed())
}

func awaitSettledOn(tenant *testenv.Tenant, store *hangarv1.DataStore) {
	tenant.T.Helper()
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	tenant.Eventually(func() []string { return plane.DataStoresOf(tenant.Current()) }).Should(ConsistOf(store.Name))
	tenant.Expect(tenant.Current().Status.DataStoreName).To(Equal(store.Name))
}

func TestLongMigrationThroughEveryDriverLosesNoWrite(t *testing.T) {
	s := env.NewSite(t)
	s.SetDefaultEventuallyTimeout(5 * time.Minute) // the ballast goes into SQL one key at a time
	first, firstAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	last, lastAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	postgres, maria := s.Database(&testenv.Server{}, hangarv1.DriverPostgreSQL), s.Database(&testenv.Server{}, hangarv1.DriverMySQL)
	s.Create(postgres, maria)
	putMany(s, firstAdmin, 100_000, func(int) string { return "ahead" })
	tenant := testenv.DraftOn(s, "demo", first).Apply().Serve()
	prefix := dataPrefix(tenant)
	// More than one page of names, and in an order on which the databases disagree.
	putMany(s, firstAdmin, 10_500, func(i int) string { return fmt.Sprintf("%sballast/%c%d", prefix, "aB_-"[i%4], i) })
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "leased"}})).To(Succeed())
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "marker"}})).To(Succeed())
	informed, stopWriting := watchConfigMaps(tenant), keepWriting(tenant)

	for _, store := range []*hangarv1.DataStore{postgres, maria, last} {
		t.Log("To", store.Name)
		s.Patch(tenant.Plane.DeepCopy(), `{"spec": {"dataStoreName": "`+store.Name+`"}}`)
		tenant.AwaitReplicas(0)
		tenant.StopPod()
		s.Eventually(func() string {
			tenant.Reconcile(1) // a copy into etcd can begin and end between two passes of the manager's own
			return tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isTrue, v1alpha2.ReasonMigrating)
		}).Should(MatchRegexp(`Keys copied: [1-9]`))
		s.StopManager()
		s.Expect(tenant.Current().Status.DataStoreName).NotTo(Equal(store.Name), "the manager was stopped halfway")
		s.StartManager()
		tenant.Ride()
		awaitSettledOn(tenant, store)
		s.Expect(tenant.Admin().Create(t.Context(), configMap("on-"+store.Name))).To(Succeed())
		s.Eventually(informed).Should(ContainElement("default/on-" + store.Name))
	}

	acknowledged := stopWriting()
	var stored corev1.ConfigMapList
	s.Expect(tenant.Admin().List(t.Context(), &stored, client.InNamespace("default"))).To(Succeed())
	names := map[string]bool{}
	for _, object := range stored.Items {
		names[object.Name] = true
	}
	s.Expect(acknowledged).To(And(Not(BeEmpty()), HaveEach(BeKeyOf(names))))
	testenv.InTenant(tenant, "default", "marker", &corev1.Secret{})
	s.Expect(countKeys(s, lastAdmin, prefix+"ballast/")).To(BeEquivalentTo(10_500))
	lease := must(lastAdmin.Get(t.Context(), prefix+"events/default/leased")).Kvs[0].Lease
	s.Expect(must(lastAdmin.TimeToLive(t.Context(), clientv3.LeaseID(lease))).TTL).To(BeNumerically("~", 3600, 400))
	s.Expect(countKeys(s, firstAdmin, prefix)).To(BeZero(), "the source is erased once the target serves")
}

// everyKeyOf gives the values under a prefix, and their revisions.
func everyKeyOf(s *testenv.Site, admin *clientv3.Client, prefix string) (values map[string]string, revisions map[string]int64) {
	values, revisions = map[string]string{}, map[string]int64{}
	for _, entry := range must(admin.Get(s.T.Context(), prefix, clientv3.WithPrefix())).Kvs {
		values[string(entry.Key)], revisions[string(entry.Key)] = string(entry.Value), entry.ModRevision
	}
	return values, revisions
}

// churn rewrites and deletes keys that no API server reads, until it is stopped.
func churn(s *testenv.Site, admin *clientv3.Client, prefix string) (stop func()) {
	ctx, cancel := context.WithCancel(s.T.Context())
	var group sync.WaitGroup
	group.Go(func() {
		for random := planetest.Random(); ctx.Err() == nil; time.Sleep(time.Millisecond) {
			key := fmt.Sprint(prefix, "ballast/", random.IntN(3000))
			must(admin.Do(s.T.Context(), planetest.Pick(random, clientv3.OpPut(key, fmt.Sprint(random.Int())), clientv3.OpDelete(key))))
		}
	})
	stop = func() {
		cancel()
		group.Wait()
	}
	s.T.Cleanup(stop)
	return stop
}

func TestAMigrationBetweenEtcdsServesUntilTheSwitch(t *testing.T) {
	s := env.NewSite(t)
	source, sourceAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	target, targetAdmin := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", source).Apply().Serve()
	prefix := dataPrefix(tenant)
	putMany(s, sourceAdmin, 3000, func(i int) string { return fmt.Sprint(prefix, "ballast/", i) })
	informed, stopWriting, stopChurning := watchConfigMaps(tenant), keepWriting(tenant), churn(s, sourceAdmin, prefix)

	t.Log("The keys are in the target before the pods are told to stop.")
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
	tenant.AwaitReplicas(0)
	s.Expect(countKeys(s, targetAdmin, prefix+"clusterroles/")).To(Equal(countKeys(s, sourceAdmin, prefix+"clusterroles/")))

	t.Log("What is written until they have gone follows, although the manager is away.")
	s.StopManager()
	s.Expect(tenant.Admin().Create(t.Context(), configMap("late"))).To(Succeed())
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "leased"}})).To(Succeed())
	putMany(s, sourceAdmin, 20_000, func(int) string { return "another tenant's" })
	stopChurning()
	tenant.StopPod()
	early := must(targetAdmin.Get(t.Context(), prefix+"clusterroles/view")).Kvs[0].ModRevision
	s.StartManager()
	tenant.AwaitReplicas(1)
	values, revisions := everyKeyOf(s, sourceAdmin, prefix)
	copies, copiesRevisions := everyKeyOf(s, targetAdmin, prefix)
	s.Expect(copies).To(Equal(values))
	for key, revision := range revisions {
		s.Expect(copiesRevisions[key]).To(BeNumerically(">", revision), "the resourceVersion of %s", key)
	}
	s.Expect(copiesRevisions[prefix+"clusterroles/view"]).To(Equal(early), "only the changes are copied with the API down")
	s.Expect(must(targetAdmin.Get(t.Context(), prefix+"events/default/leased")).Kvs[0].Lease).NotTo(BeZero())

	tenant.RunPod()
	awaitSettledOn(tenant, target)
	s.Expect(tenant.Admin().Create(t.Context(), configMap("afterwards"))).To(Succeed())
	acknowledged := stopWriting()
	s.Expect(acknowledged).NotTo(BeEmpty())
	for _, name := range append(acknowledged, "late", "afterwards") {
		s.Eventually(informed).Should(ContainElement("default/" + name))
	}

	t.Log("If the changes have been compacted meanwhile, the source is asked to serve for another copy.")
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+source.Name+`"}}`)
	tenant.AwaitReplicas(0)
	s.StopManager()
	s.Expect(tenant.Admin().Create(t.Context(), configMap("compacted"))).To(Succeed())
	putMany(s, targetAdmin, 2, func(int) string { return "another tenant's" })
	must(targetAdmin.Compact(t.Context(), must(targetAdmin.Get(t.Context(), "any")).Header.Revision))
	tenant.StopPod()
	stopped := tenant.Deployment().Generation
	s.StartManager()
	s.Eventually(func() string { return tenant.Current().Status.DataStoreName }).Should(Equal(source.Name))
	s.Eventually(tenant.Deployment).Should(HaveField("Generation", stopped+3), "it is scaled up, down and up")
	s.Expect(countKeys(s, sourceAdmin, prefix+"configmaps/default/compacted")).To(BeEquivalentTo(1))
}

func TestLongAFailedMigrationLeavesTheSourceServing(t *testing.T) {
	s := env.NewSite(t)
	sourceServer, targetServer := &testenv.Server{}, &testenv.Server{}
	source, admin := testenv.ExternalEtcd(s, sourceServer)
	target := s.Database(targetServer, hangarv1.DriverPostgreSQL)
	alias := s.Database(&testenv.Server{}, hangarv1.DriverEtcd)
	alias.Spec = source.Spec
	s.Create(target, alias)
	tenant := testenv.DraftOn(s, "demo", source)
	tenant.Plane.Spec.DeletionPolicy = "Retain"
	tenant.Apply().Serve()
	s.Expect(tenant.Admin().Create(t.Context(), configMap("marker"))).To(Succeed())
	moveTo := func(store *hangarv1.DataStore) {
		s.Patch(tenant.Plane.DeepCopy(), `{"spec": {"dataStoreName": "`+store.Name+`"}}`)
	}

	t.Log("A second name for the same database is refused before the API goes down.")
	moveTo(alias)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonMigrationFailed)).To(ContainSubstring("one database"))
	tenant.Reconcile(2)
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))
	testenv.InTenant(tenant, "default", "marker", &corev1.ConfigMap{})

	t.Log("A key that the target cannot take fails the copy.")
	unfit := dataPrefix(tenant) + "ballast/\xff"
	must(admin.Put(t.Context(), unfit, ""))
	moveTo(target)
	tenant.Ride()
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonMigrationFailed)).To(ContainSubstring("ballast"))
	tenant.AwaitCondition(clusterv1.AvailableCondition, isTrue, clusterv1.AvailableReason)
	s.Expect(tenant.Admin().Create(t.Context(), configMap("between"))).To(Succeed())

	t.Log("It is tried again on request. The old login is shut before the copy.")
	files := pki.Files(tenant.Secret("demo-hangar-datastore").Data)
	stray := must(etcd.Dial(s.Network, []string{sourceServer.Address.URL()}, datastore.Connection{Files: files}.Credential()))
	defer func() { _ = stray.Close() }()
	must(stray.Delete(t.Context(), unfit))
	s.Patch(tenant.Plane.DeepCopy(), `{"metadata": {"annotations": {"`+v1alpha2.RetryAnnotation+`": "1"}}}`)
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	tenant.AwaitReplicas(1)
	s.Expect(stray.Put(t.Context(), unfit, "")).Error().To(MatchError(ContainSubstring("permission denied")))
	s.Expect(countKeys(s, admin, dataPrefix(tenant))).NotTo(BeZero(), "the source is kept until the target serves")
	tenant.RunPod()
	awaitSettledOn(tenant, target)
	testenv.InTenant(tenant, "default", "between", &corev1.ConfigMap{})

	t.Log("A revision beyond etcd's reach waits for consent.")
	tenant.StopPod()
	s.Expect(openAs(tenant, targetServer)(dataPrefix(tenant)[1:len(dataPrefix(tenant))-1], "kine; UPDATE kine SET id = id + 9000000 WHERE id = (SELECT MAX(id) FROM kine)")).To(Succeed())
	moveTo(source)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonRevisionTooLow)).To(ContainSubstring("restart every kubelet"))
	s.Patch(tenant.Plane.DeepCopy(), `{"metadata": {"annotations": {"`+v1alpha2.AcceptLowerRevisionAnnotation+`": "`+source.Name+`"}}}`)
	s.Eventually(func() string { return tenant.Current().Status.DataStoreName }).Should(Equal(source.Name))
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	testenv.InTenant(tenant, "default", "marker", &corev1.ConfigMap{})
}

func TestLongAMigrationWaitsForAMySQLSessionThatItMayNotEnd(t *testing.T) {
	s, server := env.NewSite(t), &testenv.Server{MayNotKill: true}
	source := s.Database(server, hangarv1.DriverMySQL)
	s.Create(source)
	target, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := testenv.DraftOn(s, "demo", source)
	tenant.Plane.Spec.DataStoreSchema = "demo"
	tenant.Apply().Serve()
	mark(tenant)
	open, lingering := openAs(tenant, server), connectAs(tenant, server)("demo")
	s.Expect(lingering.PingContext(t.Context())).To(Succeed())

	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	s.Eventually(func() error { return open("demo", "kine") }).Should(MatchError(ContainSubstring("denied")))
	s.Consistently(func() int32 { return *tenant.Deployment().Spec.Replicas }, time.Second).Should(BeZero(), "the session could still write")
	s.Expect(lingering.Close()).To(Succeed())
	tenant.AwaitReplicas(1)
	tenant.RunPod()
	awaitSettledOn(tenant, target)
	expectMarked(tenant)
}
