//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const netnsDir = "/run/netns/"

// Daemon starts a program that outlives the caller, and that Down ends. Its output goes to a log of that name.
func (l Lab) Daemon(name string, cmd *exec.Cmd) error {
	return detach(cmd, filepath.Join(l.Dir(), name+".log"), filepath.Join(l.Dir(), name+".pid"))
}

// StopDaemon ends one before the lab goes.
func (l Lab) StopDaemon(name string) error { return kill(filepath.Join(l.Dir(), name+".pid")) }

func detach(cmd *exec.Cmd, logFile, pidFile string) error {
	log, err := os.OpenFile(logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setsid = log, log, true
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	born, _ := birth(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }() // only so that it leaves no zombie
	return os.WriteFile(pidFile, fmt.Appendf(nil, "%d %s", cmd.Process.Pid, born), 0o600)
}

// birth is when a live process started, which tells it from a later one with the same id.
func birth(pid int) (string, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", false
	}
	const stateField, startField = 0, 19 // counted from after the program's name
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	return fields[startField], fields[stateField] != "Z"
}

// livePID returns the process that detach recorded, if it still runs.
func livePID(pidFile string) (int, bool) {
	text, _ := os.ReadFile(pidFile) // without the file there is no process
	number, recorded, _ := strings.Cut(string(text), " ")
	pid, err := strconv.Atoi(number)
	if err != nil {
		return 0, false
	}
	born, alive := birth(pid)
	return pid, alive && born == recorded
}

func kill(pidFile string) error {
	return Await(context.Background(), time.Minute, func(context.Context) error {
		pid, alive := livePID(pidFile)
		if !alive {
			return nil
		}
		return errors.Join(fmt.Errorf("process %d is still running", pid), syscall.Kill(pid, syscall.SIGKILL))
	})
}

func removeNetns(name string) error {
	if _, err := os.Stat(netnsDir + name); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return ip(context.Background(), "netns del "+name)
}

// inNetns runs a function on a thread in that network namespace. Sockets that it opens stay there.
func inNetns(name string, run func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		namespace, err := os.Open(netnsDir + name)
		if err == nil {
			err = errors.Join(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET), namespace.Close())
		}
		if err == nil {
			err = run()
		}
		done <- err
	}()
	return <-done
}

// Listen listens inside the node.
func (n Node) Listen(address string) (net.Listener, error) {
	return listen(n.lab.netns(n.Name), address)
}

// Listen listens on a port of the gateway.
func (l Lab) Listen(port int) (net.Listener, error) {
	return listen(l.netns("net"), fmt.Sprint(Gateway, ":", port))
}

func listen(netns, address string) (listener net.Listener, err error) {
	err = inNetns(netns, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

// Dial connects from the node, which reaches its cluster's pods and Services and every load balancer.
// It takes only IP addresses, because a name would be looked up outside the lab.
func (n Node) Dial(ctx context.Context, network, address string) (connection net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if named, ok := AddressOf(host); ok {
		host = named.String()
	}
	if net.ParseIP(host) == nil {
		return nil, fmt.Errorf("%s is not an address in the lab", host)
	}
	err = inNetns(n.lab.netns(n.Name), func() (err error) {
		connection, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(host, port))
		return err
	})
	return connection, err
}
