package etcd_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// Two etcds that know nothing of each other stand for two members, since those of one cluster cannot be made to differ.
func TestMembersAgreeOnlyWithTheSameValues(t *testing.T) {
	g, ctx, network := NewWithT(t), t.Context(), &testenv.Loopback{}
	ca := must(pki.NewAuthority("store", time.Now()))
	addresses := []plane.Endpoint{{Host: "a.example", Port: 2379}, {Host: "b.example", Port: 2379}}
	files := must(pki.Renew(nil, map[string]pki.Leaf{
		"server": {Issuer: ca, Hosts: []string{"a.example", "b.example"}}, "root": {Issuer: ca, User: etcd.RootUser},
	}, time.Now()))
	files["ca.crt"] = ca.Bundle()
	root := pki.Credential{CA: ca.Bundle(), Client: files.Pair("root")}
	var members []etcd.Member
	for _, address := range addresses {
		port := testenv.FreePort()
		t.Cleanup(must(testenv.StartEtcd(ctx, t.TempDir(), port, files)).Stop)
		network.Route(address.String(), port)
		members = append(members, etcd.Member{ClientURL: address.URL()})
	}
	put := func(values ...string) {
		for i, value := range values {
			client := must(etcd.Dial(network, []string{members[i].ClientURL}, root))
			must(client.Put(ctx, "key", value))
			g.Expect(client.Close()).To(Succeed())
		}
	}
	store := must(etcd.Open(network, datastore.Access{Endpoints: addresses[:1], Credential: root, Issuer: &ca}, noOwners{}, true))
	t.Cleanup(func() { _ = store.Close() })

	put("same", "same")
	g.Expect(store.Agree(ctx, members)).To(BeTrue())
	put("sound", "damaged")
	g.Expect(store.Agree(ctx, members)).To(BeFalse())
}
