package readiness

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"
)

// AwaitsKey says whether the key set at that address has the old token key, and lacks the new one. Verifiers that go by it would refuse new tokens.
// One that cannot be read, or that has neither key, is not waited for: nothing shows that anyone goes by it.
func AwaitsKey(ctx context.Context, transport http.RoundTripper, address, oldID, newID string) bool {
	const timeout, largest = 5 * time.Second, 256 << 10
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return false
	}
	response, err := (&http.Client{Transport: transport, Timeout: timeout}).Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	type key struct {
		ID string `json:"kid"`
	}
	var set struct {
		Keys []key `json:"keys"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, largest)).Decode(&set) != nil {
		return false
	}
	return slices.Contains(set.Keys, key{oldID}) && !slices.Contains(set.Keys, key{newID})
}
