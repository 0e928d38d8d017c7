package toolbox

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// KubernetesVersion runs the management cluster in the lab and in integration tests.
const KubernetesVersion = "v1.34.3"

// Kubernetes installs that release's programs from conda-forge, and returns the folder that holds them.
func Kubernetes(ctx context.Context, version string) (string, error) {
	bare := strings.TrimPrefix(version, "v")
	return conda(ctx, filepath.Join("kubernetes", version), "kubernetes-server="+bare, "kubernetes-client="+bare)
}

// Traefik installs a real Gateway controller from conda-forge, and returns where it is.
func Traefik(ctx context.Context) (string, error) {
	const version = "3.7.1"
	dir, err := conda(ctx, "traefik-"+version, "traefik="+version)
	return filepath.Join(dir, "traefik"), err
}

// SeaweedFS installs a real S3 server from conda-forge, and returns where it is.
func SeaweedFS(ctx context.Context) (string, error) {
	const version = "4.18"
	dir, err := conda(ctx, "seaweedfs-"+version, "seaweedfs="+version)
	return filepath.Join(dir, "weed"), err
}

// Prometheus installs that server from conda-forge, and returns where it is.
func Prometheus(ctx context.Context) (string, error) {
	const version = "2.34.0"
	dir, err := conda(ctx, "prometheus-"+version, "prometheus="+version)
	return filepath.Join(dir, "prometheus"), err
}

func conda(ctx context.Context, name string, packages ...string) (string, error) {
	dir, err := Once(name, func(dir string) error {
		_, err := Output(exec.CommandContext(ctx, "micromamba", append([]string{"create", "--yes", "--quiet",
			"--prefix", filepath.Join(dir, "env"), "--override-channels", "--channel", "conda-forge"}, packages...)...))
		return err
	})
	return filepath.Join(dir, "env", "bin"), err
}

// TestServers returns the kube-apiserver and etcd programs for integration tests.
func TestServers(ctx context.Context) (apiServer, etcd string, err error) {
	in := func(dir string) (string, string, error) {
		return filepath.Join(dir, "kube-apiserver"), filepath.Join(dir, "etcd"), nil
	}
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return in(dir)
	}
	if _, err := exec.LookPath("micromamba"); err == nil {
		dir, err := Kubernetes(ctx, KubernetesVersion)
		if err != nil {
			return "", "", err
		}
		etcd, err := Etcd.Path(ctx) // conda-forge's etcd ends at 3.4
		return filepath.Join(dir, "kube-apiserver"), etcd, err
	}

	setup, err := SetupEnvtest.Path(ctx)
	if err != nil {
		return "", "", err
	}
	unlock, err := Lock(filepath.Join(CacheDir(), "envtest.lock"))
	if err != nil {
		return "", "", err
	}
	defer unlock()
	anyPatch := KubernetesVersion[1:strings.LastIndex(KubernetesVersion, ".")] + ".x"
	dir, err := Output(exec.CommandContext(ctx, setup, "use", anyPatch, "--print", "path", "--bin-dir", filepath.Join(CacheDir(), "envtest")))
	if err != nil {
		return "", "", err
	}
	return in(strings.TrimSpace(dir))
}

// Deployers installs Helm and Tilt from conda-forge, and returns the folder that holds them.
func Deployers(ctx context.Context) (string, error) {
	return conda(ctx, "helm-4.2.0-tilt-0.36.3", "kubernetes-helm=4.2.0", "tilt=0.36.3")
}
