package toolbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ClusterAPIVersion is the release of Cluster API that Hangar is tested with.
const ClusterAPIVersion = "v1.14.2"

// A Program is built from a Go module. Each gets a module of its own, so that none changes another's dependencies.
type Program struct {
	Name    string
	Package string
	Version string

	// alsoRequire pins modules that the program's go.mod replaces with a local folder.
	alsoRequire []string
	// source is a main package to build in place of Package.
	source string
}

var clusterAPITypes = []string{"sigs.k8s.io/cluster-api/api@" + ClusterAPIVersion}

// The programs that the lab runs.
var (
	Etcd               = Program{Name: "etcd", Package: "go.etcd.io/etcd/server/v3", Version: "v3.6.15"}
	ClusterAPICore     = Program{Name: "capi-core", Package: "sigs.k8s.io/cluster-api/core", Version: ClusterAPIVersion, alsoRequire: clusterAPITypes}
	KubeadmBootstrap   = Program{Name: "capi-kubeadm", Package: "sigs.k8s.io/cluster-api/bootstrap/kubeadm", Version: ClusterAPIVersion, alsoRequire: clusterAPITypes}
	Clusterctl         = Program{Name: "clusterctl", Package: "sigs.k8s.io/cluster-api/cmd/clusterctl", Version: ClusterAPIVersion, alsoRequire: clusterAPITypes}
	ClusterAPIOperator = Program{Name: "capi-operator", Package: "sigs.k8s.io/cluster-api-operator/cmd", Version: "v0.29.0"}
	KonnectivityServer = Program{Name: "proxy-server", Package: "sigs.k8s.io/apiserver-network-proxy/cmd/server", Version: "v0.36.0"}
	KonnectivityAgent  = Program{Name: "proxy-agent", Package: "sigs.k8s.io/apiserver-network-proxy/cmd/agent", Version: "v0.36.0"}
	Kine               = Program{Name: "kine", Package: "github.com/k3s-io/kine", Version: "v0.17.8"}
	KubeRouter         = Program{Name: "kube-router", Package: "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router", Version: "v2.1.0"}
	CoreDNS            = Program{Name: "coredns", Package: "github.com/coredns/coredns/coremain", Version: "v1.15.0", source: coreDNSMain()}
	IdentityProvider   = Program{Name: "identity-provider", Package: "github.com/zitadel/oidc/v3/example/server/exampleop", Version: "v3.53.0", source: identityProviderMain}
)

// The programs that generate and check code.
var (
	ControllerGen = Program{Name: "controller-gen", Package: "sigs.k8s.io/controller-tools/cmd/controller-gen", Version: "v0.21.0"}
	GolangciLint  = Program{Name: "golangci-lint", Package: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint", Version: "v2.15.0"}
	SetupEnvtest  = Program{Name: "setup-envtest", Package: "sigs.k8s.io/controller-runtime/tools/setup-envtest", Version: "v0.25.3"}
)

// Programs lists every Program.
var Programs = []Program{
	Etcd, ClusterAPICore, KubeadmBootstrap, Clusterctl, ClusterAPIOperator, KonnectivityServer, KonnectivityAgent, CoreDNS, Kine, KubeRouter, IdentityProvider,
	ControllerGen, GolangciLint, SetupEnvtest,
}

// Path builds the program unless it is in the cache, and returns where it is.
func (p Program) Path(ctx context.Context) (string, error) {
	dir, err := Once(filepath.Join("programs", p.Name+"-"+p.Version), func(dir string) error { return p.build(ctx, dir) })
	return filepath.Join(dir, p.Name), err
}

func (p Program) build(ctx context.Context, dir string) error {
	steps := [][]string{{"mod", "init", "toolbox"}}
	for _, module := range p.alsoRequire {
		steps = append(steps, []string{"get", module})
	}
	steps = append(steps, []string{"get", p.Package + "@" + p.Version})
	target := p.Package
	if p.source != "" {
		if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(p.source), 0o644); err != nil {
			return err
		}
		target = "."
	}
	steps = append(steps, []string{"build", "-mod=mod", "-ldflags=-s -w", "-o", p.Name, target})
	for _, args := range steps {
		if _, err := Output(Go(ctx, dir, args...)); err != nil {
			return err
		}
	}
	return nil
}

// coreDNSMain links only the plugins that a cluster's Corefile uses, which saves minutes of compiling.
func coreDNSMain() string {
	var source strings.Builder
	source.WriteString("package main\nimport \"github.com/coredns/coredns/coremain\"\n")
	for plugin := range strings.FieldsSeq("cache errors forward health kubernetes loadbalance loop metrics ready reload") {
		fmt.Fprintf(&source, "import _ %q\n", "github.com/coredns/coredns/plugin/"+plugin)
	}
	source.WriteString("func main() { coremain.Run() }\n")
	return source.String()
}

// identityProviderMain serves ZITADEL's OpenID provider, with its sample users, over TLS. It takes an address, a certificate and a key.
const identityProviderMain = `package main

import (
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
)

func main() {
	issuer := "https://" + os.Args[1] + "/"
	storage.RegisterClients(storage.WebClient("kubernetes", "secret"))
	routes := exampleop.SetupServer(issuer, storage.NewStorage(storage.NewUserStore(issuer)), slog.Default(), false)
	log.Fatal(http.ListenAndServeTLS(os.Args[1], os.Args[2], os.Args[3], routes))
}
`

// ClusterAPISource returns the folder of Cluster API's module, which holds its CRDs and manifests.
func ClusterAPISource(ctx context.Context) (string, error) {
	return ModuleSource(ctx, "sigs.k8s.io/cluster-api@"+ClusterAPIVersion)
}

// ModuleSource returns the folder of a module. Without a version, it is the one that Hangar depends on.
func ModuleSource(ctx context.Context, name string) (string, error) {
	out, err := Output(Go(ctx, "", "mod", "download", "-json", name))
	if err != nil {
		return "", err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal([]byte(out), &module); err != nil {
		return "", fmt.Errorf("reading the output of go mod download: %w", err)
	}
	return module.Dir, nil
}
