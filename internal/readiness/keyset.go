package readiness

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"
)

// AwaitsKey says whether the key set at that address has the old token key, and lacks the new one. Verifiers that go by it would refuse new tokens.
// It fails if the server does not say. A reply without either key is not waited for.
func AwaitsKey(ctx context.Context, transport http.RoundTripper, address, oldID, newID string) (bool, error) {
	const timeout, largest = 5 * time.Second, 256 << 10
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return false, err
	}
	response, err := (&http.Client{Transport: transport, Timeout: timeout}).Do(request)
	if err != nil {
		return false, err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	if response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests {
		return false, errors.New(http.StatusText(response.StatusCode))
	}
	type key struct {
		ID string `json:"kid"`
	}
	var set struct {
		Keys []key `json:"keys"`
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, largest))
	if err != nil {
		return false, err
	}
	_ = json.Unmarshal(body, &set) // anything else has no keys
	return slices.Contains(set.Keys, key{oldID}) && !slices.Contains(set.Keys, key{newID}), nil
}
