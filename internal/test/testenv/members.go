package testenv

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Members is an etcd of three real members on the loopback interface.
type Members struct {
	dir     string
	program string
	flags   []string
	// ClientPorts are where the members serve, and PeerURLs where they reach each other.
	ClientPorts [3]int
	PeerURLs    [3]string
	processes   [3]*Process
}

// StartMembers starts a new cluster in that folder, with those further flags. The files are as for StartEtcd, and must be valid for 127.0.0.1.
func StartMembers(ctx context.Context, dir string, network *Loopback, files pki.Files, flags ...string) (*Members, error) {
	program, err := toolbox.Etcd.Path(ctx)
	m := &Members{dir: dir, program: program, flags: flags}
	for i := range m.processes {
		m.ClientPorts[i], m.PeerURLs[i] = FreePort(), fmt.Sprint("http://127.0.0.1:", FreePort())
		network.Route(m.Address(i).String(), m.ClientPorts[i])
		err = errors.Join(err, WriteFiles(m.memberDir(i), files))
	}
	for i := range m.processes {
		if err == nil {
			err = m.start(i)
		}
	}
	return m, err
}

// Address is where one member serves.
func (m *Members) Address(i int) plane.Endpoint {
	return plane.Endpoint{Host: "127.0.0.1", Port: int32(m.ClientPorts[i])}
}

func (m *Members) memberDir(i int) string { return filepath.Join(m.dir, fmt.Sprint("member-", i)) }

func (m *Members) start(i int) (err error) {
	var peers []string
	for other, url := range m.PeerURLs {
		peers = append(peers, fmt.Sprint("member-", other, "=", url))
	}
	flags := append(etcdFlags(m.memberDir(i), m.Address(i).URL()), fmt.Sprint("--name=member-", i), "--heartbeat-interval=100", "--election-timeout=1000",
		"--listen-peer-urls="+m.PeerURLs[i], "--initial-advertise-peer-urls="+m.PeerURLs[i],
		"--initial-cluster="+strings.Join(peers, ","))
	m.processes[i], err = Start(m.memberDir(i), m.program, append(flags, m.flags...)...)
	return err
}

// Stop kills every member.
func (m *Members) Stop() {
	for _, process := range m.processes {
		if process != nil {
			process.Stop()
		}
	}
}
