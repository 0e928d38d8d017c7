package preflight

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// v2Controllers are what a kubelet needs on a host with cgroup v2.
var v2Controllers = []string{"cpu", "memory", "pids"}

// kernelLacks reads /proc and /sys below that root. The lab loads no module and enables no controller, since those belong to the machine.
func kernelLacks(root fs.FS) (lacks []string) {
	exists := func(name string) bool {
		_, err := fs.Stat(root, name)
		return err == nil
	}
	if !exists("proc/sys/net/bridge/bridge-nf-call-iptables") {
		lacks = append(lacks, "the module br_netfilter, without which a pod reaches no Service on its own node: run modprobe br_netfilter")
	}
	if exists("sys/fs/cgroup/cgroup.controllers") {
		if missing := missingV2Controllers(root); len(missing) > 0 {
			lacks = append(lacks, "the cgroup controllers "+strings.Join(missing, ", ")+" in this process's cgroup: run it under systemd-run --scope --property=Delegate=yes")
		}
		return lacks
	}
	for _, controller := range V1Controllers {
		if !exists("sys/fs/cgroup/" + controller) {
			lacks = append(lacks, "the cgroup controller "+controller)
		}
	}
	return lacks
}

// missingV2Controllers looks at the parent of this process's cgroup, since that is where the nodes' cgroups go.
func missingV2Controllers(root fs.FS) (missing []string) {
	own, _ := fs.ReadFile(root, "proc/self/cgroup") // what cannot be read is reported as missing
	_, group, _ := strings.Cut(strings.TrimSpace(string(own)), "0::")
	handedDown, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", path.Dir(group), "cgroup.subtree_control"))
	for _, controller := range v2Controllers {
		if !slices.Contains(strings.Fields(string(handedDown)), controller) {
			missing = append(missing, controller)
		}
	}
	return missing
}

// isOnOverlay asks about the nearest folder that exists.
func isOnOverlay(dir string) bool {
	const overlayMagic = 0x794c7630
	var filesystem syscall.Statfs_t
	for syscall.Statfs(dir, &filesystem) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return filesystem.Type == overlayMagic
}
