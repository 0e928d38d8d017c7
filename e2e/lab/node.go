//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// firstWorker is the last octet of the first worker's address. Clusters' own nodes are below it.
const firstWorker = 20

// A Node is a host with containerd, and with a kubelet once kubeadm has configured one.
type Node struct {
	Name string
	lab  Lab
}

// Node returns the node of that name, whether or not it exists.
func (l Lab) Node(name string) Node { return Node{Name: name, lab: l} }

// Nodes lists the nodes that exist.
func (l Lab) Nodes() ([]Node, error) {
	dirs, err := filepath.Glob(filepath.Join(l.Dir(), "nodes", "*"))
	nodes := make([]Node, len(dirs))
	for i, dir := range dirs {
		nodes[i] = l.Node(filepath.Base(dir))
	}
	return nodes, err
}

func (n Node) file(name string) string { return filepath.Join(n.lab.Dir(), "nodes", n.Name, name) }

func (n Node) read(name string) string {
	text, _ := os.ReadFile(n.file(name)) // a node that is half made has only some of its files
	return string(text)
}

// Address is the node's IP address.
func (n Node) Address() string { return n.read("address") }

// IsRunning says whether the node's first process is alive.
func (n Node) IsRunning() bool {
	_, alive := livePID(n.file("pid"))
	return alive
}

// Path is where the host sees a path of the running node's.
func (n Node) Path(path string) string {
	pid, _ := livePID(n.file("pid"))
	return filepath.Join("/proc", strconv.Itoa(pid), "root", path)
}

// WriteFile writes a file inside the node.
func (n Node) WriteFile(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(n.Path(path)), 0o755), os.WriteFile(n.Path(path), content, 0o600))
}

// Boot starts the node with that version of Kubernetes. An octet of zero means any free address.
func (n Node) Boot(ctx context.Context, version string, octet int) error {
	programs, err := toolbox.Kubernetes(ctx, version)
	if err != nil {
		return err
	}
	if err := n.reserve(octet); err != nil {
		return err
	}
	groups, err := cgroupsFor(n.lab.netns(n.Name))
	err = errors.Join(err,
		os.WriteFile(n.file("cgroups"), []byte(strings.Join(groups, "\n")), 0o600),
		os.WriteFile(n.file("path"), []byte(programs+":"+n.lab.toolsDir()+":/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin"), 0o600))
	if err != nil {
		return err
	}
	hub, own := n.lab.netns("net"), n.lab.netns(n.Name)
	if err := ip(ctx, "netns add "+own,
		"-n "+hub+" link add "+n.link()+" type veth peer name eth0 netns "+own, "-n "+hub+" link set "+n.link()+" master br0 up",
		"-n "+own+" link set lo up", "-n "+own+" addr add "+n.Address()+"/24 dev eth0", "-n "+own+" link set eth0 up",
		"-n "+own+" route add default via "+Gateway); err != nil {
		return err
	}
	start := exec.CommandContext(ctx, "nsenter", "--net="+netnsDir+own, n.lab.program(), "-lab", n.lab.Name, "node-start", n.Name)
	start.Env = n.environment()
	if _, err := toolbox.Output(start); err != nil {
		return err
	}
	if err := Await(ctx, time.Minute, func(context.Context) error {
		_, err := os.Stat(n.Path("/run/booted"))
		if err == nil {
			_, err = os.Stat(n.Path("/run/containerd/containerd.sock"))
		}
		return err
	}); err != nil {
		return fmt.Errorf("node %s did not start: %w\n%s", n.Name, err, n.read("init.log"))
	}
	images, err := WorkerImages(ctx, version)
	published, globErr := filepath.Glob(filepath.Join(n.lab.publishedDir(), "*"))
	return errors.Join(err, globErr, n.Load(ctx, append(images, published...)...))
}

func (l Lab) publishedDir() string { return filepath.Join(l.Dir(), "published") }

