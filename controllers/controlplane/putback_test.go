package controlplane_test

import (
	"fmt"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// dumps each put the table back with its counter, as loading a real one does.
var dumps = map[hangarv1.Driver]struct{ dump, load []string }{
	hangarv1.DriverPostgreSQL: {
		dump: []string{"CREATE TABLE dump AS SELECT * FROM kine"},
		load: []string{"TRUNCATE kine", "INSERT INTO kine SELECT * FROM dump", "SELECT setval(pg_get_serial_sequence('kine', 'id'), (SELECT MAX(id) FROM kine))"},
	},
	hangarv1.DriverMySQL: {
		dump: []string{"CREATE TABLE dump LIKE kine", "INSERT INTO dump SELECT * FROM kine"},
		load: []string{"TRUNCATE kine", "INSERT INTO kine SELECT * FROM dump"},
	},
}

// runSQL runs statements in the database demo, with the tenant's login.
func runSQL(tenant *testenv.Tenant, server *testenv.Server, statements ...string) {
	db := connectAs(tenant, server)("demo")
	for _, statement := range statements {
		must(db.ExecContext(tenant.T.Context(), statement))
	}
	tenant.Expect(db.Close()).To(Succeed())
}

func TestLongOneTenantsDatabaseThatIsPutBackIsRaised(t *testing.T) {
	for driver, sql := range dumps {
		t.Run(string(driver), func(t *testing.T) {
			s, server := env.NewSite(t), &testenv.Server{}
			_, destination := s.ObjectStore()
			store := s.Database(server, driver)
			s.Create(store)
			tenant := testenv.DraftOn(s, "demo", store)
			tenant.Plane.Spec.DataStoreSchema = "demo"
			tenant.Apply().Serve()
			create := func(name string) (revision int) {
				s.Expect(tenant.Admin().Create(t.Context(), configMap(name))).To(Succeed())
				return must(strconv.Atoi(testenv.InTenant(tenant, "default", name, &corev1.ConfigMap{}).ResourceVersion))
			}
			goBack := func(whileAsleep func()) {
				t.Helper()
				seen := 0
				for i := range 50 {
					seen = create(fmt.Sprint("lost-", i))
				}
				s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
				tenant.AwaitReplicas(0)
				tenant.StopPod()
				runSQL(tenant, server, sql.load...)
				whileAsleep()
				s.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
				tenant.AwaitReplicas(1)
				tenant.RunPod()
				expectMarked(tenant)
				s.Expect(hasConfigMap(tenant, "lost-0")).To(BeFalse())
				s.Expect(create("later")).To(BeNumerically(">", seen))
			}
			mark(tenant)
			testenv.BackUp(tenant, "first", destination)
			runSQL(tenant, server, sql.dump...)
			goBack(func() {})

			t.Log("A migration takes along how far the watchers had come, and that a restore has been undone.")
			restoreAs(tenant, v1alpha2.Restore{BackupName: "first"})
			tenant.Ride()
			tenant.AwaitCondition(v1alpha2.RestoredCondition, isTrue, v1alpha2.ReasonRestored)
			target := s.Database(&testenv.Server{}, driver)
			s.Create(target)
			goBack(func() {
				s.Patch(tenant.Plane, `{"spec": {"dataStoreName": "`+target.Name+`"}}`)
				s.Eventually(tenant.Current).Should(HaveField("Status.DataStoreName", target.Name))
			})
			tenant.AwaitCondition(v1alpha2.RestoredCondition, isFalse, v1alpha2.ReasonRestoredBefore)
		})
	}
}
