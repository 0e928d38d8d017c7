//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	const writers, seconds = 32, 5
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

func scaleManager(ctx context.Context, replicas int) {
	must(management.Run(ctx, "kubectl", "--namespace", hangar.managerNamespace, "scale", "deployments", "--all", fmt.Sprint("--replicas=", replicas)))
	Eventually(ctx, func() []corev1.Pod {
		return list(ctx, admin, &corev1.PodList{}, client.InNamespace(hangar.managerNamespace)).Items
	}).Should(HaveLen(replicas))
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

// costOfCounting sets a manager whose store has a thousand tenants against one whose store has none, and for the write rate against no manager.
func costOfCounting(ctx context.Context) {
	store := managed.Etcd{Store: managedStore(ctx, "counted", hangarv1.ManagedEtcd{}).Name}
	awaitStore(ctx, store.Store, hangarv1.SnapshottedCondition, v1alpha2.ReasonComplete)
	root := dialStore(ctx, store, rootAccess(ctx, store).Credential)
	pid := hangar.restartManager(ctx)
	time.Sleep(20 * time.Second)
	empty := usageOf(pid).privateMiB

	scaleManager(ctx, 0)
	addTenants(ctx, store, root)
	var without, with []int
	var atRest, underLoad float64
	for round := range 5 {
		without = append(without, writeRate(ctx, root))
		scaleManager(ctx, 1)
		awaitCounting(ctx, root, round)
		time.Sleep(5 * time.Second)
		pid = managerPID(ctx, hangar.managerNamespace)
		atRest = max(atRest, usageOf(pid).privateMiB-empty)
		with = append(with, writeRate(ctx, root))
		underLoad = max(underLoad, usageOf(pid).privateMiB-empty)
		scaleManager(ctx, 0)
	}
	scaleManager(ctx, 1)
	note(hangar.name, "counting %d tenants: at most +%.1f MiB at rest and +%.1f MiB under writes, beside %.1f MiB", countedTenants, atRest, underLoad, empty)
	note(hangar.name, "    the store's write rate: %.2f of that without a manager, by the medians of %v and %v a second", float64(median(with))/float64(median(without)), with, without)
}
