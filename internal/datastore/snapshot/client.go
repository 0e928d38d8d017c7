package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Client calls a keeper. Its credential is of the peers' CA.
type Client struct {
	Network    dial.Network
	Keeper     plane.Endpoint
	Credential pki.Credential
}

// Report asks which snapshots there are.
func (c Client) Report(ctx context.Context) (report Report, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err = c.call(ctx, http.MethodGet, "/snapshots", func(body io.Reader) error { return json.NewDecoder(body).Decode(&report) })
	return report, err
}

// Ask has a snapshot of that name taken, unless it exists. It does not wait for that. The spared one is not removed to make room.
func (c Client) Ask(ctx context.Context, name, spared string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return c.call(ctx, http.MethodPut, "/snapshots/"+name+"?spare="+url.QueryEscape(spared), func(io.Reader) error { return nil })
}

func (c Client) download(ctx context.Context, name, path string) error {
	return c.call(ctx, http.MethodGet, "/snapshots/"+name, func(body io.Reader) error { return writeFile(path, body) })
}

func (c Client) call(ctx context.Context, method, path string, read func(io.Reader) error) error {
	config, err := c.Credential.TLS()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Keeper.URL()+path, nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{DialContext: c.Network.DialContext, TLSClientConfig: config, TLSHandshakeTimeout: answerTimeout, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return dial.Describe(c.Keeper, err)
	}
	defer func() { _ = response.Body.Close() }() // it has been read
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s with %s", c.Keeper, path, response.Status)
	}
	return read(response.Body)
}
