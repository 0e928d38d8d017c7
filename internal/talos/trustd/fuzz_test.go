package trustd

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// Anyone who reaches the port can send these bytes. Whatever comes before it, the last csr field counts.
func FuzzRequest(f *testing.F) {
	f.Add([]byte("\x0a\x03csr\x10\x01"), []byte("-----BEGIN CERTIFICATE REQUEST-----\nAA==\n-----END CERTIFICATE REQUEST-----\n"))
	f.Fuzz(func(t *testing.T, before, csr []byte) {
		if _, err := decodeRequest(before); err != nil {
			return
		}
		message := protowire.AppendBytes(protowire.AppendTag(before, requestCSR, protowire.BytesType), csr)
		if found, err := decodeRequest(message); err != nil || !bytes.Equal(found, csr) {
			t.Fatalf("%q gives %q, %v", message, found, err)
		}
		if request, err := parseRequest(message); err == nil && request.CheckSignature() != nil {
			t.Fatalf("%q is accepted without its signature", csr)
		}
	})
}
