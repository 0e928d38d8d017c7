package kube

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"
)

// Nothing is dialled: the rule is asked by itself.
func TestLinkLocalAddressesAreRefused(t *testing.T) {
	for address, isRefused := range map[string]bool{"169.254.1.1:80": true, "[::ffff:169.254.1.1]:80": true, "[fe80::1%eth0]:80": true, "10.0.0.1:443": false, "[2001:db8::1]:443": false} {
		NewWithT(t).Expect(refuseLinkLocal("tcp", address, nil) != nil).To(Equal(isRefused), address)
	}
}

func TestEndlessReplyIsCutShort(t *testing.T) {
	g := NewWithT(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, rand.Reader) }))
	defer server.Close()
	response, err := (&http.Client{Transport: Bounded(server.Client().Transport)}).Get(server.URL)
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { g.Expect(response.Body.Close()).To(Succeed()) }()
	_, err = io.Copy(io.Discard, response.Body)
	g.Expect(err).To(MatchError(ContainSubstring("4 MiB")))
}
