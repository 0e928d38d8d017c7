package controlplane_test

import (
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func countKeys(s *testenv.Site, admin *clientv3.Client, prefix string) int64 {
	return must(admin.Get(s.T.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Count
}

func TestExternalEtcd(t *testing.T) {
	s := env.NewSite(t)
	server := &testenv.Server{}
	store := s.Database(server, hangarv1.DriverEtcd)
	ca := &store.Spec.TLSConfig.CertificateAuthority
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "etcd-ca"}, Data: pki.Files{"ca.crt": ca.Certificate.Content}}
	ca.Certificate = hangarv1.Value{SecretReference: &hangarv1.SecretReference{Namespace: s.Namespace, Name: secret.Name, KeyPath: "ca.crt"}}
	store.Spec.AllowedNamespaces = []string{"other", "tes"}
	s.Create(store)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonSecretMissing)
	s.Create(secret)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonDataStoreUnsafe)

	admin := testenv.RootOf(s, server)
	s.Expect(etcd.EnableAuth(s.T.Context(), admin)).To(Succeed())
	s.Patch(store, `{"metadata": {"annotations": {"test.example/wake": "1"}}}`)
	events, eventsAdmin := testenv.ExternalEtcd(s, &testenv.Server{CA: server.CA})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.DataStoreSchema, tenant.Plane.Spec.DataStoreUsername = "Chosen-name", "chosen_user"
	tenant.Plane.Spec.DataStoreOverrides = []v1alpha2.DataStoreOverride{{Resource: "/events", DataStore: events.Name}}
	tenant.Apply().AwaitStall(v1alpha2.ReasonNamespaceNotAllowed)
	s.Patch(store, `{"spec": {"allowedNamespaces": ["test-*"]}}`)
	tenant.Serve()
	s.Expect(tenant.Current().Annotations).To(HaveKeyWithValue(clusterctlv1.BlockMoveAnnotation, ContainSubstring("another address")))
	s.Patch(tenant.Plane, `{"spec": {"network": {"serviceAddress": "`+testenv.Address+`"}}}`)
	s.Eventually(func() map[string]string { return tenant.Current().Annotations }).ShouldNot(HaveKey(clusterctlv1.BlockMoveAnnotation))

	t.Log("Events go to their own store.")
	s.Expect(tenant.Admin().Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "one"}})).To(Succeed())
	s.Expect(countKeys(s, eventsAdmin, "/Chosen-name/events/default/one")).To(BeEquivalentTo(1))
	s.Expect(countKeys(s, admin, "/Chosen-name/events/")).To(BeZero())
	s.Expect(must(admin.UserList(t.Context())).Users).To(ConsistOf("root", HavePrefix("chosen_user.")))

	t.Log("Names that are taken, or that would leave data behind, are refused.")
	for name, names := range map[string][2]string{"schema": {"Chosen-name", ""}, "user": {"", "chosen_user"}} {
		other := testenv.DraftOn(s, name, store)
		other.Plane.Spec.DataStoreSchema, other.Plane.Spec.DataStoreUsername = names[0], names[1]
		other.Apply().AwaitStall(v1alpha2.ReasonStorageTaken)
		testenv.DeleteTenant(other)
	}
	s.Patch(tenant.Plane, `{"spec": {"dataStoreSchema": "another"}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.dataStoreSchema"))
	s.Patch(tenant.Plane, `{"spec": {"dataStoreSchema": null, "dataStoreOverrides": [{"resource": "/pods", "dataStore": "`+events.Name+`"}]}}`)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)).To(ContainSubstring("spec.dataStoreOverrides"))
	s.Patch(tenant.Plane, `{"spec": {"dataStoreOverrides": [{"resource": "/events", "dataStore": "`+events.Name+`"}]}}`)
	tenant.AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(1))

	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "copy-hangar-keys"}, Data: tenant.Secret("demo-hangar-keys").Data})
	twin := testenv.DraftOn(s, "copy", store)
	twin.Plane.Spec.DataStoreOverrides = tenant.Plane.Spec.DataStoreOverrides
	s.Expect(twin.Apply().AwaitStall(v1alpha2.ReasonStorageTaken)).To(ContainSubstring("same keys"))
	testenv.DeleteTenant(twin)
	s.Expect(countKeys(s, admin, "/Chosen-name/")).NotTo(BeZero())

	t.Log("A new CA reaches the tenant in one rollout.")
	testenv.Edit(s, secret, func(secret *corev1.Secret) {
		secret.Data["ca.crt"] = append(server.CA.Bundle(), must(pki.NewAuthority("next", time.Now())).Bundle()...)
	})
	s.Eventually(func() []byte { return tenant.Secret("demo-hangar-datastore").Data[datastore.CAFile] }).Should(Equal(secret.Data["ca.crt"]))
	tenant.Reconcile(2)
	s.Expect(tenant.Deployment().Generation).To(BeEquivalentTo(2))

	t.Log("A cluster whose keys have gone from under its claim does not start empty.")
	tenant.StopPod()
	must(admin.Delete(t.Context(), "/Chosen-name/", clientv3.WithPrefix()))
	tenant.Reconcile(1)
	tenant.AwaitStall(v1alpha2.ReasonDataMissing)

	t.Log("A full store still lets a tenant go.")
	must(etcdserverpb.NewMaintenanceClient(admin.ActiveConnection()).Alarm(t.Context(), &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: 1}))
	testenv.DeleteTenant(tenant)
	s.Expect(countKeys(s, admin, "/") + countKeys(s, eventsAdmin, "/") + countKeys(s, admin, "hangar/claims/Chosen-name")).To(BeZero())
}

func TestAnSQLTenantGetsNoCertificateThatAnEtcdWouldTake(t *testing.T) {
	s, server := env.NewSite(t), &testenv.Server{}
	sibling, admin := testenv.ExternalEtcd(s, server)
	must(admin.UserAddWithOptions(t.Context(), "operator", "", &clientv3.UserAddOptions{NoPassword: true}))
	store := s.Database(&testenv.Server{CA: server.CA}, hangarv1.DriverPostgreSQL)
	store.Spec.TLSConfig.CertificateAuthority = sibling.Spec.TLSConfig.CertificateAuthority
	s.Create(store)
	apply := func(user string) *testenv.Tenant {
		tenant := testenv.DraftOn(s, user, store)
		tenant.Plane.Spec.DataStoreUsername = user
		return tenant.Apply()
	}
	for _, user := range []string{"operator", etcd.RootUser} {
		s.Expect(apply(user).AwaitStall(v1alpha2.ReasonStorageTaken)).To(ContainSubstring("same CA"))
	}

	t.Log("While the etcd cannot say, no name counts as free.")
	server.Process.Stop()
	waiting := apply("free")
	s.Eventually(func() string { return fixtures.Describe(waiting.Current().Status.Conditions) }).Should(ContainSubstring(sibling.Name + " may have the same CA"))
	s.Delete(sibling)
	waiting.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
}

func TestEventsKeepTheirStoreUntilThePodsHaveLeftIt(t *testing.T) {
	s, server := env.NewSite(t), &testenv.Server{}
	store, _ := testenv.ExternalEtcd(s, server)
	former, formerAdmin := testenv.ExternalEtcd(s, &testenv.Server{CA: server.CA})
	next, _ := testenv.ExternalEtcd(s, &testenv.Server{CA: server.CA})
	tenant := testenv.DraftOn(s, "demo", store)
	tenant.Plane.Spec.DataStoreOverrides = []v1alpha2.DataStoreOverride{{Resource: "/events", DataStore: former.Name}}
	tenant.Apply().Serve().AwaitCondition(v1alpha2.ReconcilingCondition, isFalse, "Settled")
	keepEventsIn := func(name string) {
		s.Patch(tenant.Plane, `{"spec": {"dataStoreOverrides": [{"resource": "/events", "dataStore": "`+name+`"}]}}`)
	}
	expectFormerInUse := func(event string) {
		tenant.Reconcile(2)
		s.Expect(tenant.Admin().Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: event}})).To(Succeed())
		s.Expect(countKeys(s, formerAdmin, dataPrefix(tenant)+"events/default/"+event)).To(BeEquivalentTo(1))
	}

	keepEventsIn("misspelt")
	tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonDataStoreNotFound)
	expectFormerInUse("beside-a-slip")

	keepEventsIn(next.Name)
	s.Eventually(func() int64 { return tenant.Deployment().Generation }).Should(BeEquivalentTo(2))
	expectFormerInUse("before-the-rollout")

	tenant.RunPod()
	s.Eventually(func() []string { return plane.DataStoresOf(tenant.Current()) }).Should(ConsistOf(store.Name, next.Name))
	s.Expect(countKeys(s, formerAdmin, "/")).To(BeZero())
}

// connectAs connects with a tenant's own login, to any database.
func connectAs(tenant *testenv.Tenant, server *testenv.Server) func(database string) *sql.DB {
	endpoint := string(tenant.Secret(tenant.Plane.Name + "-hangar-datastore").Data[datastore.KineFile])
	secure := must(pki.Credential{CA: server.CA.Bundle()}.TLS())
	secure.ServerName = server.Address.Host
	return func(database string) *sql.DB {
		if address, isMySQL := strings.CutPrefix(endpoint, "mysql://"); isMySQL {
			config := must(mysql.ParseDSN(address))
			config.DBName, config.TLS = database, secure
			return sql.OpenDB(must(mysql.NewConnector(config)))
		}
		config := must(pgx.ParseConfig(must(url.Parse(endpoint)).String()))
		config.Database, config.TLSConfig = database, secure
		return stdlib.OpenDB(*config)
	}
}

// openAs reads from kine's table or the claims, with a tenant's own login.
func openAs(tenant *testenv.Tenant, server *testenv.Server) func(database, table string) error {
	connect := connectAs(tenant, server)
	return func(database, table string) error {
		db := connect(database)
		_, err := db.ExecContext(tenant.T.Context(), "SELECT COUNT(*) FROM "+table)
		return errors.Join(err, db.Close())
	}
}

// countConnections opens connections with a tenant's login until one is refused.
func countConnections(tenant *testenv.Tenant, server *testenv.Server, database string) (count int) {
	db := connectAs(tenant, server)(database)
	defer func() { _ = db.Close() }()
	for ; ; count++ {
		connection, err := db.Conn(tenant.T.Context())
		if err != nil {
			return count
		}
		defer func() { _ = connection.Close() }()
	}
}

// expectNoLeaderAfterASleep stops a cluster that has leaders, and starts it again.
func expectNoLeaderAfterASleep(tenant *testenv.Tenant) {
	tenant.T.Helper()
	leases := []string{"kube-controller-manager", "kube-scheduler", "someone-elses"}
	for _, name := range leases {
		tenant.Expect(tenant.Admin().Create(tenant.T.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}})).To(Succeed())
	}
	tenant.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	tenant.Eventually(func() *int32 { return tenant.Current().Status.Replicas }).Should(HaveValue(BeZero()))
	tenant.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
	tenant.AwaitReplicas(1)
	tenant.RunPod()

	for _, name := range leases {
		err := tenant.Admin().Create(tenant.T.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}})
		if name == "someone-elses" {
			tenant.Expect(err).To(MatchError(apierrors.IsAlreadyExists, "IsAlreadyExists"))
		} else {
			tenant.Expect(err).To(Succeed(), "the lease %s is free", name)
		}
	}
}

func TestControllersNeedNotWaitForOldLeases(t *testing.T) {
	expectNoLeaderAfterASleep(env.NewSite(t).Draft("demo").Apply().Serve())
}

func TestSQLTenantsAreKeptApart(t *testing.T) {
	for _, driver := range []hangarv1.Driver{hangarv1.DriverPostgreSQL, hangarv1.DriverMySQL} {
		t.Run(string(driver), func(t *testing.T) {
			s, server := env.NewSite(t), &testenv.Server{}
			store := s.Database(server, driver)
			s.Create(store)
			// As a pattern, the first name would match the second.
			one, two, thief := testenv.DraftOn(s, "one", store), testenv.DraftOn(s, "two", store), testenv.DraftOn(s, "thief", store)
			one.Plane.Spec.DataStoreSchema, two.Plane.Spec.DataStoreSchema, thief.Plane.Spec.DataStoreSchema = "a_b", "a-b", "a_b"
			one.Plane.Spec.Kine.ExtraArgs = []string{"--compact-interval=7m"}
			one.Apply().Serve()
			two.Apply().Allocate(testenv.Address).Deployment()
			s.Expect(one.Container("kine").Args).To(And(ContainElements("--compact-interval=7m", "--datastore-max-open-connections=10"), Not(ContainElement("--compact-interval=5m"))))
			thief.Apply().AwaitStall(v1alpha2.ReasonStorageTaken)
			testenv.DeleteTenant(thief)

			asOne, asTwo := openAs(one, server), openAs(two, server)
			s.Expect(asOne("a_b", "kine")).To(Succeed())
			denied := MatchError(ContainSubstring("denied"))
			s.Expect(asOne("a-b", "kine")).To(denied)
			s.Expect(asTwo("a_b", "kine")).To(denied)
			s.Expect(asOne("hangar", "claims")).To(denied)

			t.Log("A login has a limit on its connections, which follows the store's spec.")
			s.Eventually(func() int { return countConnections(two, server, "a-b") }).Should(Equal(70))
			s.Patch(store, `{"spec": {"sql": {"connectionLimit": 12}}}`)
			s.Eventually(func() int { return countConnections(two, server, "a-b") }).Should(Equal(12))

			expectNoLeaderAfterASleep(one)

			t.Log("A deleted tenant leaves its name free, and its login shut.")
			testenv.DeleteTenant(one)
			s.Expect(asOne("a_b", "kine")).NotTo(Succeed())
			heir := testenv.DraftOn(s, "heir", store)
			heir.Plane.Spec.DataStoreSchema = "a_b"
			heir.Apply().AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)
			s.Expect(openAs(heir, server)("a_b", "kine")).To(MatchError(MatchRegexp("kine.* exist")))

			t.Log("A wrong password shows on the store and on its tenants.")
			testenv.Edit(s, store, func(store *hangarv1.DataStore) { store.Spec.BasicAuth.Password.Content = []byte("wrong-password") })
			s.Expect(heir.AwaitCondition(v1alpha2.DataStoreReadyCondition, isFalse, v1alpha2.ReasonDataStoreRefuses)).NotTo(ContainSubstring("wrong-password"))
		})
	}
}

func TestAStoreThatWasNeverUsedCanBeCorrected(t *testing.T) {
	s := env.NewSite(t)
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DataStoreName = "typo"
	tenant.Apply().AwaitStall(v1alpha2.ReasonDataStoreNotFound)
	s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+store.Name+`"}}`)
	s.Expect(tenant.AwaitCondition(v1alpha2.DataStoreReadyCondition, isTrue, v1alpha2.ReasonClaimed)).To(ContainSubstring(store.Name))

	for field, spec := range map[string]hangarv1.DataStoreSpec{
		"managed or endpoints": {},
		"spec.tlsConfig":       {Endpoints: store.Spec.Endpoints},
		"spec.basicAuth":       {Driver: hangarv1.DriverMySQL, Endpoints: store.Spec.Endpoints},
		"spec.managed":         {Managed: &hangarv1.ManagedEtcd{}, TLSConfig: store.Spec.TLSConfig},
	} {
		s.Expect(s.Client.Create(t.Context(), &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: "bad"}, Spec: spec}, client.DryRunAll)).To(MatchError(ContainSubstring(field)))
	}
}
