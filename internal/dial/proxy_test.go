package dial

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"testing"

	. "github.com/onsi/gomega"
)

// names is a network that only resolves.
type names struct {
	Network
	known map[string]string
}

func (n names) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	if address, isKnown := n.known[host]; isKnown {
		return []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr(address)}, nil
	}
	return nil, errors.New("no such host")
}

// Nothing is dialled: the rule is asked by itself.
func TestAProxyIsNotAskedForWhatWouldNotBeDialled(t *testing.T) {
	g, proxy := NewWithT(t), &url.URL{Host: "proxy.example"}
	choose := GuardProxy(names{known: map[string]string{"inside.example": "127.0.0.1", "outside.example": "192.0.2.2"}}, http.ProxyURL(proxy))
	to := func(host string) *http.Request { return &http.Request{URL: &url.URL{Scheme: "http", Host: host}} }
	for _, host := range []string{
		"169.254.1.1", "127.0.0.2:80", "[::1]", "[::ffff:169.254.1.1]", "0.0.0.0", "inside.example", "LOCALHOST.", "a.localhost",
		"metadata.google.internal", "metadata", "instance-data.ec2.internal", "2130706433", "0x7f.1", "0177.0.0.1", "127.0.0.1.",
	} {
		g.Expect(choose(to(host))).Error().To(MatchError(ContainSubstring("never dialled")), host)
	}
	for _, host := range []string{"outside.example", "only-the-proxy-knows.example", "metadata.example", "10.0.0.1:9000", "[2001:db8::1]", "s3"} {
		g.Expect(choose(to(host))).To(Equal(proxy), host)
	}
}
