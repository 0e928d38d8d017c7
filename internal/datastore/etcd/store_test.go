package etcd_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

type rig struct {
	*WithT
	t       *testing.T
	network *testenv.Loopback
	store   *etcd.Store
	access  datastore.Access
	root    *clientv3.Client
}

var endpoints = []string{"https://store.example:2379"}

func start(t *testing.T, flags ...string) rig {
	return startWith(t, must(pki.NewAuthority("store", time.Now())), flags...)
}

func startWith(t *testing.T, ca pki.Authority, flags ...string) rig {
	r := rig{WithT: NewWithT(t), t: t, network: &testenv.Loopback{}}
	r.SetDefaultEventuallyTimeout(testenv.Patience)
	files, err := pki.Renew(nil, map[string]pki.Leaf{"server": {Issuer: ca, Hosts: []string{"store.example"}}, "root": {Issuer: ca, User: etcd.RootUser}}, time.Now())
	r.Expect(err).NotTo(HaveOccurred())
	files["ca.crt"] = ca.Bundle()
	port := testenv.FreePort()
	process, err := testenv.StartEtcd(t.Context(), t.TempDir(), port, files, flags...)
	r.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(process.Stop)
	r.network.Route("store.example:2379", port)

	r.access = datastore.Access{
		Endpoints: []plane.Endpoint{{Host: "store.example", Port: 2379}}, Credential: pki.Credential{CA: ca.Bundle(), Client: files.Pair("root")}, Issuer: &ca,
	}
	r.store, err = etcd.Open(r.network, r.access, noOwners{}, true)
	r.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { _ = r.store.Close() })
	r.Eventually(func() error { return r.store.Secure(t.Context()) }, testenv.Patience).Should(Succeed(), process.Log)
	r.root = r.dial(pki.Credential{CA: ca.Bundle(), Client: files.Pair("root")})
	return r
}

func (r rig) dial(credential pki.Credential) *clientv3.Client {
	client, err := etcd.Dial(r.network, endpoints, credential)
	r.Expect(err).NotTo(HaveOccurred())
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func tenant(name string) datastore.Tenant {
	return datastore.Tenant{Schema: name, User: name, Key: []byte("key of " + name), Owner: types.UID(name), Name: name}
}

// noOwners stands for a management cluster in which every former owner has gone.
type noOwners struct{}

func (noOwners) Home() types.UID { return "" }

func (noOwners) Gone(_ context.Context, names map[types.UID]string) ([]types.UID, error) {
	return slices.Collect(maps.Keys(names)), nil
}

func (r rig) claim(tenant datastore.Tenant) (datastore.Connection, error) {
	if err := r.store.Claim(r.t.Context(), tenant.Place(datastore.ForData)); err != nil {
		return datastore.Connection{}, err
	}
	return r.store.Connection(tenant, nil, time.Now())
}

func (r rig) login(name string) *clientv3.Client {
	connection, err := r.claim(tenant(name))
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(r.store.ProveLogin(r.t.Context(), datastore.Tenant{}, connection)).To(Succeed())
	return r.dial(connection.Credential())
}

func (r rig) keys() (keys []string) {
	reply, err := r.root.Get(r.t.Context(), "\x00", clientv3.WithFromKey())
	r.Expect(err).NotTo(HaveOccurred())
	for _, entry := range reply.Kvs {
		keys = append(keys, string(entry.Key))
	}
	return keys
}

func TestTenantCannotReachAnothersKeys(t *testing.T) {
	r := start(t)
	ctx := t.Context()
	// The victim's name continues the attacker's, and its keys come right after.
	attacker, victim := r.login("a"), r.login("ab")
	written, err := victim.Put(ctx, "/ab/secret", "value")
	r.Expect(err).NotTo(HaveOccurred())

	nested := func(op clientv3.Op) clientv3.Op {
		return clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpTxn(nil, []clientv3.Op{op}, nil)}, nil)
	}
	for name, op := range map[string]clientv3.Op{
		"read":                clientv3.OpGet("/ab/secret"),
		"range":               clientv3.OpGet("/a/", clientv3.WithRange("/b")),
		"open-ended range":    clientv3.OpGet("/a/", clientv3.WithFromKey()),
		"write":               clientv3.OpPut("/ab/secret", "stolen"),
		"range delete":        clientv3.OpDelete("/a", clientv3.WithPrefix()),
		"nested read":         nested(clientv3.OpGet("/ab/secret")),
		"nested write":        nested(clientv3.OpPut("/ab/secret", "stolen")),
		"nested delete":       nested(clientv3.OpDelete("/ab/secret")),
		"comparison":          clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("/ab/secret"), "=", "value")}, nil, nil),
		"claim":               clientv3.OpPut("hangar/claims/ab", "{}"),
		"own standing":        clientv3.OpDelete("hangar/standings/a"),
		"compaction's marker": clientv3.OpPut("compact_rev_key", "1"),
	} {
		_, err := attacker.Do(ctx, op)
		r.Expect(err).To(MatchError(rpctypes.ErrPermissionDenied), name)
	}

	watch := <-attacker.Watch(ctx, "/a/", clientv3.WithFromKey(), clientv3.WithRev(1))
	r.Expect(watch.Events).To(BeEmpty())
	r.Expect(watch.Err()).To(MatchError(ContainSubstring("permission denied")))
	_, err = attacker.Compact(ctx, written.Header.Revision)
	r.Expect(err).To(MatchError(rpctypes.ErrPermissionDenied))
	_, err = attacker.UserGrantRole(ctx, tenant("a").DerivedLogin(), "root")
	r.Expect(err).To(MatchError(rpctypes.ErrPermissionDenied))

	_, err = attacker.Get(ctx, "compact_rev_key")
	r.Expect(err).NotTo(HaveOccurred())
	intact, err := victim.Get(ctx, "/ab/secret")
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(string(intact.Kvs[0].Value)).To(Equal("value"))
}

