// Package release builds the files of a release: the image, the plugin, and what clusterctl, Helm and cluster-api-operator install from.
package release

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

const (
	// localImage is the repository of an image that is not pushed, and placeholder the image that config/manager and the chart name.
	localImage  = "localhost/hangar"
	placeholder = localImage + ":dev"
)

// A Release is one build of Hangar.
type Release struct {
	// Source is the checkout, and Dir is where the files go.
	Source, Dir    string
	Version, Image string
	// Archs are the processors that the image is for, as Go names them.
	Archs []string
}

// Default is the checkout's release, for this machine's processor alone.
func Default(source string) (Release, error) {
	version, err := VersionOf(source)
	return Of(source, version), err
}

// Of is Default with a version that does not come from git.
func Of(source, version string) Release {
	return Release{Source: source, Dir: filepath.Join(source, "dist"), Version: version, Image: localImage + ":" + version, Archs: []string{ThisPlatform.Arch}}
}

// WithImage returns the release with that image. A name without a tag gets the version.
func (r Release) WithImage(image string) Release {
	r.Image = image
	if hasTag := strings.Contains(path.Base(image), ":"); !hasTag {
		r.Image += ":" + r.Version
	}
	return r
}

// Archive is the image's file.
func (r Release) Archive() string { return filepath.Join(r.Dir, "hangar-image.tar") }

// layout is the folder that Archive is packed from, and that Push reads.
func (r Release) layout() string { return filepath.Join(r.Dir, "hangar-image") }

// Repository is the folder that clusterctl reads.
func (r Release) Repository() string { return filepath.Join(r.Dir, "control-plane-hangar", r.Version) }

// Components is the file that installs Hangar.
func (r Release) Components() string {
	return filepath.Join(r.Repository(), "control-plane-components.yaml")
}

// Build writes every file but the plugin's.
func (r Release) Build(ctx context.Context) error {
	if err := checkSeries(r.Source, r.Version); err != nil {
		return err
	}
	tag, err := r.tag()
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(r.Repository()), os.MkdirAll(r.Repository(), 0o755)); err != nil {
		return err
	}
	if err := r.writeRepository(); err != nil {
		return fmt.Errorf("writing the manifests: %w", err)
	}
	if err := r.writeChart(); err != nil {
		return fmt.Errorf("packing the chart: %w", err)
	}
	if err := r.writeImage(ctx, tag); err != nil {
		return fmt.Errorf("building the image: %w", err)
	}
	return nil
}

// A Provider is an entry of clusterctl's configuration.
type Provider struct {
	Name string `json:"name"`
	Type string `json:"type"`
	URL  string `json:"url"`
}

// Provider points clusterctl at the release.
func (r Release) Provider() Provider {
	return Provider{Name: "hangar", Type: "ControlPlaneProvider", URL: r.Components()}
}

func (r Release) writeRepository() error {
	components, err := Kustomize(filepath.Join(r.Source, "config", "default"))
	if err != nil {
		return err
	}
	config, err := yaml.Marshal(map[string][]Provider{"providers": {r.Provider()}})
	if err != nil {
		return err
	}
	metadata, err := os.ReadFile(filepath.Join(r.Source, "metadata.yaml"))
	if err != nil {
		return err
	}
	components = bytes.ReplaceAll(components, []byte(placeholder), []byte(r.Image))
	return errors.Join(
		os.WriteFile(r.Components(), components, 0o644),
		r.writeForOperator(components, metadata),
		os.WriteFile(filepath.Join(r.Repository(), "metadata.yaml"), metadata, 0o644),
		os.WriteFile(filepath.Join(r.Dir, "clusterctl.yaml"), config, 0o644),
		os.CopyFS(r.Repository(), os.DirFS(filepath.Join(r.Source, "templates"))))
}

// Kustomize renders a folder.
func Kustomize(dir string) ([]byte, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy // namespaces and CRDs first
	resources, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, fmt.Errorf("rendering %s: %w", dir, err)
	}
	return resources.AsYaml()
}

// compile builds a main package, with the release's version in it, and returns the program.
func (r Release) compile(ctx context.Context, main string, platform Platform) ([]byte, error) {
	// The program stays in the cache, where the next build finds it up to date.
	program := filepath.Join(toolbox.CacheDir(), "build", platform.OS+"-"+platform.Arch, main, "program")
	unlock, err := toolbox.Lock(program + ".lock")
	if err != nil {
		return nil, err
	}
	defer unlock()
	build := toolbox.Go(ctx, r.Source, "build", "-ldflags=-s -w -X "+versionVariable+"="+r.Version, "-o", program, main)
	build.Env = append(build.Env, "GOOS="+platform.OS, "GOARCH="+platform.Arch)
	if _, err := toolbox.Output(build); err != nil {
		return nil, err
	}
	return os.ReadFile(program)
}
