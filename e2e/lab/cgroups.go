//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangar-capi/hangar/e2e/preflight"
)

const cgroupRoot = "/sys/fs/cgroup"

// ownCgroups maps each hierarchy of this process, by its controllers, to its cgroup there. Version 2 has the key "".
func ownCgroups() (map[string]string, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	own := map[string]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		wanted := slices.ContainsFunc(strings.Split(fields[1], ","), func(controller string) bool {
			return controller == "name=systemd" || slices.Contains(preflight.V1Controllers, controller)
		})
		if preflight.IsCgroupV2() && fields[1] == "" || !preflight.IsCgroupV2() && wanted {
			own[fields[1]] = fields[2]
		}
	}
	return own, err
}

func hierarchyDir(controllers string) string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="))
}

// cgroupsFor names a node's cgroups. They are below the caller's own, so that the node stays inside the caller's limits.
// Version 2 lets no cgroup with processes hand down controllers, so there the node is beside the caller.
func cgroupsFor(name string) ([]string, error) {
	own, err := ownCgroups()
	var groups []string
	for controllers, path := range own {
		if preflight.IsCgroupV2() {
			path = filepath.Dir(path)
		}
		groups = append(groups, filepath.Join(hierarchyDir(controllers), path, name))
	}
	return groups, err
}

func joinCgroup(group string) error {
	if err := os.MkdirAll(group, 0o755); err != nil {
		return err
	}
	if strings.HasPrefix(group, cgroupRoot+"/cpuset/") && !preflight.IsCgroupV2() {
		for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} { // a new cpuset is empty, and takes no process
			inherited, err := os.ReadFile(filepath.Join(group, "..", setting))
			err = errors.Join(err, os.WriteFile(filepath.Join(group, setting), inherited, 0))
			if err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte("0"), 0)
}

func removeCgroup(group string) error {
	var nested []string
	err := filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			nested = append(nested, path)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, dir := range slices.Backward(nested) {
		err = errors.Join(err, unix.Rmdir(dir))
	}
	return err
}

// mountCgroups shows a node its own cgroups as the root.
func mountCgroups() error {
	if preflight.IsCgroupV2() {
		return joinCgroup(cgroupRoot + "/init")
	}
	own, err := ownCgroups()
	err = errors.Join(err, unix.Mount("tmpfs", cgroupRoot, "tmpfs", 0, ""))
	if err != nil {
		return err
	}
	for controllers := range own {
		dir, options := hierarchyDir(controllers), controllers
		if strings.HasPrefix(controllers, "name=") {
			options = "none," + controllers
		}
		if err := errors.Join(os.Mkdir(dir, 0o755), unix.Mount("cgroup", dir, "cgroup", 0, options)); err != nil {
			return fmt.Errorf("mounting the cgroups of %s: %w", controllers, err)
		}
		if names := strings.Split(controllers, ","); len(names) > 1 {
			for _, name := range names {
				err = errors.Join(err, os.Symlink(dir, hierarchyDir(name)))
			}
		}
	}
	return err
}

// handDownControllers lets the kubelet use version 2's controllers. It fails while a process is left in the node's root.
func handDownControllers() error {
	available, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	for controller := range strings.FieldsSeq(string(available)) {
		err = errors.Join(err, os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+"+controller), 0))
	}
	return err
}
