package pki_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

func TestOnlyOneSafePublicKeyIsTakenHoweverItIsSaved(t *testing.T) {
	g, random := NewWithT(t), planetest.Random()
	encode := func(key crypto.PublicKey) []byte {
		der, err := x509.MarshalPKIXPublicKey(key)
		g.Expect(err).NotTo(HaveOccurred())
		return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
	}
	onCurve := func(curve elliptic.Curve) []byte {
		key, err := ecdsa.GenerateKey(curve, rand.Reader)
		g.Expect(err).NotTo(HaveOccurred())
		return encode(key.Public())
	}
	ofBits := func(bits uint) []byte {
		return encode(&rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), int(bits-1), 1), E: 65537})
	}
	good := onCurve(elliptic.P256())
	for _, text := range [][]byte{good, ofBits(2048), slices.Concat([]byte("\ufeff"), bytes.ReplaceAll(good, []byte("\n"), []byte("\r\n"))), bytes.TrimSpace(good)} {
		g.Expect(pki.ParsePublicKey(text)).NotTo(BeNil())
	}
	for _, text := range [][]byte{nil, onCurve(elliptic.P224()), ofBits(1024), ofBits(16384), slices.Concat(good, good)} {
		g.Expect(pki.ParsePublicKey(text)).Error().To(HaveOccurred())
	}
	for range 500 {
		g.Expect(pki.ParsePublicKey(good[:random.IntN(len(good)-1)])).Error().To(HaveOccurred())
	}
}
