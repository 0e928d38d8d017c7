package snapshot_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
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

// A rig is three real members, which are made by Fill, and their keeper.
type rig struct {
	*WithT
	t       *testing.T
	dir     string
	files   pki.Files
	network *testenv.Loopback
	keeper  snapshot.Client

	clientPorts, peerPorts [3]int
	members                [3]*testenv.Process
}

func newRig(t *testing.T) *rig {
	r := &rig{WithT: NewWithT(t), t: t, dir: t.TempDir(), network: &testenv.Loopback{}}
	r.SetDefaultEventuallyTimeout(testenv.Patience)
	ca, peerCA, hosts := must(pki.NewAuthority("ca", time.Now())), must(pki.NewAuthority("peers", time.Now())), []string{"127.0.0.1"}
	r.files = must(pki.Renew(nil, map[string]pki.Leaf{
		"server": {Issuer: ca, Hosts: hosts}, snapshot.RootPair: {Issuer: ca, User: etcd.RootUser},
		snapshot.KeeperPair: {Issuer: peerCA, Hosts: hosts}, snapshot.PeerPair: {Issuer: peerCA, User: "peer"},
	}, time.Now()))
	r.files[snapshot.StoreCAFile], r.files[snapshot.PeerCAFile] = ca.Bundle(), peerCA.Bundle()
	r.Expect(testenv.WriteFiles(r.dir, r.files)).To(Succeed())
	for i := range r.members {
		r.clientPorts[i], r.peerPorts[i] = testenv.FreePort(), testenv.FreePort()
		r.network.Route(fmt.Sprint("127.0.0.1:", r.clientPorts[i]), r.clientPorts[i])
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) url(i int) string     { return fmt.Sprint("https://127.0.0.1:", r.clientPorts[i]) }
func (r *rig) peerURL(i int) string { return fmt.Sprint("http://127.0.0.1:", r.peerPorts[i]) }
func (r *rig) data(i int) string    { return filepath.Join(r.dir, fmt.Sprint("data-", i)) }
func (r *rig) cluster() string {
	return fmt.Sprintf("m0=%s,m1=%s,m2=%s", r.peerURL(0), r.peerURL(1), r.peerURL(2))
}

func (r *rig) fill(i int, fill snapshot.Fill) error {
	fill.DataDir, fill.ScratchDir, fill.FilesDir = r.data(i), r.t.TempDir(), r.dir
	fill.Member, fill.PeerURL, fill.Cluster, fill.Token = fmt.Sprint("m", i), r.peerURL(i), r.cluster(), "token"
	fill.Keeper, fill.Network = r.keeper.Keeper, r.network
	return fill.Run(r.t.Context())
}

func (r *rig) start(i int) {
	r.members[i] = must(testenv.Start(r.t.TempDir(), must(toolbox.Etcd.Path(r.t.Context())), fmt.Sprint("--name=m", i), "--data-dir="+r.data(i), "--unsafe-no-fsync",
		"--listen-client-urls="+r.url(i), "--advertise-client-urls="+r.url(i), "--listen-peer-urls="+r.peerURL(i), "--initial-advertise-peer-urls="+r.peerURL(i),
		"--initial-cluster="+r.cluster(), "--initial-cluster-token=token", "--initial-cluster-state=existing", "--feature-gates=InitialCorruptCheck=true",
		"--client-cert-auth", "--trusted-ca-file="+r.dir+"/ca.crt", "--cert-file="+r.dir+"/server.crt", "--key-file="+r.dir+"/server.key"))
}

// rebuild makes every member anew, and returns once they have a quorum.
func (r *rig) rebuild(fill snapshot.Fill) *clientv3.Client {
	r.stop()
	for i := range r.members {
		r.Expect(r.fill(i, fill)).To(Succeed())
		r.start(i)
	}
	return r.client(0)
}

func (r *rig) client(i int) *clientv3.Client {
	client := must(etcd.Dial(r.network, []string{r.url(i)}, pki.Credential{CA: r.files[snapshot.StoreCAFile], Client: r.files.Pair(snapshot.RootPair)}))
	r.t.Cleanup(func() { _ = client.Close() })
	r.Eventually(func() error {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		_, err := client.Get(ctx, "any")
		return err
	}).Should(Succeed(), r.members[i].Log)
	return client
}

// lead makes a member the leader.
func (r *rig) lead(i int) {
	ctx := r.t.Context()
	clients := []*clientv3.Client{r.client(0), r.client(1), r.client(2)}
	chosen := must(clients[i].Status(ctx, r.url(i))).Header.MemberId
	r.Eventually(func() uint64 {
		for _, client := range clients {
			_, _ = client.MoveLeader(ctx, chosen) // all but the leader refuse
		}
		return must(clients[i].Status(ctx, r.url(i))).Leader
	}).Should(Equal(chosen))
}

func (r *rig) stop() {
	for _, member := range r.members {
		if member != nil {
			member.Stop()
		}
	}
}

func (r *rig) startKeeper(keep int) (dir string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	r.network.Route(listener.Addr().String(), port)
	r.keeper = snapshot.Client{
		Network: r.network, Keeper: plane.Endpoint{Host: "127.0.0.1", Port: int32(port)},
		Credential: pki.Credential{CA: r.files[snapshot.PeerCAFile], Client: r.files.Pair(snapshot.PeerPair)},
	}
	keeper := &snapshot.Keeper{Dir: r.t.TempDir(), FilesDir: r.dir, Endpoint: r.url(1), Network: r.network, Interval: time.Hour, Keep: keep, Log: slog.New(slog.DiscardHandler)}
	ended := make(chan error)
	go func() { ended <- keeper.Serve(r.t.Context(), listener) }()
	r.t.Cleanup(func() { r.Expect(<-ended).To(Succeed()) })
	return keeper.Dir
}

func (r *rig) names() []string { return must(r.keeper.Report(r.t.Context())).Names }

func TestAStoreStartsAtItsRevisionAndIsRebuiltFromItsSnapshot(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	first := datastore.RevisionAt(time.Now())
	client := r.rebuild(snapshot.Fill{ID: "new", Revision: first})
	r.Expect(must(client.Put(ctx, "kept", "")).Header.Revision).To(Equal(first + 1))
	r.Expect(etcd.EnableAuth(ctx, client)).To(Succeed())
	shelf := r.startKeeper(2)
	r.Eventually(r.names).Should(HaveLen(1))
	oldest := r.names()[0]
	seen := must(client.Put(ctx, "lost", "")).Header.Revision

	t.Log("The oldest snapshots go, but for one that is about to be restored.")
	var asked []string
	for i := range 3 {
		asked = append(asked, fmt.Sprintf("2999010%dT000000Z", i+1))
		r.Expect(r.keeper.Ask(ctx, asked[i], oldest)).To(Succeed())
		r.Eventually(r.names).Should(ContainElement(asked[i]))
	}
	r.Eventually(r.names).Should(Equal([]string{asked[2], oldest}))

	t.Log("A tenant's certificate gets no snapshot, and one that is damaged or absent touches no data.")
	stranger := r.keeper
	stranger.Credential.Client = r.files.Pair(snapshot.RootPair)
	r.Expect(stranger.Report(ctx)).Error().To(HaveOccurred())
	damaged := filepath.Join(shelf, asked[2]+".db")
	r.Expect(os.WriteFile(damaged, bytes.Replace(must(os.ReadFile(damaged)), []byte("kept"), []byte("kipt"), 1), 0o600)).To(Succeed())
	for _, name := range []string{asked[2], "20200101T000000Z", "../" + oldest} {
		r.Expect(r.fill(0, snapshot.Fill{ID: "failing", Snapshot: name, Revision: seen + 1})).NotTo(Succeed(), name)
	}
	r.Expect(string(must(os.ReadFile(r.data(0) + "/hangar-filled")))).To(Equal("new"))

	second := snapshot.Fill{ID: "again", Snapshot: oldest, Revision: datastore.RevisionAt(time.Now()), KeepsOld: true}
	client = r.rebuild(second)
	found := must(client.Get(ctx, "", clientv3.WithFromKey()))
	r.Expect(found.Kvs).To(ConsistOf(HaveField("Key", BeEquivalentTo("kept"))))
	r.Expect(found.Header.Revision).To(Equal(second.Revision))
	resumed := <-client.Watch(ctx, "lost", clientv3.WithRev(seen))
	r.Expect(resumed.Err()).To(MatchError(rpctypes.ErrCompacted), "a watcher is told to list again")
	r.Expect(must(client.AuthStatus(ctx)).Enabled).To(BeTrue())
	r.Expect(r.data(0) + ".replaced/member/snap/db").To(BeAnExistingFile())

	t.Log("The same rebuild does not act twice.")
	must(client.Put(ctx, "later", ""))
	r.Expect(must(r.rebuild(second).Get(ctx, "later")).Kvs).To(HaveLen(1))
}

func TestOnlyDamageToItsFilesCountsAsProofAgainstAMember(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	client := r.rebuild(snapshot.Fill{ID: "new", Revision: 1000})
	// etcd dies of an empty volume only under a leader that remembers what the member held.
	r.lead(0)
	for i := range 20 {
		must(client.Put(ctx, fmt.Sprint("key-", i), "a-value-to-be-altered"))
	}
	r.client(2)
	const database = "/member/snap/db"
	r.Eventually(func() int { return bytes.Count(must(os.ReadFile(r.data(2)+database)), []byte("key-19")) }).ShouldNot(BeZero())
	r.members[2].Stop()
	sound := filepath.Join(t.TempDir(), "sound")
	r.Expect(os.CopyFS(sound, os.DirFS(r.data(2)))).To(Succeed())
	change := func(pattern string, edit func([]byte) []byte) func() {
		return func() {
			file := must(filepath.Glob(r.data(2) + pattern))[0]
			r.Expect(os.WriteFile(file, edit(must(os.ReadFile(file))), 0o600)).To(Succeed())
		}
	}
	alter := func(content []byte) []byte { return bytes.ReplaceAll(content, []byte("altered"), []byte("ALTERED")) }

	for _, tt := range []struct {
		name    string
		harm    func()
		isProof bool
	}{
		{"its volume is empty", func() { r.Expect(os.RemoveAll(r.data(2))).To(Succeed()) }, true},
		{"its log is altered", change("/member/wal/*.wal", alter), true},
		{"a value is altered", change(database, alter), true},
		{"its database is garbage", change(database, func(content []byte) []byte { return bytes.Repeat([]byte{7}, len(content)) }), true},
		{"its port is taken", func() {
			listener := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", r.peerPorts[2])))
			t.Cleanup(func() { _ = listener.Close() })
		}, false},
	} {
		r.Expect(os.RemoveAll(r.data(2))).To(Succeed())
		r.Expect(os.CopyFS(r.data(2), os.DirFS(sound))).To(Succeed())
		tt.harm()
		r.start(2)
		r.Eventually(r.members[2].Ended()).Should(BeClosed(), tt.name)
		r.Expect(managed.ShowsLostData(r.members[2].Log())).To(Equal(tt.isProof), "%s: %s", tt.name, r.members[2].Log())
	}
	r.Expect(managed.ShowsLostData(`failed to open database: go.etcd.io/bbolt: write db: no space left on device`)).To(BeFalse())
}

func TestALeaderThatLostItsVolumeCatchesUpByItself(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	client := r.rebuild(snapshot.Fill{ID: "new", Revision: 1000})
	r.lead(2)
	written := must(client.Put(ctx, "kept", "whole")).Header.Revision
	r.client(0) // each of these reads, and so waits until that member has the write
	r.client(1)
	r.members[2].Stop()
	r.Expect(os.RemoveAll(r.data(2))).To(Succeed())
	r.start(2)

	found := must(r.client(2).Get(ctx, "kept"))
	r.Expect(found.Kvs).To(ConsistOf(HaveField("Value", BeEquivalentTo("whole"))))
	r.Expect(found.Header.Revision).To(Equal(written))
}
