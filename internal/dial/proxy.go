package dial

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
)

var (
	// localNames lead a proxy to itself or to its cloud's metadata service, though the manager may not resolve them.
	localNames = regexp.MustCompile(`^((.*\.)?localhost|localhost\.localdomain|ip6-(localhost|loopback)|(metadata|instance-data)(\..*\.internal|\.goog)?)$`)
	// numericName ends in a number, as no DNS name does. A proxy may read 2130706433 or 0x7f.1 as an address.
	numericName = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

// A ProxyChooser is the Proxy of an http.Transport.
type ProxyChooser func(*http.Request) (*url.URL, error)

// GuardProxy refuses the requests that System would not dial, since with a proxy it is not the one that dials.
func GuardProxy(network Network, choose ProxyChooser) ProxyChooser {
	return func(request *http.Request) (*url.URL, error) {
		proxy, err := choose(request)
		if proxy == nil {
			return nil, err
		}
		if err := checkHost(request.Context(), network, request.URL.Hostname()); err != nil {
			return nil, fmt.Errorf("%s: %w", request.URL.Hostname(), err)
		}
		return proxy, nil
	}
}

func checkHost(ctx context.Context, network Network, host string) error {
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	if ip, err := netip.ParseAddr(name); err == nil {
		return CheckAddress(ip)
	}
	if localNames.MatchString(name) || numericName.MatchString(name) {
		return errors.New("a name that may stand for a loopback or a metadata service's address is never dialled")
	}
	addresses, _ := Resolve(ctx, network, host) // behind a proxy, often only that can resolve outside names
	for _, ip := range addresses {
		if err := CheckAddress(ip); err != nil {
			return err
		}
	}
	return nil
}
