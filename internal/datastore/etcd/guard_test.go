package etcd_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/quota"
)

const mebibyte = 1 << 20

// guard starts the store's guard, and returns a function that moves its clock.
func (r rig) guard(tenantQuota int64) (advance func(time.Duration)) {
	var ahead atomic.Int64
	settings := etcd.GuardSettings{TenantQuota: tenantQuota, Announce: func(string) {}, Now: func() time.Time {
		return time.Now().Add(time.Duration(ahead.Load()))
	}}
	r.Eventually(func() *etcd.Report { return r.store.Guard(r.t.Context(), settings) }).ShouldNot(BeNil())
	return func(by time.Duration) { ahead.Add(int64(by)) }
}

func (r rig) standingOf(name string) func() quota.Standing {
	return func() quota.Standing { return must(r.store.Standing(r.t.Context(), tenant(name), 0, time.Time{})) }
}

// writeUntilRefused writes 64 KiB at a time, each time to the key for its count.
func (r rig) writeUntilRefused(client *clientv3.Client, key func(count int) string) {
	r.t.Helper()
	count := 0
	r.Eventually(func() error {
		count++
		_, err := client.Put(r.t.Context(), key(count), strings.Repeat("x", 64<<10))
		return err
	}).WithPolling(5 * time.Millisecond).Should(HaveOccurred())
	r.Expect(client.Put(r.t.Context(), key(count), "")).Error().To(MatchError(rpctypes.ErrPermissionDenied))
}

func (r rig) compactAll() {
	must(r.root.Compact(r.t.Context(), must(r.store.Space(r.t.Context())).Revision, clientv3.WithCompactPhysical()))
}

func TestAFillerIsStoppedBeforeTheAlarmAndCanDeleteItsWayBack(t *testing.T) {
	t.Parallel()
	r, ctx := start(t, fmt.Sprint("--quota-backend-bytes=", 128*mebibyte)), t.Context()
	filler, neighbour := r.login("filler"), r.login("neighbour")
	r.guard(0)
	standing := r.standingOf("filler")

	r.writeUntilRefused(filler, func(count int) string { return fmt.Sprint("/filler/configmaps/", count) })
	r.Expect(standing()).To(HaveField("Limit", quota.ReadOnly))
	r.Expect(must(r.store.Space(ctx)).IsTight()).To(BeFalse())
	r.Expect(neighbour.Put(ctx, "/neighbour/configmaps/a", "")).Error().NotTo(HaveOccurred())
	r.Expect(r.standingOf("neighbour")()).To(HaveField("Limit", quota.None))
	for _, key := range []string{"/filler/leases/kube-system/kube-scheduler", "/filler/minions/worker", "/filler/namespaces/full"} {
		r.Expect(filler.Put(ctx, key, "")).Error().NotTo(HaveOccurred(), key)
	}

	t.Log("Neither a pass nor another manager's guard lifts that.")
	r.store.StopGuard()
	must(r.claim(tenant("filler")))
	advance := r.guard(0)
	r.Expect(filler.Put(ctx, "/filler/configmaps/more", "")).Error().To(MatchError(rpctypes.ErrPermissionDenied))

	advance(time.Minute)
	r.Eventually(func() error {
		_, err := filler.Delete(ctx, "/filler/configmaps/", clientv3.WithPrefix())
		return err
	}).Should(Succeed())
	r.Eventually(func() quota.Standing {
		must(neighbour.Put(ctx, "/neighbour/configmaps/a", ""))
		r.compactAll()
		return standing()
	}).WithPolling(time.Second).Should(And(HaveField("Limit", quota.None), HaveField("Used", BeEquivalentTo(mebibyte))))
	r.Expect(filler.Put(ctx, "/filler/configmaps/again", "")).Error().NotTo(HaveOccurred())
	r.Expect(must(r.root.RoleGet(ctx, "filler")).Perm).To(HaveLen(len(must(r.root.RoleGet(ctx, "neighbour")).Perm)))
}

func TestRewritingOneKeyCountsEvenIfItIsALease(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.guard(4 * mebibyte)
	for name, tt := range map[string]struct {
		key   string
		limit quota.Limit
	}{"ordinary": {"configmaps/one", quota.ReadOnly}, "vital": {"leases/one", quota.Closed}} {
		r.writeUntilRefused(r.login(name), func(int) string { return "/" + name + "/" + tt.key })
		r.Expect(r.standingOf(name)()).To(And(
			HaveField("Limit", tt.limit), HaveField("Quota", BeEquivalentTo(4*mebibyte)), HaveField("Live", BeNumerically("<", 65<<10))))
	}
}

func TestWhatWasWrittenBeforeTheGuardCountsAndAnErasedTenantLeavesNothing(t *testing.T) {
	r, ctx := start(t), t.Context()
	early := r.login("early")
	for i := range 10 {
		must(early.Put(ctx, fmt.Sprint("/early/", i), strings.Repeat("x", mebibyte-1024)))
	}
	r.guard(0)
	r.Expect(r.standingOf("early")()).To(HaveField("Used", BeEquivalentTo(10*mebibyte)))
	must(r.store.Release(ctx, "early"))
	r.Expect(r.keys()).To(BeEmpty())

	r.login("early")
	r.Eventually(r.standingOf("early")).Should(HaveField("Used", BeEquivalentTo(mebibyte)))
}

func TestAStoppedTenantCanDeleteInAFullStore(t *testing.T) {
	t.Parallel()
	r, ctx := start(t), t.Context()
	filler, advance := r.login("filler"), r.guard(4*mebibyte)
	r.writeUntilRefused(filler, func(count int) string { return fmt.Sprint("/filler/configmaps/", count) })
	alarm := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: 1}
	must(etcdserverpb.NewMaintenanceClient(r.root.ActiveConnection()).Alarm(ctx, alarm))
	advance(time.Minute)
	r.Eventually(func() error {
		_, err := filler.Delete(ctx, "/filler/configmaps/", clientv3.WithPrefix())
		return err
	}).Should(Succeed())
}

func TestNoWriteIsMissedOrCountedTwiceInABusyStore(t *testing.T) {
	r, ctx := start(t), t.Context()
	busy := r.login("busy")
	r.guard(0)
	var size int64
	for i := range 4000 {
		key := fmt.Sprint("pods/", i)
		must(busy.Put(ctx, "/busy/"+key, ""))
		size += datastore.SizeOf(key, nil)
	}
	// A figure is exact at the moment when a limit begins, and only the last write reaches this one.
	r.guard(size)
	must(busy.Put(ctx, "/busy/last", ""))
	r.Eventually(r.standingOf("busy")).Should(And(HaveField("Limit", quota.NoNewObjects), HaveField("Live", size+datastore.SizeOf("last", nil))))
}

func TestAGuardThatStartsDuringARestoreDoesNotStopIt(t *testing.T) {
	r, ctx := start(t), t.Context()
	r.login("restored")
	login := must(r.store.FenceToErase(ctx, datastore.Place{Tenant: tenant("restored"), Purpose: datastore.ForData}))
	r.Expect(r.store.Refill(ctx, login, "", func() error {
		for i := range 10 {
			must(r.root.Put(ctx, fmt.Sprint("/restored/", i), strings.Repeat("x", mebibyte-1024)))
		}
		r.guard(4 * mebibyte)
		r.Expect(r.standingOf("restored")()).To(And(HaveField("Limit", quota.None), HaveField("Quota", BeEquivalentTo(4*mebibyte))))
		return nil
	})).To(Succeed())
	r.Eventually(r.standingOf("restored")).ShouldNot(HaveField("Limit", quota.None))
}
