//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hangar-capi/hangar/e2e/preflight"
	"github.com/hangar-capi/hangar/hack/image"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The images are assembled here under their usual names. Like the published ones, they hold no shell.
// CoreDNS and konnectivity hold one build each, whatever their tags say.
const (
	pauseImage = "registry.k8s.io/pause:3.10.1"
	// ToolsImage has a shell and kubectl, for test pods.
	ToolsImage = "localhost/lab-tools:1"
	// AppImage holds e2e/cmd/app.
	AppImage = "localhost/lab-app:1"

	coreImage      = "registry.k8s.io/cluster-api/cluster-api-controller:" + toolbox.ClusterAPIVersion
	bootstrapImage = "registry.k8s.io/cluster-api/kubeadm-bootstrap-controller:" + toolbox.ClusterAPIVersion
)

// A recipe says which of this machine's programs go where in an image.
type recipe struct {
	tag        string
	entrypoint []string
	// command is what runs unless the pod names its own.
	command  []string
	programs map[string]string
	links    map[string]string
	// texts are files with that content. A script among them can be run.
	texts map[string]string
}

var libraryPath = regexp.MustCompile(`/\S+`)

func (r recipe) archive(ctx context.Context) (string, error) {
	digest := kube.Digest(fmt.Append(nil, r))
	dir, err := toolbox.Once(filepath.Join("images", strings.NewReplacer("/", "_", ":", "_").Replace(r.tag)+"-"+digest[:8]), func(dir string) error {
		// conda-forge's programs need the loader, although ldd calls them static.
		sources := map[string]string{"/lib64/ld-linux-x86-64.so.2": "/lib64/ld-linux-x86-64.so.2"}
		maps.Copy(sources, r.programs)
		for _, program := range r.programs {
			loaded, _ := exec.CommandContext(ctx, "ldd", program).Output() // it fails for a static program
			for _, library := range libraryPath.FindAllString(string(loaded), -1) {
				sources[filepath.Clean(library)] = library
			}
		}
		files := map[string]image.File{}
		for target, source := range sources {
			content, err := os.ReadFile(source)
			if err != nil {
				return err
			}
			files[target] = image.File{Content: content, Executable: true}
		}
		for link, target := range r.links {
			files[link] = image.File{LinkTo: target}
		}
		for target, text := range r.texts {
			files[target] = image.File{Content: []byte(text), Executable: strings.HasPrefix(text, "#!")}
		}
		config := v1.Config{Entrypoint: r.entrypoint, Cmd: r.command, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/bin"}}
		return image.Spec{Arch: "amd64", Config: config, Files: files}.Write(filepath.Join(dir, "image.tar"), r.tag)
	})
	return filepath.Join(dir, "image.tar"), err
}

// A shelf collects archives, and keeps the first error.
type shelf struct {
	archives []string
	err      error
}

func (s *shelf) add(ctx context.Context, r recipe) {
	if s.err == nil {
		var archive string
		archive, s.err = r.archive(ctx)
		s.archives = append(s.archives, archive)
	}
}

// addBuilt adds an image whose entry point is one of the toolbox's programs.
func (s *shelf) addBuilt(ctx context.Context, tag string, program toolbox.Program, target string) {
	if s.err == nil {
		var path string
		path, s.err = program.Path(ctx)
		s.add(ctx, recipe{tag: tag, entrypoint: []string{target}, programs: map[string]string{target: path}})
	}
}

func release(ctx context.Context, version string) (bin string, images plane.Images, err error) {
	parsed, err := plane.ParseVersion(version)
	if err != nil {
		return "", plane.Images{}, fmt.Errorf("version %s %w", version, err)
	}
	bin, err = toolbox.Kubernetes(ctx, parsed.Text)
	return bin, plane.DefaultImages(parsed), err
}

func kubeProxyRecipe(tag, bin string) (recipe, error) {
	extensions, err := filepath.Glob("/usr/lib/x86_64-linux-gnu/xtables/*.so")
	const tables = "/usr/sbin/xtables-nft-multi"
	proxy := recipe{
		tag:      tag,
		programs: map[string]string{"/usr/local/bin/kube-proxy": bin + "/kube-proxy", tables: tables, "/usr/sbin/nft": "/usr/sbin/nft", "/usr/sbin/conntrack": "/usr/sbin/conntrack"},
		links:    map[string]string{"/usr/sbin/iptables": tables, "/usr/sbin/iptables-save": tables, "/usr/sbin/iptables-restore": tables},
	}
	for _, extension := range extensions {
		proxy.programs[extension] = extension
	}
	return proxy, err
}

// WorkerImages are what every node of that version runs.
func WorkerImages(ctx context.Context, version string) ([]string, error) {
	bin, images, err := release(ctx, version)
	busybox, busyboxErr := exec.LookPath("busybox")
	proxy, proxyErr := kubeProxyRecipe(images.KubeProxy, bin)
	s := shelf{err: errors.Join(err, busyboxErr, proxyErr)}

	s.add(ctx, recipe{tag: pauseImage, entrypoint: []string{"/sleep", "2147483647"}, programs: map[string]string{"/sleep": busybox}})
	s.add(ctx, proxy)
	s.addBuilt(ctx, images.CoreDNS, toolbox.CoreDNS, "/coredns")
	s.addBuilt(ctx, images.KonnectivityAgent, toolbox.KonnectivityAgent, "/proxy-agent")

	tools := recipe{tag: ToolsImage, programs: map[string]string{"/bin/busybox": busybox, "/usr/local/bin/kubectl": bin + "/kubectl"}, links: map[string]string{}}
	for applet := range strings.FieldsSeq("sh sleep cat echo ls nc nslookup") {
		tools.links["/bin/"+applet] = "busybox"
	}
	s.add(ctx, tools)
	return s.archives, s.err
}

// ControlPlaneImages are what a node needs in order to host control planes of that version.
func ControlPlaneImages(ctx context.Context, version string) ([]string, error) {
	bin, images, err := release(ctx, version)
	s := shelf{err: err}
	for _, component := range [][2]string{{"kube-apiserver", images.APIServer}, {"kube-controller-manager", images.ControllerManager}, {"kube-scheduler", images.Scheduler}} {
		s.add(ctx, recipe{tag: component[1], programs: map[string]string{"/usr/local/bin/" + component[0]: filepath.Join(bin, component[0])}})
	}
	s.addBuilt(ctx, images.KonnectivityServer, toolbox.KonnectivityServer, "/proxy-server")
	return s.archives, s.err
}

// KineImages are what a node needs for an SQL datastore.
func KineImages(ctx context.Context) ([]string, error) {
	var s shelf
	s.addBuilt(ctx, plane.Mirror("").KineImage(), toolbox.Kine, "/bin/kine")
	return s.archives, s.err
}

// AppImages builds e2e/cmd/app from the checkout.
func AppImages(ctx context.Context) ([]string, error) {
	source, err := toolbox.RepositoryRoot()
	if err != nil {
		return nil, err
	}
	program := filepath.Join(toolbox.CacheDir(), "build", "app")
	if _, err := toolbox.Output(toolbox.Go(ctx, source, "build", "-ldflags=-s -w", "-o", program, "./e2e/cmd/app")); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(program)
	s := shelf{err: err}
	// Archives are cached by their recipes, so the digest makes a new one for a new program.
	s.add(ctx, recipe{tag: AppImage, entrypoint: []string{"/app"}, programs: map[string]string{"/app": program}, texts: map[string]string{"/digest": kube.Digest(content)}})
	return s.archives, s.err
}

// managementImages are what a management cluster needs beyond a worker's.
func managementImages(ctx context.Context) ([]string, error) {
	var s shelf
	s.archives, s.err = ControlPlaneImages(ctx, toolbox.KubernetesVersion)
	s.addBuilt(ctx, plane.Mirror("").EtcdImage(), toolbox.Etcd, "/usr/local/bin/etcd")
	s.addBuilt(ctx, coreImage, toolbox.ClusterAPICore, "/manager")
	s.addBuilt(ctx, bootstrapImage, toolbox.KubeadmBootstrap, "/manager")
	return s.archives, s.err
}

func (l Lab) install(ctx context.Context) error {
	if missing := preflight.MissingPackages(); len(missing) > 0 {
		_, _ = fmt.Fprintf(l.Progress, "  installing on this machine, with apt-get: %s\n", strings.Join(missing, ", "))
		for _, arguments := range [][]string{{"update"}, slices.Concat([]string{"install", "--yes", "--no-remove", "--no-install-recommends"}, missing)} {
			apt := exec.CommandContext(ctx, "apt-get", arguments...)
			apt.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "SYSTEMD_OFFLINE=1") // the packages start no service
			if _, err := toolbox.Output(apt); err != nil {
				return err
			}
		}
	}
	source, err := toolbox.RepositoryRoot()
	if err != nil {
		return err
	}
	if _, err := toolbox.Output(toolbox.Go(ctx, source, "build", "-ldflags=-s -w", "-o", l.program(), "./e2e/cmd/lab")); err != nil {
		return err
	}
	if _, err := WorkerImages(ctx, toolbox.KubernetesVersion); err != nil {
		return err
	}
	if _, err := managementImages(ctx); err != nil {
		return err
	}
	_, err = toolbox.Clusterctl.Path(ctx)
	return err
}
