//go:build linux

package lab

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// ConformanceImages are what the pods of Kubernetes' own suite run, under the names that toolbox.KubernetesVersion gives them.
// agnhost, sample-apiserver, etcd and busybox are the real programs. busybox's web server stands in for the others.
func ConformanceImages(ctx context.Context) ([]string, error) {
	const registry = "registry.k8s.io/e2e-test-images/"
	built, err := toolbox.Conformance(ctx)
	busybox, lookErr := exec.LookPath("busybox")
	applets, listErr := toolbox.Output(exec.CommandContext(ctx, "busybox", "--list"))
	s := shelf{err: errors.Join(err, lookErr, listErr)}
	withShell := func(name string) recipe {
		r := recipe{tag: registry + name, programs: map[string]string{"/bin/busybox": busybox}, links: map[string]string{}}
		for applet := range strings.FieldsSeq(applets) {
			r.links["/bin/"+applet] = "busybox"
		}
		delete(r.links, "/bin/busybox")
		return r
	}

	shell := withShell("busybox:1.37.0-1")
	shell.command = []string{"sh"}
	s.add(ctx, shell)

	agnhost := withShell("agnhost:2.56")
	agnhost.programs["/agnhost"] = filepath.Join(built, "agnhost")
	agnhost.entrypoint, agnhost.command = []string{"/agnhost"}, []string{"pause"}
	s.add(ctx, agnhost)

	const pages = "/usr/local/apache2/htdocs"
	for _, name := range []string{"nginx:1.14-4", "nginx:1.15-4", "httpd:2.4.38-4", "httpd:2.4.39-4", "nautilus:1.7"} {
		server := withShell(name)
		server.command = []string{"sh", "-c", "trap exit TERM; httpd -f -h " + pages + " & wait"}
		// The name makes each image differ from the others, as the tests of an update expect.
		server.texts = map[string]string{pages + "/index.html": name, pages + "/data.json": `{"image": "nautilus.jpg"}`}
		s.add(ctx, server)
	}

	s.add(ctx, recipe{
		tag: registry + "sample-apiserver:1.29.2", entrypoint: []string{"/sample-apiserver"},
		programs: map[string]string{"/sample-apiserver": filepath.Join(built, "sample-apiserver")},
	})
	s.addBuilt(ctx, "registry.k8s.io/etcd:3.6.4-0", toolbox.Etcd, "/usr/local/bin/etcd")
	return s.archives, s.err
}
