package readiness_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/readiness"
)

func TestOnlyAKeySetWithTheOldKeyAloneIsAwaited(t *testing.T) {
	for reply, want := range map[string]bool{
		`{"keys": [{"kty": "RSA", "kid": "old"}]}`:   true,
		`{"keys": [{"kid": "old"}, {"kid": "new"}]}`: false,
		`{"keys": [{"kid": "other"}]}`:               false,
		`<html>Not found</html>`:                     false,
	} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, reply) }))
		NewWithT(t).Expect(readiness.AwaitsKey(t.Context(), server.Client().Transport, server.URL, "old", "new")).To(Equal(want), reply)
		server.Close()
		NewWithT(t).Expect(readiness.AwaitsKey(t.Context(), server.Client().Transport, server.URL, "old", "new")).Error().To(HaveOccurred())
	}
}
