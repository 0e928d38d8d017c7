package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
)

// A Process is a program that a test runs on the loopback interface.
type Process struct {
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

// Start runs a program, with its output in a file of that folder.
func Start(dir, program string, arguments ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(program, arguments...), log: filepath.Join(dir, filepath.Base(program)+".log"), ended: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := errors.Join(p.cmd.Start(), log.Close()); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // its log says why it ended
		close(p.ended)
	}()
	return p, nil
}

// Stop kills the program, and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // it may have ended by itself
	<-p.ended
}

// Ended is closed once the program has.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// Log is the end of the program's output, as much as a kubelet keeps for a container's status.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text[max(0, len(text)-2048):])
}

var lastPort atomic.Int32

// FreePort finds a port for a program to listen on. It lies below the ports of outgoing connections,
// in a block of this process's own, so that nothing takes it before the program does.
func FreePort() int {
	const first, blocks, blockSize = 12000, 100, 200
	for {
		port := first + os.Getpid()%blocks*blockSize + int(lastPort.Add(1))%blockSize
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			return port
		}
	}
}

// WriteFiles writes the entries of a Secret into a folder.
func WriteFiles(dir string, files pki.Files) error {
	err := os.MkdirAll(dir, 0o700)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}

// StartEtcd runs one member of the release that Hangar manages. The files are ca.crt, server.crt and server.key.
func StartEtcd(ctx context.Context, dir string, port int, files pki.Files, flags ...string) (*Process, error) {
	program, err := toolbox.Etcd.Path(ctx)
	err = errors.Join(err, WriteFiles(dir, files))
	if err != nil {
		return nil, err
	}
	return Start(dir, program, append(etcdFlags(dir, fmt.Sprint("https://127.0.0.1:", port)), flags...)...)
}

func etcdFlags(dir, url string) []string {
	return []string{
		"--data-dir", filepath.Join(dir, "data"), "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200",
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://127.0.0.1:0", "--enable-grpc-gateway=false",
		"--client-cert-auth", "--trusted-ca-file", filepath.Join(dir, "ca.crt"),
		"--cert-file", filepath.Join(dir, "server.crt"), "--key-file", filepath.Join(dir, "server.key"),
	}
}
