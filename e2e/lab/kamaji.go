//go:build linux

package lab

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// NodeRegistry is where ServeImages serves. containerd speaks plain HTTP to its own host.
const NodeRegistry = "127.0.0.1:5000"

// KamajisKubeProxyRepository has a kube-proxy for each version that KamajisKubeProxy has been called with.
const KamajisKubeProxyRepository = "localhost"

// ServeImages offers those archives to pods that always pull, as Kamaji's do, until it is closed.
func (n Node) ServeImages(ctx context.Context, archives ...string) (io.Closer, error) {
	listener, err := n.Listen(NodeRegistry)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0))), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends when it is closed
	for _, archive := range archives {
		err = errors.Join(err, n.push(ctx, archive))
	}
	return server, err
}

func (n Node) push(ctx context.Context, archive string) error {
	manifest, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(archive) })
	if err != nil {
		return err
	}
	_, path, _ := strings.Cut(manifest[0].RepoTags[0], "/")
	target, err := name.ParseReference(NodeRegistry + "/" + path)
	image, imageErr := tarball.ImageFromPath(archive, nil)
	err = errors.Join(err, imageErr)
	if err != nil {
		return err
	}
	return remote.Write(target, image, remote.WithContext(ctx), remote.WithTransport(&http.Transport{DialContext: n.Dial}))
}

const kamajisKine = "/kine:peer"

// KamajisKine is the image for Kamaji's pods on SQL. They prepare their certificates with a shell in it.
func KamajisKine(ctx context.Context) (string, error) {
	kine, err := toolbox.Kine.Path(ctx)
	busybox, busyboxErr := exec.LookPath("busybox")
	if err := errors.Join(err, busyboxErr); err != nil {
		return "", err
	}
	return recipe{
		tag: "localhost" + kamajisKine, programs: map[string]string{"/bin/kine": kine, "/bin/busybox": busybox},
		links: map[string]string{"/bin/sh": "busybox", "/bin/cp": "busybox", "/bin/chmod": "busybox"},
	}.archive(ctx)
}

// KamajisKubeProxy is a kube-proxy that turns conntrack.maxPerCore off in its configuration. The lab's nodes need that, and Kamaji has no field for it.
func KamajisKubeProxy(ctx context.Context, version string) (string, error) {
	const usual, script = "/usr/local/bin/kube-proxy", `#!/bin/busybox sh
/bin/busybox sed 's/maxPerCore: .*/maxPerCore: 0/' /var/lib/kube-proxy/config.conf > /config.conf
/bin/busybox grep -q 'maxPerCore: 0' /config.conf && exec /kube-proxy "$@" --config=/config.conf
`
	bin, _, err := release(ctx, version)
	busybox, busyboxErr := exec.LookPath("busybox")
	proxy, proxyErr := kubeProxyRecipe(KamajisKubeProxyRepository+"/kube-proxy:"+version, bin)
	if err := errors.Join(err, busyboxErr, proxyErr); err != nil {
		return "", err
	}
	proxy.programs["/kube-proxy"], proxy.programs["/bin/busybox"] = proxy.programs[usual], busybox
	delete(proxy.programs, usual)
	proxy.texts = map[string]string{usual: script}
	return proxy.archive(ctx)
}

// UninstallKamaji removes all that InstallKamaji has made, the CRDs included.
func (c Cluster) UninstallKamaji(ctx context.Context) error {
	_, err := c.Run(ctx, "sh", "-c", "kubectl delete datastores.kamaji.clastix.io --all && kubectl delete --filename /etc/kamaji.yaml && kubectl delete namespace kamaji-system")
	return err
}

// InstallKamaji installs a Kamaji that the user has built, with no resource limits, no telemetry and no datastore.
func (c Cluster) InstallKamaji(ctx context.Context, program, chart string) error {
	const tag = "localhost/kamaji:peer"
	archive, err := recipe{tag: tag, entrypoint: []string{"/kamaji"}, programs: map[string]string{"/kamaji": program}}.archive(ctx)
	tools, toolsErr := toolbox.Deployers(ctx)
	admin, adminErr := c.Client()
	copied := filepath.Join(c.lab.Dir(), "kamaji-chart")
	err = errors.Join(err, toolsErr, adminErr, os.CopyFS(copied, os.DirFS(chart)), withoutDependencies(filepath.Join(copied, "Chart.yaml")))
	if err != nil {
		return err
	}
	manifests, err := toolbox.Output(exec.CommandContext(ctx, filepath.Join(tools, "helm"), "template", "kamaji", copied, "--namespace=kamaji-system", "--include-crds",
		"--set=telemetry.disabled=true,resources=null,image.repository=localhost/kamaji,image.tag=peer,image.pullPolicy=IfNotPresent,podSecurityContext.runAsUser=65532",
		"--set=extraArgs={--kine-image="+NodeRegistry+kamajisKine+"}"))
	err = errors.Join(err, c.Load(ctx, archive), c.WriteFile("/etc/kamaji.yaml", []byte(manifests)))
	if err != nil {
		return err
	}
	if _, err := c.Run(ctx, "sh", "-c", "kubectl create namespace kamaji-system && kubectl apply --server-side --filename /etc/kamaji.yaml"); err != nil {
		return err
	}
	if err := issueCertificates(ctx, admin, "kamaji-system"); err != nil {
		return err
	}
	_, err = c.Run(ctx, "kubectl", "--namespace=kamaji-system", "wait", "deployments", "--all", "--for=condition=Available", "--timeout=5m")
	return err
}

func withoutDependencies(file string) error {
	text, err := os.ReadFile(file)
	var chart map[string]any
	err = errors.Join(err, yaml.Unmarshal(text, &chart))
	if err != nil {
		return err
	}
	delete(chart, "dependencies")
	text, err = yaml.Marshal(chart)
	return errors.Join(err, os.WriteFile(file, text, 0o600))
}
