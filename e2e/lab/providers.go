//go:build linux

package lab

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"sigs.k8s.io/yaml"

	hangar "github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// developmentImage is the line that names a manager's image in Cluster API's source, with its indentation.
var developmentImage = regexp.MustCompile(`(?m)^( +)image: \S+-controller:\S+$`)

// Release is the build of Hangar that the lab installs.
func (l Lab) Release() (hangar.Release, error) {
	source, err := toolbox.RepositoryRoot()
	if err != nil {
		return hangar.Release{}, err
	}
	built, err := hangar.Default(source)
	built.Dir = filepath.Join(l.Dir(), "dist")
	return built, err
}

// installCloud adds the kinds that the stand-ins serve.
func (c Cluster) installCloud(ctx context.Context) error {
	admin, err := c.Client()
	if err != nil {
		return err
	}
	crds, err := fixtures.HetznerCRDs()
	if err != nil {
		return err
	}
	crds = append(crds, fixtures.OpenCRD("cert-manager.io", "v1", "Issuer"), fixtures.OpenCRD("cert-manager.io", "v1", "Certificate"))
	return fixtures.InstallCRDs(ctx, admin, crds...)
}

// InstallProviders builds Hangar from the checkout, and installs it with Cluster API.
func (c Cluster) InstallProviders(ctx context.Context) error {
	built, err := c.lab.Release()
	if err != nil {
		return err
	}
	if err := c.lab.Stage("Building Hangar", func() error { return errors.Join(built.Build(ctx), c.lab.installTools(ctx, built)) }); err != nil {
		return err
	}
	return c.Install(ctx, built)
}

// toolsDir is on the PATH of every command in a node.
func (l Lab) toolsDir() string { return filepath.Join(l.Dir(), "bin") }

// installTools puts Hangar's plugin, Helm and clusterctl there, and has clusterctl find the lab's repositories.
func (l Lab) installTools(ctx context.Context, built hangar.Release) error {
	plugin, pluginErr := built.Plugin(ctx, hangar.ThisPlatform)
	deployers, deployersErr := toolbox.Deployers(ctx)
	clusterctl, clusterctlErr := toolbox.Clusterctl.Path(ctx)
	settings := filepath.Join(l.Dir(), ".cluster-api") // the lab's folder is the nodes' home
	if err := errors.Join(pluginErr, deployersErr, clusterctlErr, os.RemoveAll(l.toolsDir()), os.RemoveAll(settings)); err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(l.toolsDir(), 0o755), os.MkdirAll(settings, 0o755),
		os.WriteFile(filepath.Join(l.toolsDir(), hangar.PluginName), plugin, 0o755),
		os.Symlink(filepath.Join(deployers, "helm"), filepath.Join(l.toolsDir(), "helm")),
		os.Symlink(clusterctl, filepath.Join(l.toolsDir(), "clusterctl")),
		os.Symlink(l.clusterctlConfig(), filepath.Join(settings, "clusterctl.yaml")))
}

// Install runs clusterctl init for Cluster API's core, the kubeadm bootstrap provider and that build of Hangar.
func (c Cluster) Install(ctx context.Context, built hangar.Release) error {
	if err := errors.Join(c.Load(ctx, built.Archive()), c.lab.writeClusterctlConfig(ctx, built), c.awaitServices(ctx)); err != nil {
		return err
	}
	return c.lab.Stage("clusterctl init --control-plane hangar", func() error {
		if _, err := c.Clusterctl(ctx, "init", "--core", "cluster-api:"+toolbox.ClusterAPIVersion,
			"--bootstrap", "kubeadm:"+toolbox.ClusterAPIVersion, "--control-plane", "hangar:"+built.Version); err != nil {
			return err
		}
		admin, err := c.Client()
		if err != nil {
			return err
		}
		if err := issueCertificates(ctx, admin, ""); err != nil {
			return err
		}
		if _, err := c.Run(ctx, "kubectl", "wait", "deployments", "--all", "--all-namespaces", "--for=condition=Available", "--timeout=5m"); err != nil {
			return err
		}
		// A webhook's pod is ready a moment before its Service leads to it.
		return Await(ctx, time.Minute, func(ctx context.Context) error { return fixtures.TryWebhooks(ctx, admin) })
	})
}

// Clusterctl runs clusterctl against the cluster, with the lab's local repositories.
func (c Cluster) Clusterctl(ctx context.Context, arguments ...string) (string, error) {
	clusterctl, err := toolbox.Clusterctl.Path(ctx)
	if err != nil {
		return "", err
	}
	return c.Run(ctx, append([]string{clusterctl, "--config", c.lab.clusterctlConfig()}, arguments...)...)
}

func (l Lab) clusterctlConfig() string { return filepath.Join(l.Dir(), "clusterctl.yaml") }

// writeClusterctlConfig renders Cluster API's manifests from its Go module, so that clusterctl downloads nothing.
func (l Lab) writeClusterctlConfig(ctx context.Context, built hangar.Release) error {
	source, err := toolbox.ClusterAPISource(ctx)
	if err != nil {
		return err
	}
	metadata, err := os.ReadFile(filepath.Join(source, "metadata.yaml"))
	if err != nil {
		return err
	}
	providers := []hangar.Provider{built.Provider()}
	for _, provider := range []struct{ name, kind, folder, config, image string }{
		{"cluster-api", "CoreProvider", "cluster-api", "core", coreImage},
		{"kubeadm", "BootstrapProvider", "bootstrap-kubeadm", "bootstrap/kubeadm", bootstrapImage},
	} {
		components, err := hangar.Kustomize(filepath.Join(source, provider.config, "config", "default"))
		if err != nil {
			return err
		}
		// Cluster API asks for no CPU as shipped. A busy node then starves it, and its webhooks refuse every Cluster meanwhile.
		components = developmentImage.ReplaceAll(components, []byte("${1}image: "+provider.image+"\n${1}resources: {requests: {cpu: 100m}}"))
		components = bytes.ReplaceAll(components, []byte("imagePullPolicy: Always"), []byte("imagePullPolicy: IfNotPresent"))
		// As for the cluster's own controllers: a lease lost to a busy machine would only restart the one replica.
		components = bytes.ReplaceAll(components, []byte("- --leader-elect\n"), []byte("- --leader-elect=false\n"))
		dir := filepath.Join(l.Dir(), "providers", provider.folder, toolbox.ClusterAPIVersion)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "metadata.yaml"), metadata, 0o644),
			os.WriteFile(filepath.Join(dir, "components.yaml"), components, 0o644)); err != nil {
			return err
		}
		providers = append(providers, hangar.Provider{Name: provider.name, Type: provider.kind, URL: filepath.Join(dir, "components.yaml")})
	}
	config, err := yaml.Marshal(struct {
		Topology  string            `json:"CLUSTER_TOPOLOGY"`
		Providers []hangar.Provider `json:"providers"`
	}{"true", providers})
	return errors.Join(err, os.WriteFile(l.clusterctlConfig(), config, 0o644))
}
