package datastore_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestAnEtcdWhosePeerPortLetsTenantsInIsRefused(t *testing.T) {
	s := env.NewSite(t)
	for _, tt := range []struct {
		hasOwnCA bool
		reason   v1alpha2.Reason
	}{{false, v1alpha2.ReasonDataStoreUnsafe}, {true, v1alpha2.ReasonServing}} {
		clients, err := pki.NewAuthority("clients", time.Now())
		s.Expect(err).NotTo(HaveOccurred())
		peers := clients
		if tt.hasOwnCA {
			peers, err = pki.NewAuthority("peers", time.Now())
			s.Expect(err).NotTo(HaveOccurred())
		}
		files, err := pki.Renew(nil, map[string]pki.Leaf{"peer": {Issuer: peers, Hosts: []string{"127.0.0.1"}, AlsoClient: true}}, time.Now())
		s.Expect(err).NotTo(HaveOccurred())
		files["ca.crt"] = peers.Bundle()
		dir, port := t.TempDir(), testenv.FreePort()
		s.Expect(testenv.WriteFiles(dir, files)).To(Succeed())
		address := fmt.Sprint("127.0.0.1:", port)
		s.Network.Route(address, port)
		store, _ := testenv.ExternalEtcd(s, &testenv.Server{CA: clients, Flags: []string{
			"--listen-peer-urls=https://" + address, "--initial-advertise-peer-urls=https://" + address, "--initial-cluster=default=https://" + address,
			"--peer-client-cert-auth", "--peer-trusted-ca-file=" + dir + "/ca.crt", "--peer-cert-file=" + dir + "/peer.crt", "--peer-key-file=" + dir + "/peer.key",
		}})
		testenv.AwaitStoreCondition(s, store, hangarv1.ReadyCondition, tt.reason)
	}
}

func TestAnSQLServerIsVerifiedAndMustCheckPasswords(t *testing.T) {
	s := env.NewSite(t)
	ready := func(store *hangarv1.DataStore, reason v1alpha2.Reason) string {
		t.Helper()
		return testenv.AwaitStoreCondition(s, store, hangarv1.ReadyCondition, reason)
	}

	t.Log("Without a CA, a server that would also take plain text is not spoken to so.")
	lenient := s.Database(&testenv.Server{Rules: "host all all all scram-sha-256"}, hangarv1.DriverPostgreSQL)
	lenient.Spec.TLSConfig = nil
	s.Create(lenient)
	s.Expect(ready(lenient, v1alpha2.ReasonWrongCertificate)).To(ContainSubstring("spec.sql.plainText"))
	s.Patch(lenient, `{"spec": {"sql": {"plainText": true}}}`)
	ready(lenient, v1alpha2.ReasonServing)
	testenv.DraftOn(s, "plain", lenient).Apply().Serve().StopPod()

	t.Log("A certificate that names no host of the server's is accepted only for its CA, and only if that is asked for.")
	nameless := s.Database(&testenv.Server{CertifiedHost: "instance.example"}, hangarv1.DriverPostgreSQL)
	ca := nameless.Spec.TLSConfig.DeepCopy()
	s.Create(nameless)
	ready(nameless, v1alpha2.ReasonWrongCertificate)
	other, err := pki.NewAuthority("other", time.Now())
	s.Expect(err).NotTo(HaveOccurred())
	testenv.Edit(s, nameless, func(store *hangarv1.DataStore) {
		store.Spec.SQL = &hangarv1.SQLSettings{VerifyCAOnly: true}
		store.Spec.TLSConfig.CertificateAuthority.Certificate.Content = other.Bundle()
	})
	s.Expect(ready(nameless, v1alpha2.ReasonWrongCertificate)).To(ContainSubstring("unknown authority"))
	testenv.Edit(s, nameless, func(store *hangarv1.DataStore) { store.Spec.TLSConfig = ca })
	testenv.DraftOn(s, "nameless", nameless).Apply().Serve().StopPod()

	t.Log("A server that lets anyone in, or anyone but its administrator, is refused.")
	trusting := s.Database(&testenv.Server{Rules: "hostssl all all all trust"}, hangarv1.DriverPostgreSQL)
	partly := s.Database(&testenv.Server{Rules: "hostssl all hangar-admin all scram-sha-256\nhostssl all all all trust"}, hangarv1.DriverPostgreSQL)
	s.Create(trusting, partly)
	s.Expect(ready(trusting, v1alpha2.ReasonDataStoreUnsafe)).To(ContainSubstring("wrong password"))
	testenv.DraftOn(s, "exposed", partly).Apply().AwaitStall(v1alpha2.ReasonDataStoreUnsafe)
}

func TestOnlyOneManagerTendsAStore(t *testing.T) {
	s := env.NewSite(t)
	store, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	testenv.AwaitStoreCondition(s, store, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
	holder := func() string {
		return ptr.Deref(testenv.InStorage(s, store.Name+"-tending", &coordinationv1.Lease{}).Spec.HolderIdentity, "")
	}
	first, twin := holder(), s.Twin()
	twin.StartManager("--watch-filter=other")
	for range 5 {
		testenv.Wake(s, store)
		s.Consistently(holder, 200*time.Millisecond).Should(Equal(first))
	}
	s.StopManager()
	testenv.Wake(twin, store)
	s.Eventually(holder).ShouldNot(BeElementOf("", first))
}
