//go:build linux

// Package lab runs real Kubernetes clusters on one machine, with no container engine and no registry.
// Each node is a set of Linux namespaces on a private bridge that has no route out.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hangar-capi/hangar/e2e/preflight"
	"github.com/hangar-capi/hangar/hack/toolbox"
)

// Gateway is the bridge's address, and the nodes' name server.
const Gateway = "172.30.0.1"

// Annotations that steer the lab's cloud.
const (
	// NameOnly gives a Service a load balancer with a name and no IP address.
	NameOnly = "lab.test/name-only"
	// Dead gives a Machine a server that never boots.
	Dead = "lab.test/dead"
	// CloudController withholds a Machine's provider ID from its Node until a pod with that app label is Ready.
	CloudController = "lab.test/cloud-controller"
	// CNINeedsAPI withholds a Machine's pod network until the kubernetes Service answers there, as Flannel and Calico do.
	CNINeedsAPI = "lab.test/cni-needs-api"
)

// A Lab is one private network and its nodes. Labs of different names do not meet.
type Lab struct {
	Name string
	// Progress is told of each stage and its time.
	Progress io.Writer
}

// Dir holds the lab's state. It goes when the lab does.
func (l Lab) Dir() string { return filepath.Join(toolbox.CacheDir(), "labs", l.Name) }

// program is the lab's own copy of e2e/cmd/lab, which runs the nodes and the cloud.
func (l Lab) program() string { return filepath.Join(toolbox.CacheDir(), "build", "lab-"+l.Name) }

func (l Lab) netns(node string) string { return "hangar-" + l.Name + "-" + node }

// AtGateway comes before a command that is to listen on the gateway's address, as a service outside every cluster.
func (l Lab) AtGateway() []string { return []string{"nsenter", "--net=" + netnsDir + l.netns("net")} }

// Stage runs one step, and prints it with its time.
func (l Lab) Stage(name string, step func() error) error {
	start := time.Now()
	_, _ = fmt.Fprintf(l.Progress, "%s ...\n", name)
	if err := step(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	_, _ = fmt.Fprintf(l.Progress, "%s: done in %.1f s\n", name, time.Since(start).Seconds())
	return nil
}

// Up installs what is missing, and makes the network. It refuses a lab that is up, which may be someone's.
// After a failure there is nothing for the caller to take down.
func (l Lab) Up(ctx context.Context) error {
	if err := preflight.Check(); err != nil {
		return err
	}
	hub := l.netns("net")
	if _, err := os.Stat(netnsDir + hub); err == nil {
		return fmt.Errorf("the lab %q is up already. To remove it: go run ./e2e/cmd/lab -lab %[1]s down", l.Name)
	}
	if err := l.Stage("Installing the lab's programs and images into "+toolbox.CacheDir(), func() error { return l.install(ctx) }); err != nil {
		return err
	}
	// Of two runs that have come this far, only one can make the namespace.
	if err := ip(ctx, "netns add "+hub); err != nil {
		return err
	}
	if err := l.prepare(ctx); err != nil {
		return errors.Join(err, l.Down())
	}
	return nil
}

// prepare clears away the files of a lab that a reboot has ended, and makes the bridge.
func (l Lab) prepare(ctx context.Context) error {
	hub := l.netns("net")
	if err := errors.Join(os.RemoveAll(l.Dir()), os.MkdirAll(l.Dir(), 0o700)); err != nil {
		return err
	}
	// Without an address of its own, a bridge takes one of its nodes'. When that node goes, the others lose their gateway for a minute.
	if err := ip(ctx, "-n "+hub+" link set lo up", "-n "+hub+" link add br0 address 02:00:ac:1e:00:01 type bridge",
		"-n "+hub+" addr add "+Gateway+"/24 dev br0", "-n "+hub+" link set br0 up"); err != nil {
		return err
	}
	// These settings belong to the namespace, not to the machine.
	return inNetns(hub, func() error {
		return errors.Join(
			os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv4/conf/all/send_redirects", []byte("0"), 0),
			os.WriteFile("/proc/sys/net/ipv4/conf/br0/send_redirects", []byte("0"), 0))
	})
}

// Down removes every process, node and namespace of the lab. It takes no context, since it also runs after an interrupt.
func (l Lab) Down() error {
	daemons, err := filepath.Glob(filepath.Join(l.Dir(), "*.pid"))
	for _, pidFile := range daemons {
		err = errors.Join(err, kill(pidFile))
	}
	nodes, listErr := l.Nodes()
	for _, node := range nodes {
		err = errors.Join(err, node.Remove())
	}
	err = errors.Join(err, listErr, removeNetns(l.netns("net")))
	if err != nil {
		return fmt.Errorf("removing lab %s: %w", l.Name, err)
	}
	return os.RemoveAll(l.Dir())
}

// ip runs commands of iproute2, whose arguments hold no spaces.
func ip(ctx context.Context, commands ...string) error {
	for _, command := range commands {
		if _, err := toolbox.Output(exec.CommandContext(ctx, "ip", strings.Fields(command)...)); err != nil {
			return err
		}
	}
	return nil
}

// Await calls check until it succeeds, and otherwise returns its last error.
func Await(ctx context.Context, limit time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), last)
		case <-time.After(200 * time.Millisecond):
		}
	}
}
