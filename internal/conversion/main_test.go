package conversion_test

import (
	"flag"
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var (
	slow   = flag.Bool("slow", false, "Tries every fault at every write.")
	env    *testenv.Environment
	isGone = MatchError(apierrors.IsNotFound, "IsNotFound")
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newSite has Kamaji's real CRDs, and a store of Kamaji's.
func newSite(t *testing.T, driver hangarv1.Driver) (*testenv.Site, *testenv.KamajiStore) {
	env.InstallKamajisCRDs(t)
	s := env.NewSite(t)
	return s, s.KamajiStore(&testenv.Server{}, driver)
}

func recordOf(tenant *testenv.Tenant) plane.Record {
	return must(plane.ReadRecord(tenant.Current().Annotations))
}

func ask(tenant *testenv.Tenant, store string) {
	tenant.T.Helper()
	tenant.Patch(tenant.Plane.DeepCopy(), `{"spec": {"engine": "Builtin", "dataStoreName": "`+store+`"}}`)
}

func deploymentOf(tenant *testenv.Tenant) *appsv1.Deployment {
	tenant.T.Helper()
	return testenv.Await(tenant.Site, tenant.Plane.Name, &appsv1.Deployment{})
}

// keysUnder gives an etcd's values, by their keys without that prefix.
func keysUnder(s *testenv.Site, root *clientv3.Client, prefix string) map[string]string {
	values := map[string]string{}
	for _, entry := range must(root.Get(s.T.Context(), prefix, clientv3.WithPrefix())).Kvs {
		values[string(entry.Key[len(prefix):])] = string(entry.Value)
	}
	return values
}

func kamajisPrefix(tenant *testenv.Tenant) string {
	return fmt.Sprint("/", tenant.KamajisSchema(), "/")
}

func hangarsPrefix(tenant *testenv.Tenant) string {
	return fmt.Sprint("/", plane.GeneratedPrefix, recordOf(tenant).Storage, "/")
}
