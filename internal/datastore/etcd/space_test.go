package etcd_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestSpaceIsKnownWhileTheFirstMemberIsDown(t *testing.T) {
	r := start(t)
	down := plane.Endpoint{Host: "127.0.0.1", Port: int32(testenv.FreePort())}
	r.access.Endpoints = append([]plane.Endpoint{down}, r.access.Endpoints...)
	store := must(etcd.Open(r.network, r.access, noOwners{}, false))
	t.Cleanup(func() { _ = store.Close() })
	r.Expect(store.Space(t.Context())).To(HaveField("Quota", BeNumerically(">", 0)))
}

func TestFullStoreTakesWritesAgainOnceItsDataIsDeleted(t *testing.T) {
	g, ctx, network := NewWithT(t), t.Context(), &testenv.Loopback{}
	g.SetDefaultEventuallyTimeout(testenv.Patience)
	ca := must(pki.NewAuthority("store", time.Now()))
	files := must(pki.Renew(nil, map[string]pki.Leaf{"server": {Issuer: ca, Hosts: []string{"127.0.0.1"}}, "root": {Issuer: ca, User: etcd.RootUser}}, time.Now()))
	files["ca.crt"] = ca.Bundle()
	members, err := testenv.StartMembers(ctx, t.TempDir(), network, files, "--quota-backend-bytes=33554432", "--backend-batch-interval=500ms")
	t.Cleanup(members.Stop)
	g.Expect(err).NotTo(HaveOccurred())
	root := pki.Credential{CA: ca.Bundle(), Client: files.Pair("root")}
	store := must(etcd.Open(network, datastore.Access{Endpoints: []plane.Endpoint{members.Address(0)}, Credential: root, Issuer: &ca}, noOwners{}, true))
	client := must(etcd.Dial(network, []string{members.Address(1).URL()}, root))
	t.Cleanup(func() { _, _ = store.Close(), client.Close() })
	g.Eventually(func() error { return store.Secure(ctx) }).Should(Succeed())
	tend := func() (etcd.Space, error) {
		space, err := store.Space(ctx)
		if err != nil {
			return space, err
		}
		return space, store.FreeSpace(ctx, space)
	}

	written := 0
	fill := func() {
		g.Eventually(func() error {
			written++
			_, err := client.Put(ctx, fmt.Sprint("/filler/", written), strings.Repeat("x", 256<<10))
			return err
		}).Should(MatchError(rpctypes.ErrNoSpace))
	}
	fill()
	// Gaps in the file can raise the alarm before the data does, the more so the slower the machine. Then there is room for more.
	const keysWhenFull = 120
	for must(store.Keys(ctx, "filler")) < keysWhenFull {
		for i := range 3 {
			must(client.Defragment(ctx, members.Address(i).URL()))
		}
		must(client.AlarmDisarm(ctx, &clientv3.AlarmMember{}))
		fill()
	}
	for range 5 {
		g.Eventually(tend).Should(HaveField("Alarm", true), "its data is still there")
	}
	backup, err := store.Open(ctx, datastore.Tenant{Schema: "filler"}.Login())
	g.Expect(err).NotTo(HaveOccurred(), "a full store can be backed up")
	backup.Close()

	must(client.Delete(ctx, "/filler/", clientv3.WithPrefix()))
	g.Eventually(tend).WithPolling(200 * time.Millisecond).Should(HaveField("Alarm", false))
	g.Expect(client.Put(ctx, "/filler/again", "")).Error().NotTo(HaveOccurred())
	for i := range 3 {
		g.Expect(must(client.Status(ctx, members.Address(i).URL())).DbSize).To(BeNumerically("<", 1<<20), "member %d", i)
	}
}

func TestHistoryEndsAfterFiveMinutesUnlessABackupReads(t *testing.T) {
	r, ctx, began := start(t), t.Context(), time.Now()
	tenantClient := r.login("a")
	otherManager := must(etcd.Open(r.network, r.access, noOwners{}, true))
	t.Cleanup(func() { _ = otherManager.Close() })
	backup := must(otherManager.Open(ctx, tenant("a").Login()))
	first := must(tenantClient.Put(ctx, "/a/key", "1")).Header.Revision
	second := must(tenantClient.Put(ctx, "/a/key", "2")).Header.Revision
	readFirstAt := func(minutes int) error {
		r.Expect(r.store.Compact(ctx, must(r.store.Space(ctx)), began.Add(time.Duration(minutes)*time.Minute))).To(Succeed())
		_, err := tenantClient.Get(ctx, "/a/key", clientv3.WithRev(first))
		return err
	}
	r.Expect(readFirstAt(0)).To(Succeed())
	third := must(tenantClient.Put(ctx, "/a/key", "3")).Header.Revision
	r.Expect(readFirstAt(4)).To(Succeed())
	r.Expect(readFirstAt(5)).To(Succeed())
	backup.Close()
	r.Expect(readFirstAt(6)).To(MatchError(rpctypes.ErrCompacted))
	r.Expect(tenantClient.Get(ctx, "/a/key", clientv3.WithRev(third-1))).Error().NotTo(HaveOccurred())
	r.Expect(string(must(tenantClient.Get(ctx, "compact_rev_key")).Kvs[0].Value)).To(Equal(fmt.Sprint(second)), "the API servers are told")
}

func TestASlowReaderHoldsOffNoCompactionThatIsNeeded(t *testing.T) {
	t.Parallel() // it waits for the reader to count as slow
	r, ctx, now := start(t), t.Context(), time.Now()
	defer must(r.store.Open(ctx, tenant("a").Login())).Close()
	first := must(r.root.Put(ctx, "/a/key", "1")).Header.Revision
	second := must(r.root.Put(ctx, "/a/key", "2")).Header.Revision
	readFirst := func(size int64) error {
		now = now.Add(10 * time.Minute)
		r.Expect(r.store.Compact(ctx, etcd.Space{Size: size, Quota: 100, Revision: second}, now)).To(Succeed())
		_, err := r.root.Get(ctx, "/a/key", clientv3.WithRev(first))
		return err
	}
	r.Eventually(func() []*mvccpb.KeyValue { return must(r.root.Get(ctx, "hangar/readers/", clientv3.WithPrefix())).Kvs }).
		WithPolling(time.Second).Should(ConsistOf(HaveField("Value", BeEquivalentTo("slow"))))
	for range 3 {
		r.Expect(readFirst(10)).To(Succeed(), "the store has room")
	}
	r.Expect(readFirst(90)).To(MatchError(rpctypes.ErrCompacted))
}

func TestAnExternalEtcdKeepsAnHourOfHistory(t *testing.T) {
	r, ctx, began := start(t), t.Context(), time.Now()
	external := must(etcd.Open(r.network, r.access, noOwners{}, false))
	t.Cleanup(func() { _ = external.Close() })
	first := must(r.root.Put(ctx, "/a/key", "1")).Header.Revision
	must(r.root.Put(ctx, "/a/key", "2"))
	readFirstAt := func(minutes int) error {
		r.Expect(external.Compact(ctx, must(r.store.Space(ctx)), began.Add(time.Duration(minutes)*time.Minute))).To(Succeed())
		_, err := r.root.Get(ctx, "/a/key", clientv3.WithRev(first))
		return err
	}
	r.Expect(readFirstAt(0)).To(Succeed())
	r.Expect(readFirstAt(59)).To(Succeed())
	r.Expect(readFirstAt(61)).To(MatchError(rpctypes.ErrCompacted))
}
