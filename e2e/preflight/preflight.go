// Package preflight says what a machine lacks for the lab. It uses only the standard library, so that it compiles at once.
package preflight

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// CNIDir is where Debian keeps the CNI plugins.
const CNIDir = "/usr/lib/cni"

// V1Controllers are the hierarchies that a node needs on a host with cgroup v1.
var V1Controllers = []string{"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"}

// packages are Debian's names for what provides each program.
var packages = map[string]string{
	"containerd": "containerd", "ctr": "containerd", "runc": "runc", CNIDir + "/bridge": "containernetworking-plugins",
	"/usr/sbin/xtables-nft-multi": "iptables", "/usr/sbin/nft": "nftables", "/usr/sbin/conntrack": "conntrack", "/sbin/ipset": "ipset",
	"ip": "iproute2", "nsenter": "util-linux", "busybox": "busybox-static",
}

// MissingPackages are the Debian packages that the lab has yet to install.
func MissingPackages() []string {
	missing := map[string]bool{}
	for program, provider := range packages {
		if _, err := exec.LookPath(program); err != nil {
			missing[provider] = true
		}
	}
	return slices.Sorted(maps.Keys(missing))
}

// IsCgroupV2 says whether the host has the unified hierarchy.
func IsCgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

// Check lists everything that is missing and that the lab cannot install.
func Check() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("the lab needs Linux on amd64, and this is %s on %s", runtime.GOOS, runtime.GOARCH)
	}
	var lacks []string
	if os.Geteuid() != 0 {
		lacks = append(lacks, `root, for namespaces and cgroups: run it with sudo --preserve-env=PATH`)
	} else if exec.Command("unshare", "--mount", "--net", "--pid", "--fork", "true").Run() != nil {
		lacks = append(lacks, "the right to make namespaces: in a container, make it a privileged one")
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		lacks = append(lacks, "micromamba, which installs Kubernetes from conda-forge: see https://mamba.readthedocs.io")
	}
	if _, err := exec.LookPath("apt-get"); err != nil && len(MissingPackages()) > 0 {
		lacks = append(lacks, "apt-get, or else these packages in Debian's layout: "+strings.Join(MissingPackages(), ", "))
	}
	lacks = append(lacks, kernelLacks(os.DirFS("/"))...)
	if isOnOverlay(toolbox.CacheDir()) {
		lacks = append(lacks, "a cache folder that is not on overlayfs, which cannot hold a node's files: set HANGAR_CACHE to a volume")
	}
	for _, private := range []string{"/etc/", "/usr/", "/opt/", "/run/", "/var/lib/", "/var/log/"} {
		if strings.HasPrefix(toolbox.CacheDir(), private) {
			lacks = append(lacks, "a cache folder outside "+private+", of which each node has its own: set HANGAR_CACHE")
		}
	}
	if len(lacks) == 0 {
		return nil
	}
	return errors.New("this machine cannot run the lab. It needs:\n  - " + strings.Join(lacks, "\n  - "))
}
