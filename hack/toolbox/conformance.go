package toolbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Conformance builds Kubernetes' own end-to-end suite from its Go module, and returns the folder that holds the programs:
// e2e.test, its runner ginkgo, and agnhost and sample-apiserver, which its pods run.
func Conformance(ctx context.Context) (string, error) {
	return Once(filepath.Join("programs", "conformance-"+KubernetesVersion), func(dir string) error {
		module, err := conformanceModule(ctx)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(module), 0o644); err != nil {
			return err
		}
		for _, args := range [][]string{
			{"test", "-mod=mod", "-ldflags=-s -w", "-vet=off", "-c", "-o", "e2e.test", "k8s.io/kubernetes/test/e2e"},
			{"build", "-mod=mod", "-ldflags=-s -w", "-o", ".", "k8s.io/kubernetes/test/images/agnhost", "k8s.io/sample-apiserver", "github.com/onsi/ginkgo/v2/ginkgo"},
		} {
			if _, err := Output(Go(ctx, dir, args...)); err != nil {
				return err
			}
		}
		return nil
	})
}

// conformanceModule is a go.mod that can build k8s.io/kubernetes. That module expects its libraries in local folders,
// so each is pointed at its published release.
func conformanceModule(ctx context.Context) (string, error) {
	source, err := ModuleSource(ctx, "k8s.io/kubernetes@"+KubernetesVersion)
	if err != nil {
		return "", err
	}
	out, err := Output(Go(ctx, "", "mod", "edit", "-json", filepath.Join(source, "go.mod")))
	if err != nil {
		return "", err
	}
	var upstream struct {
		Replace []struct{ Old struct{ Path string } }
	}
	if err := json.Unmarshal([]byte(out), &upstream); err != nil {
		return "", fmt.Errorf("reading Kubernetes' go.mod: %w", err)
	}
	libraryVersion := "v0." + strings.TrimPrefix(KubernetesVersion, "v1.")
	var module strings.Builder
	fmt.Fprintf(&module, "module toolbox\ngo 1.26\nrequire k8s.io/kubernetes %s\n", KubernetesVersion)
	for _, library := range upstream.Replace {
		fmt.Fprintf(&module, "replace %s => %[1]s %s\n", library.Old.Path, libraryVersion)
	}
	return module.String(), nil
}
