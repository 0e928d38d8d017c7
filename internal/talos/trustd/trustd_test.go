package trustd_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/cert"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/talos"
	"github.com/hangar-capi/hangar/internal/talos/trustd"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serve starts trustd, and returns a worker's client and a way to change the names in trustd's certificate.
func serve(t *testing.T) (fixtures.TrustdClient, func(hosts ...string)) {
	g, dir := NewWithT(t), t.TempDir()
	bundle := must(talos.ParseBundle(must(talos.NewBundle(must(pki.NewAuthority("kubernetes", time.Now())).Pair(), time.Now()))))
	serveAs := func(hosts ...string) {
		g.Expect(testenv.WriteFiles(dir, must(bundle.TrustdFiles(hosts, nil, time.Now())))).To(Succeed())
	}
	serveAs("127.0.0.1")
	listener, ended := must(net.Listen("tcp", "127.0.0.1:0")), make(chan error, 1)
	go func() { ended <- trustd.Serve(t.Context(), listener, os.DirFS(dir), slog.New(slog.DiscardHandler)) }()
	t.Cleanup(func() { g.Expect(<-ended).To(Succeed()) })
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}
	return fixtures.TrustdClient{Dial: dial, Address: "127.0.0.1:50001", CA: bundle.OS.Bundle(), Token: bundle.TrustdToken}, serveAs
}

func request() []byte {
	return must(fixtures.TrustdRequest(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
}

func TestRightTokenGetsAServingCertificateWithNoOrganization(t *testing.T) {
	g := NewWithT(t)
	worker, _ := serve(t)
	for _, key := range []crypto.Signer{
		ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(rsa.GenerateKey(rand.Reader, 2048)),
	} {
		unknownField := []byte{0x18, 0x01}
		ca, text, err := worker.Call(t.Context(), append(unknownField, must(fixtures.TrustdRequest(key))...))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(ca).To(Equal(worker.CA))

		signed, roots := must(cert.ParseCertsPEM(text))[0], must(cert.NewPoolFromBytes(ca))
		g.Expect(signed.PublicKey).To(Equal(key.Public()))
		g.Expect(signed.Subject.String()).To(Equal("CN=worker"))
		g.Expect(signed.NotAfter).To(BeTemporally("~", time.Now().Add(24*time.Hour), time.Hour))
		for _, name := range []string{"worker.example", "192.0.2.7"} {
			g.Expect(signed.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})).NotTo(BeEmpty())
		}
		g.Expect(signed.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})).Error().To(HaveOccurred())
	}
}

func TestWrongTokenGetsNothing(t *testing.T) {
	worker, _ := serve(t)
	for _, token := range []string{"", "abcdef.0123456789abcdef", worker.Token[:22], worker.Token + "0"} {
		worker.Token = token
		NewWithT(t).Expect(worker.Call(t.Context(), request())).Error().To(MatchError("status 16, with 0 bytes"))
	}
}

func TestBrokenRequestIsInvalid(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	worker, _ := serve(t)
	whole := request()
	forged := bytes.Clone(whole)
	forged[len(forged)-50] ^= 1 // in the signature
	broken := [][]byte{nil, forged}
	for range 50 {
		broken = append(broken, whole[:random.IntN(len(whole))])
	}
	for _, message := range broken {
		g.Expect(worker.Call(t.Context(), message)).Error().To(MatchError("status 3, with 0 bytes"), fmt.Sprint(len(message)))
	}
}

func TestLargeRequestIsRefused(t *testing.T) {
	worker, _ := serve(t)
	NewWithT(t).Expect(worker.Call(t.Context(), make([]byte, 65<<10))).Error().To(MatchError("status 8, with 0 bytes"))
}

func TestNewCertificateIsServedWithoutARestart(t *testing.T) {
	g := NewWithT(t)
	worker, serveAs := serve(t)
	worker.Address = "api.example:50001"
	g.Expect(worker.Call(t.Context(), request())).Error().To(MatchError(ContainSubstring("certificate")))
	serveAs("api.example")
	g.Expect(worker.Call(t.Context(), request())).Error().NotTo(HaveOccurred())
}
