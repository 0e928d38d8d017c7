package pki_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/pki"
)

func TestRenewKeepsWhatFitsUntilTwoThirdsOfItsLife(t *testing.T) {
	g, now := NewWithT(t), time.Now()
	ca, err := pki.NewAuthority("one", now)
	g.Expect(err).NotTo(HaveOccurred())
	other, err := pki.NewAuthority("two", now)
	g.Expect(err).NotTo(HaveOccurred())
	server := pki.Leaf{Issuer: ca, User: "server", Hosts: []string{"b.example", "fd00:0::1", "a.example"}}
	leaves := func(server pki.Leaf) map[string]pki.Leaf {
		return map[string]pki.Leaf{"server": server, "client": {Issuer: ca, User: "client", Groups: []string{"g"}}}
	}
	first, err := pki.Renew(nil, leaves(server), now)
	g.Expect(err).NotTo(HaveOccurred())

	for name, tt := range map[string]struct {
		server                   pki.Leaf
		days                     int
		keepsServer, keepsClient bool
	}{
		"same hosts, spelled otherwise": {pki.Leaf{Issuer: ca, User: "server", Hosts: []string{"a.example", "fd00::1", "b.example", "a.example"}}, 240, true, true},
		"another host":                  {pki.Leaf{Issuer: ca, User: "server", Hosts: []string{"a.example"}}, 0, false, true},
		"another issuer":                {pki.Leaf{Issuer: other, User: "server", Hosts: server.Hosts}, 0, false, true},
		"two thirds over":               {server, 245, false, false},
	} {
		next, err := pki.Renew(first, leaves(tt.server), now.AddDate(0, 0, tt.days))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(string(next["server.crt"]) == string(first["server.crt"])).To(Equal(tt.keepsServer), name)
		g.Expect(string(next["client.crt"]) == string(first["client.crt"])).To(Equal(tt.keepsClient), name)
	}

	g.Expect(pki.ParseAuthority(pki.Pair{Cert: ca.Bundle(), Key: other.Pair().Key})).Error().To(MatchError(ContainSubstring("does not belong")))
	g.Expect(pki.ParseAuthority(first.Pair("client"))).Error().To(MatchError(ContainSubstring("not a CA's")))
}

func TestCredentialSurvivesAKubeconfigAndErrorsQuoteNothing(t *testing.T) {
	g := NewWithT(t)
	credential := pki.Credential{CA: []byte("ca"), Client: pki.Pair{Cert: []byte("cert"), Key: []byte("key")}}
	kubeconfig, err := credential.Kubeconfig("a: b", "#user", "https://[fd00::1]:6443")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(pki.CredentialIn(kubeconfig)).To(Equal(credential))
	g.Expect(pki.CredentialIn([]byte("users: hunter2"))).Error().To(MatchError(Not(ContainSubstring("hunter2"))))
}