func TestClaimIsRefusedWhenThePlaceIsNotTheTenants(t *testing.T) {
	r := start(t)
	r.login("held")
	_, err := r.root.Put(t.Context(), "/stray/key", "")
	r.Expect(err).NotTo(HaveOccurred())
	for name, tt := range map[string]struct {
		tenant datastore.Tenant
		reason v1alpha2.Reason
	}{
		"another's claim":      {datastore.Tenant{Schema: "held", User: "held", Key: []byte("forged")}, v1alpha2.ReasonStorageTaken},
		"the root role":        {datastore.Tenant{Schema: "root", User: "free"}, v1alpha2.ReasonInvalidSpec},
		"keys without a claim": {tenant("stray"), v1alpha2.ReasonStorageTaken},
	} {
		_, err := r.claim(tt.tenant)
		r.Expect(err).To(HaveField("Reason", tt.reason), name)
	}
	r.Expect(r.store.Reclaim(t.Context(), tenant("lost").Place(datastore.ForData))).To(HaveField("Reason", v1alpha2.ReasonDataMissing))
	r.Expect(r.keys()).To(ConsistOf("hangar/claims/held", "/stray/key"))
	users, err := r.root.UserList(t.Context())
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(users.Users).To(ConsistOf("root", tenant("held").DerivedLogin()))
}

func TestACertificateOpensOnlyItsOwnClaim(t *testing.T) {
	first, ctx := start(t), t.Context()
	sibling := startWith(t, *first.access.Issuer)
	must(first.login("victim").Put(ctx, "/victim/secret", ""))
	expectRefused := func(at rig, connection datastore.Connection) {
		t.Helper()
		first.Expect(at.dial(connection.Credential()).Get(ctx, "/victim/secret")).Error().To(MatchError(rpctypes.ErrPermissionDenied))
	}

	t.Log("A name that is chosen in a store with the same CA borrows no login.")
	for _, user := range []string{"victim", etcd.RootUser} {
		expectRefused(first, must(sibling.claim(datastore.Tenant{Schema: "as-" + user, User: user, Key: []byte("another key")})))
	}

	t.Log("A certificate that has outlived its claim does not open the next one of that name.")
	former := must(first.claim(tenant("victim")))
	must(first.store.Release(ctx, "victim"))
	heir := must(first.claim(datastore.Tenant{Schema: "victim", User: "victim", Key: []byte("the heir's key")}))
	must(first.dial(heir.Credential()).Put(ctx, "/victim/secret", ""))
	expectRefused(first, former)
}

