package dial

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// Nothing is dialled: the rule is asked by itself.
func TestLocalAndMetadataAddressesAreRefused(t *testing.T) {
	g := NewWithT(t)
	refused := []string{"169.254.1.1:80", "[::ffff:169.254.1.1]:80", "[fe80::1%eth0]:80", "127.0.0.1:8080", "127.9.9.9:80", "[::1]:80", "[::ffff:127.0.0.1]:80", "0.0.0.0:80", "[::]:80"}
	for _, ip := range metadataServices {
		refused = append(refused, net.JoinHostPort(ip.String(), "80"))
	}
	for _, address := range refused {
		g.Expect(refuseLocal("tcp", address, nil)).NotTo(Succeed(), address)
	}
	for _, address := range []string{"10.0.0.1:443", "[2001:db8::1]:443", "[fd00::1]:443"} {
		g.Expect(refuseLocal("tcp", address, nil)).To(Succeed(), address)
	}
}

func TestRepliesAreBounded(t *testing.T) {
	for name, tt := range map[string]struct {
		kind, start, repeated, refusal string
	}{
		"an endless text":                {"text/plain", "", "ok ", "4 MiB"},
		"an endless string":              {"application/json", `{"a": "`, `[,\"`, "4 MiB"},
		"an endless list of empty items": {"application/json; charset=utf-8", `{"items": [`, "{},", "10000 items"},
		"protobuf":                       {"application/vnd.kubernetes.protobuf", "k8s\x00", "\x12\x00", "not JSON"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", tt.kind)
			for _, err := io.WriteString(w, tt.start); err == nil; {
				_, err = io.WriteString(w, strings.Repeat(tt.repeated, 1000))
			}
		}))
		response, err := (&http.Client{Transport: Bounded(server.Client().Transport)}).Get(server.URL)
		if err == nil {
			_, err = io.Copy(io.Discard, response.Body)
			err = errors.Join(err, response.Body.Close())
		}
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(tt.refusal)), name)
		server.Close()
	}
}

func FuzzListItemsAreCounted(f *testing.F) {
	f.Add([]byte(`{"a": [1, {"b": [], "c": "[,\\\"]"}, [2, 3]], "d": null}`), 7)
	f.Fuzz(func(t *testing.T, text []byte, cut int) {
		var counter listCounter
		cut = min(max(cut, 0), len(text))
		counter.scan(text[:cut])
		counter.scan(text[cut:])
		if !json.Valid(text) {
			return
		}
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		NewWithT(t).Expect(counter.items).To(Equal(itemsIn(decoder)))
	})
}

// itemsIn counts as listCounter does, in the next value of valid JSON.
func itemsIn(decoder *json.Decoder) (items int) {
	token, _ := decoder.Token()
	if _, isNested := token.(json.Delim); !isNested {
		return 0
	}
	members := 0
	for ; decoder.More(); members++ {
		items += itemsIn(decoder)
	}
	if _, _ = decoder.Token(); token == json.Delim('[') {
		items += max(members, 1)
	}
	return items
}
