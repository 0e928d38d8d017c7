package catalog_test

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func TestAConnectionOutlastsItsCredentialUntilItsUserEnds(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	server := &testenv.Server{}
	store := s.Database(server, hangarv1.DriverEtcd)
	stores := catalog.New(kube.Host{Client: s.Client, Network: s.Network}, kube.NewSecretWatcher(nil), "")
	ask := func(opened catalog.Store) error {
		_, err := opened.Revision(t.Context(), datastore.Tenant{})
		return err
	}
	transfer, endTransfer := context.WithCancel(t.Context())
	defer endTransfer()
	inUse, err := stores.Open(transfer, store)
	s.Expect(err).NotTo(HaveOccurred())
	s.Eventually(func() error { return ask(inUse) }).Should(Succeed())

	renewed, err := pki.Leaf{Issuer: server.CA, User: "root"}.Issue(time.Now())
	s.Expect(err).NotTo(HaveOccurred())
	store.Spec.TLSConfig.ClientCertificate = &hangarv1.ClientCertificate{Certificate: hangarv1.Value{Content: renewed.Cert}, PrivateKey: hangarv1.Value{Content: renewed.Key}}
	replacement, err := stores.Open(t.Context(), store)
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(ask(inUse)).To(Succeed())

	endTransfer()
	s.Eventually(func() error { return ask(inUse) }).ShouldNot(Succeed())
	s.Expect(ask(replacement)).To(Succeed())
	stores.Forget(store.Name)
}
