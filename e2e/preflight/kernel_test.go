package preflight

import (
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
)

func TestKernelWithCgroupV2(t *testing.T) {
	g := NewWithT(t)
	machine := fstest.MapFS{
		"sys/fs/cgroup/cgroup.controllers":                {Data: []byte("cpuset cpu memory pids\n")},
		"sys/fs/cgroup/user.slice/cgroup.subtree_control": {Data: []byte("cpuset memory pids\n")},
		"proc/self/cgroup":                                {Data: []byte("0::/user.slice/session-1.scope\n")},
	}
	g.Expect(kernelLacks(machine)).To(ConsistOf(ContainSubstring("modprobe br_netfilter"), ContainSubstring("controllers cpu in")))

	machine["proc/sys/net/bridge/bridge-nf-call-iptables"] = &fstest.MapFile{}
	machine["sys/fs/cgroup/user.slice/cgroup.subtree_control"].Data = []byte("cpu memory pids\n")
	g.Expect(kernelLacks(machine)).To(BeEmpty())
}
