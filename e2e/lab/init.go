//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangar-capi/hangar/e2e/preflight"
)

// machineSettings are what the kubelet would write for the whole machine. It is shown private files that hold them already.
var machineSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + pauseImage + `"
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "` + preflight.CNIDir + `"
`

// kubeletFlags override what kubeadm configures for a machine of its own: a node has no systemd, and shares its disk and memory.
var kubeletFlags = []string{
	"--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf", "--kubeconfig=/etc/kubernetes/kubelet.conf",
	"--config=/var/lib/kubelet/config.yaml", "--cgroup-driver=cgroupfs", "--fail-swap-on=false", "--oom-score-adj=0",
	"--resolv-conf=/etc/resolv.conf", "--image-gc-high-threshold=100", "--eviction-hard=memory.available<1Mi",
}

// Start runs in the node's network namespace. It enters the node's cgroups, and leaves Init running in new namespaces.
func (n Node) Start() error {
	for group := range strings.FieldsSeq(n.read("cgroups")) {
		if err := joinCgroup(group); err != nil {
			return fmt.Errorf("entering %s: %w", group, err)
		}
	}
	cmd := exec.Command(n.lab.program(), "-lab", n.lab.Name, "node-init", n.Name)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP}
	return detach(cmd, n.file("init.log"), n.file("pid"))
}

// Init is the node's first process. When it dies, the kernel ends all the others and drops the node's mounts.
func (n Node) Init() error {
	if os.Getpid() != 1 {
		return errors.New("node-init must be the first process of a new PID namespace")
	}
	if err := n.mount(); err != nil {
		return fmt.Errorf("mounting: %w", err)
	}
	if preflight.IsCgroupV2() {
		if err := Await(context.Background(), 10*time.Second, func(context.Context) error { return handDownControllers() }); err != nil {
			return fmt.Errorf("enabling cgroup controllers: %w", err)
		}
	}
	for path, content := range map[string]string{
		"/etc/resolv.conf":            "nameserver " + Gateway + "\n",
		"/etc/hosts":                  "127.0.0.1 localhost\n",
		"/etc/containerd/config.toml": containerdConfig,
		"/run/booted":                 "",
	} {
		if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Sethostname([]byte(n.Name)), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		os.RemoveAll("/etc/kubernetes"), os.RemoveAll("/etc/cni"),
		os.MkdirAll("/etc/kubernetes/manifests", 0o755), os.MkdirAll("/etc/cni/net.d", 0o755)); err != nil {
		return err
	}
	return supervise()
}

// mount gives the node its own copy of every folder that containerd, the kubelet or a pod's host path writes to.
func (n Node) mount() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	var err error
	for _, dir := range []string{"etc", "usr", "opt"} {
		upper, work := n.file(dir), n.file(dir+"-work")
		err = errors.Join(err, os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755),
			unix.Mount("overlay", "/"+dir, "overlay", 0, "lowerdir=/"+dir+",upperdir="+upper+",workdir="+work))
	}
	for _, dir := range []string{"lib", "log"} {
		err = errors.Join(err, os.Mkdir(n.file(dir), 0o755), unix.Mount(n.file(dir), "/var/"+dir, "", unix.MS_BIND, ""))
	}
	isV2 := preflight.IsCgroupV2() // asked before /sys is covered
	err = errors.Join(err, unix.Mount("proc", "/proc", "proc", 0, ""), unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"), unix.Mount("sysfs", "/sys", "sysfs", 0, ""))
	if err == nil && isV2 {
		err = unix.Mount("cgroup2", cgroupRoot, "cgroup2", 0, "")
	}
	if err != nil {
		return err
	}
	for setting, value := range machineSettings {
		private := "/run/" + strings.ReplaceAll(setting, "/", ".")
		err = errors.Join(err, os.WriteFile(private, []byte(value+"\n"), 0o644), coverIfPresent("/proc/sys/"+setting, private))
	}
	return errors.Join(err, coverIfPresent("/dev/kmsg", "/dev/null"), mountCgroups(), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

func coverIfPresent(path, with string) error {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return unix.Mount(with, path, "", unix.MS_BIND, "")
}

// supervise keeps containerd running, and the kubelet once kubeadm has written its files. It also collects orphans.
func supervise() error {
	running := map[int]string{}
	for {
		commands := map[string][]string{"containerd": nil}
		if flags, ok := kubeadmFlags(); ok {
			commands["kubelet"] = append(flags, kubeletFlags...)
		}
		for _, name := range running {
			delete(commands, name)
		}
		for name, arguments := range commands {
			log, err := os.OpenFile("/var/log/"+name+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
			if err != nil {
				return err
			}
			cmd := exec.Command(name, arguments...)
			cmd.Stdout, cmd.Stderr = log, log
			if err := errors.Join(cmd.Start(), log.Close()); err != nil {
				return err
			}
			running[cmd.Process.Pid] = name
			_ = cmd.Process.Release() // the loop below waits for it
		}
		time.Sleep(300 * time.Millisecond)
		for {
			ended, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil)
			if ended <= 0 {
				break
			}
			delete(running, ended)
		}
	}
}

func kubeadmFlags() ([]string, bool) {
	_, configErr := os.Stat("/var/lib/kubelet/config.yaml")
	text, err := os.ReadFile("/var/lib/kubelet/kubeadm-flags.env")
	_, flags, _ := strings.Cut(string(text), "=")
	return strings.Fields(strings.Trim(flags, "\"\n")), err == nil && configErr == nil
}
