//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
)

const (
	countedTenants = 1000
	keysPerTenant  = 100
)

var countedValue = strings.Repeat("x", 1<<10)

// noOwners stands for the management cluster of claims that no control plane has made.
type noOwners struct{}

func (noOwners) Home() types.UID { return "" }

func (noOwners) Gone(context.Context, map[types.UID]string) ([]types.UID, error) { return nil, nil }

func countedKey(tenant, key int) string { return fmt.Sprint("/t", tenant, "/pods/default/", key) }

// addTenants makes their claims, their logins and their keys.
func addTenants(ctx context.Context, store managed.Etcd, root *clientv3.Client) {
	ledger := must(etcd.Open(routeTo(ctx, store.Key(store.Name())), rootAccess(ctx, store), noOwners{}, true))
	defer func() { Expect(ledger.Close()).To(Succeed()) }()
	for i := range countedTenants {
		name := fmt.Sprint("t", i)
		tenant := datastore.Tenant{Schema: name, User: name, Key: []byte(name), Owner: types.UID(name), Name: "bench/" + name}
		Expect(ledger.Claim(ctx, tenant.Place(datastore.ForData))).To(Succeed())
		var puts []clientv3.Op
		for key := range keysPerTenant {
			puts = append(puts, clientv3.OpPut(countedKey(i, key), countedValue))
		}
		must(root.Txn(ctx).Then(puts...).Commit())
	}
}

// writeRate is how many keys 32 writers replace in a second, all over the store.
func writeRate(ctx context.Context, root *clientv3.Client) int {
	const writers, seconds = 32, 3
	var written atomic.Int64
	end := time.Now().Add(seconds * time.Second)
	Expect(inParallel(writers, writers, func(int) (err error) {
		for err == nil && time.Now().Before(end) {
			count := int(written.Add(1))
			_, err = root.Put(ctx, countedKey(count%countedTenants, count/countedTenants%keysPerTenant), countedValue)
		}
		return err
	})).To(Succeed())
	return int(written.Load()) / seconds
}

// filterManager has the manager leave alone the stores that are labelled for another, until the end of the spec.
func filterManager(ctx context.Context) {
	edit := func(ctx context.Context, operation string) {
		must(management.Run(ctx, "kubectl", "--namespace", managerKey.Namespace, "patch", "deployment", managerKey.Name, "--type=json", "--patch=["+operation+"]"))
		must(management.Run(ctx, "kubectl", "--namespace", managerKey.Namespace, "rollout", "status", "deployment", managerKey.Name))
	}
	const first = `"path": "/spec/template/spec/containers/0/args/0"`
	edit(ctx, `{"op": "add", `+first+`, "value": "--watch-filter=bench"}`)
	DeferCleanup(edit, `{"op": "remove", `+first+`}`)
}

// awaitCounting returns once the manager has noticed that a tenant has grown, which it does only after it has read the whole store.
func awaitCounting(ctx context.Context, root *clientv3.Client, tenant int) {
	standing := func() int64 {
		reply := must(root.Get(ctx, fmt.Sprint("hangar/standings/t", tenant)))
		if len(reply.Kvs) == 0 {
			return 0
		}
		return reply.Kvs[0].ModRevision
	}
	before := standing()
	for key := range 4 {
		must(root.Put(ctx, countedKey(tenant, -key-1), strings.Repeat("x", 1<<20)))
	}
	Eventually(ctx, standing).Should(BeNumerically(">", before))
	Eventually(ctx, func() int64 {
		return must(root.Get(ctx, "hangar/standings/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count
	}).Should(BeEquivalentTo(countedTenants))
}

// costOfCounting turns counting off and on in short turns, since a shared machine's speed drifts by more than is to be measured.
func costOfCounting(ctx context.Context) {
	object := managedStore(ctx, "counted", hangarv1.ManagedEtcd{})
	store := managed.Etcd{Store: object.Name}
	giveTo := func(manager string) {
		patch(ctx, admin, object, fmt.Sprintf(`{"metadata": {"labels": {%q: %q}}}`, clusterv1.WatchLabel, manager))
	}
	awaitStore(ctx, store.Store, hangarv1.SnapshottedCondition, v1alpha2.ReasonComplete)
	root := dialStore(ctx, store, rootAccess(ctx, store).Credential)
	filterManager(ctx)
	pid := hangar.restartManager(ctx)
	time.Sleep(10 * time.Second)
	empty := usageOf(pid).privateMiB

	giveTo("another")
	addTenants(ctx, store, root)
	var without, with []int
	var totalWithout, totalWith int
	var atRest, underLoad float64
	for round := range 20 {
		giveTo("another")
		time.Sleep(time.Second)
		without = append(without, writeRate(ctx, root))
		giveTo("bench")
		awaitCounting(ctx, root, round)
		time.Sleep(time.Second)
		atRest = max(atRest, usageOf(pid).privateMiB-empty)
		with = append(with, writeRate(ctx, root))
		underLoad = max(underLoad, usageOf(pid).privateMiB-empty)
		totalWithout += without[round]
		totalWith += with[round]
	}
	note(hangar.name, "counting %d tenants: at most +%.1f MiB at rest and +%.1f MiB under writes, beside %.1f MiB", countedTenants, atRest, underLoad, empty)
	note(hangar.name, "    the store's write rate: %.2f of that without counting, by the sums of %v and %v a second", float64(totalWith)/float64(totalWithout), with, without)
}