// Publish stands in for a registry: each node that boots has that image, until Unpublish.
func (l Lab) Publish(archive string) error {
	return errors.Join(os.MkdirAll(l.publishedDir(), 0o700), os.Symlink(archive, filepath.Join(l.publishedDir(), filepath.Base(archive))))
}

// Unpublish withdraws all such images.
func (l Lab) Unpublish() error { return os.RemoveAll(l.publishedDir()) }

// reserve makes the node's folder, and gives it an address that no other node has.
func (n Node) reserve(octet int) error {
	unlock, err := toolbox.Lock(filepath.Join(n.lab.Dir(), "addresses.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	nodes, err := n.lab.Nodes()
	taken := map[string]bool{}
	for _, node := range nodes {
		taken[node.Address()] = true
	}
	address := func() string { return fmt.Sprintf("172.30.0.%d", octet) }
	if octet == 0 {
		for octet = firstWorker; taken[address()]; {
			octet++
		}
	}
	return errors.Join(err, os.MkdirAll(n.file(""), 0o700), os.WriteFile(n.file("address"), []byte(address()), 0o600))
}

func (n Node) link() string { return "v" + n.Address() }

func (n Node) environment() []string {
	return []string{
		"PATH=" + n.read("path"), "HOME=" + n.lab.Dir(), "HANGAR_CACHE=" + toolbox.CacheDir(),
		"KUBECONFIG=" + adminKubeconfig, "CLUSTERCTL_DISABLE_VERSIONCHECK=true",
	}
}

// Command prepares a command that runs inside the node, in the caller's working directory.
func (n Node) Command(ctx context.Context, command ...string) *exec.Cmd {
	pid, _ := livePID(n.file("pid"))
	dir, _ := os.Getwd() // without one, env says so
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--target", strconv.Itoa(pid), "--mount", "--net", "--pid", "--uts", "--ipc", "env", "-C", dir}, command...)...)
	cmd.Env = n.environment()
	return cmd
}

// Run runs a command inside the node, and returns its output.
func (n Node) Run(ctx context.Context, command ...string) (string, error) {
	return toolbox.Output(n.Command(ctx, command...))
}

// Load imports images from their archives.
func (n Node) Load(ctx context.Context, archives ...string) error {
	for _, archive := range archives {
		if _, err := n.Run(ctx, "ctr", "--namespace", "k8s.io", "images", "import", archive); err != nil {
			return err
		}
	}
	return nil
}

// LoadOnWorkers imports images on each Node of a tenant.
func (l Lab) LoadOnWorkers(ctx context.Context, tenant client.Client, archives ...string) error {
	var workers corev1.NodeList
	err := tenant.List(ctx, &workers)
	for _, worker := range workers.Items {
		err = errors.Join(err, l.Node(worker.Name).Load(ctx, archives...))
	}
	return err
}

// SetPodRange stands in for a CNI: it gives the node's pods addresses on a bridge.
func (n Node) SetPodRange(pods string) error {
	return n.WriteFile("/etc/cni/net.d/10-lab.conflist", fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipMasq": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]]}}]}`, pods))
}

// Route sends the node's traffic for a range to another node.
func (n Node) Route(ctx context.Context, destination string, via Node) error {
	return ip(ctx, "-n "+n.lab.netns(n.Name)+" route replace "+destination+" via "+via.Address())
}

// Remove ends everything in the node, and deletes what it stored. It copes with a node that is half made.
func (n Node) Remove() error {
	if err := kill(n.file("pid")); err != nil {
		return err
	}
	if n.Address() != "" {
		_ = ip(context.Background(), "-n "+n.lab.netns("net")+" link del "+n.link()) // it may not have been made
	}
	err := removeNetns(n.lab.netns(n.Name))
	for group := range strings.FieldsSeq(n.read("cgroups")) {
		// The kernel takes a moment to empty a cgroup whose processes have died.
		err = errors.Join(err, Await(context.Background(), 30*time.Second, func(context.Context) error { return removeCgroup(group) }))
	}
	if err != nil {
		return fmt.Errorf("removing node %s: %w", n.Name, err)
	}
	return os.RemoveAll(n.file(""))
}
