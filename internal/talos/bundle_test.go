package talos_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/talos"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func newBundle(g Gomega) ([]byte, pki.Authority) {
	ca, err := pki.NewAuthority("kubernetes", time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	text, err := talos.NewBundle(ca.Pair(), time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	return text, ca
}

func at(g Gomega, text []byte, path ...string) string {
	var document map[string]any
	g.Expect(yaml.Unmarshal(text, &document)).To(Succeed())
	value, _, _ := unstructured.NestedString(document, path...)
	return value
}

func TestBundleHasTalossLayout(t *testing.T) {
	g := NewWithT(t)
	text, ca := newBundle(g)
	const token = `^[a-z0-9]{6}\.[a-z0-9]{16}$`
	g.Expect(base64.URLEncoding.DecodeString(at(g, text, "cluster", "id"))).To(HaveLen(32))
	g.Expect(base64.StdEncoding.DecodeString(at(g, text, "cluster", "secret"))).To(HaveLen(32))
	g.Expect(at(g, text, "secrets", "bootstraptoken")).To(MatchRegexp(token))
	g.Expect(at(g, text, "trustdinfo", "token")).To(And(MatchRegexp(token), Not(Equal(at(g, text, "secrets", "bootstraptoken")))))
	g.Expect(base64.StdEncoding.DecodeString(at(g, text, "certs", "k8s", "crt"))).To(Equal(ca.Bundle()))
	g.Expect(base64.StdEncoding.DecodeString(at(g, text, "certs", "os", "key"))).To(HavePrefix("-----BEGIN ED25519 PRIVATE KEY-----\n"))

	bundle, err := talos.ParseBundle(append(text, "fields: {of: another version}\n"...))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(bundle.OS.Trusted[0].Subject.Organization).To(ConsistOf("talos"))
	g.Expect(bundle.Trusts(ca)).To(BeTrue())

	config, err := bundle.ClientConfig("demo", nil, time.Now())
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(bundle.ClientConfig("demo", config, time.Now())).To(Equal(config))
	admin, err := base64.StdEncoding.DecodeString(at(g, config, "contexts", at(g, config, "context"), "crt"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(cert.ParseCertsPEM(admin)).To(ConsistOf(HaveField("Subject.Organization", ConsistOf("os:admin"))))
}

func TestDamagedBundleIsRefusedWithoutQuotingItOrStillWorks(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	text, _ := newBundle(g)
	refused := 0
	for range 300 {
		damaged := bytes.Clone(text)
		damaged[random.IntN(len(text))] = planetest.Pick[byte](random, ':', '\n', 'x', '{', 0)
		bundle, err := talos.ParseBundle(damaged)
		if err == nil {
			g.Expect(bundle.TrustdFiles([]string{"192.0.2.1"}, nil, time.Now())).To(HaveKey("token"))
			continue
		}
		refused++
		g.Expect(err.Error()).NotTo(MatchRegexp(`[a-z0-9]{16}|[A-Za-z0-9+/]{40}`))
	}
	g.Expect(refused).To(BeNumerically(">", 100))
}

func FuzzParseBundle(f *testing.F) {
	ca, err := pki.NewAuthority("kubernetes", time.Now())
	text, bundleErr := talos.NewBundle(ca.Pair(), time.Now())
	NewWithT(f).Expect(errors.Join(err, bundleErr)).To(Succeed())
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		if bundle, err := talos.ParseBundle(text); err == nil && (bundle.Record().CA == "" || len(bundle.Record().TokenID) != 6) {
			t.Fatalf("a bundle is accepted with the record %+v", bundle.Record())
		}
	})
}
