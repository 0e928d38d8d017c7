package kube

import (
	"testing"

	. "github.com/onsi/gomega"
)

// Nothing is dialled: the rule is asked by itself.
func TestLinkLocalAddressesAreRefused(t *testing.T) {
	for address, isRefused := range map[string]bool{"169.254.1.1:80": true, "[::ffff:169.254.1.1]:80": true, "[fe80::1%eth0]:80": true, "10.0.0.1:443": false, "[2001:db8::1]:443": false} {
		NewWithT(t).Expect(refuseLinkLocal("tcp", address, nil) != nil).To(Equal(isRefused), address)
	}
}