func TestAStoreTakesNoMoreThanItsMaxTenants(t *testing.T) {
	r := start(t)
	r.store.SetMaxTenants(3)
	var group errgroup.Group
	for name := 'a'; name <= 'f'; name++ {
		group.Go(func() error { return r.store.Claim(t.Context(), tenant(string(name)).Place(datastore.ForData)) })
	}
	r.Expect(group.Wait()).To(HaveField("Reason", v1alpha2.ReasonDataStoreFull))
	taken := must(r.store.Tenants(t.Context()))
	r.Expect(taken).To(HaveLen(3))

	r.store.SetMaxTenants(1)
	for name := range taken {
		r.login(name)
	}
}

func TestReleaseErasesOnlyWhatTheOwnerHoldsNow(t *testing.T) {
	r := start(t)
	ctx := t.Context()
	leaving, staying := r.login("a"), r.login("ab")
	for client, key := range map[*clientv3.Client]string{leaving: "/a/key", staying: "/ab/key"} {
		_, err := client.Put(ctx, key, "")
		r.Expect(err).NotTo(HaveOccurred())
	}
	restored := tenant("ab")
	restored.Owner = "restored"
	err := r.store.Reclaim(ctx, restored.Place(datastore.ForData))
	r.Expect(err).NotTo(HaveOccurred())

	for _, owner := range []types.UID{"a", "a", "ab"} {
		r.Expect(r.store.Release(ctx, owner)).Error().NotTo(HaveOccurred())
	}
	r.Expect(r.keys()).To(ConsistOf("hangar/claims/ab", "/ab/key"))
	_, err = leaving.Put(ctx, "/a/key", "")
	r.Expect(err).To(HaveOccurred())
	roles, err := r.root.RoleList(ctx)
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(roles.Roles).To(ConsistOf("root", "ab"))
}

func TestManyTenantsClaimAtOnce(t *testing.T) {
	r := start(t)
	var group errgroup.Group
	for name := 'a'; name <= 'z'; name++ {
		group.Go(func() error {
			connection, err := r.claim(tenant(string(name)))
			if err != nil {
				return err
			}
			return r.store.ProveLogin(t.Context(), datastore.Tenant{}, connection)
		})
	}
	r.Expect(group.Wait()).To(Succeed())
	r.Expect(r.keys()).To(And(HaveLen(26), HaveEach(HavePrefix("hangar/claims/"))))
}

func TestIsolates(t *testing.T) {
	for release, want := range map[string]bool{
		"3.4.40": false, "3.5.32": false, "3.5.33": true, "3.6.5": false, "3.6.14": true, "3.7.0": false, "3.7.1": true, "3.8.0": true, "": false,
	} {
		if got := etcd.Isolates(release); got != want {
			t.Errorf("Isolates(%q) = %v, want %v", release, got, want)
		}
	}
}

func TestATenantThatWasErasedIsOneNoMore(t *testing.T) {
	r, ctx := start(t), t.Context()
	r.login("first")
	name := tenant("first").Name
	r.Expect(r.store.HasTenant(ctx, name)).To(BeTrue())
	r.Expect(r.store.HasTenant(ctx, name)).To(BeTrue(), "where it was")
	r.Expect(r.store.HasTenant(ctx, "any/other")).To(BeFalse())
	must(r.store.Release(ctx, "first"))
	r.Expect(r.store.HasTenant(ctx, name)).To(BeFalse())
}
