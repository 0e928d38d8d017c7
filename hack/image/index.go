package image

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// WriteIndex stores one image for several processors, under one tag, as an OCI layout in that folder.
// containerd reads all of them from it. A tool that knows only docker's archives finds the first.
func WriteIndex(dir string, tag name.Tag, specs []Spec) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	var images []v1.Image
	for _, spec := range specs {
		image, err := spec.Image()
		if err != nil {
			return err
		}
		images = append(images, image)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: spec.Arch}}})
	}
	forDocker, err := dockerManifest(images[0], tag)
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	named, err := reference.ParseNormalizedNamed(tag.String())
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": named.String(), "org.opencontainers.image.ref.name": tag.TagStr()}
	return errors.Join(folder.AppendIndex(index, layout.WithAnnotations(names)), folder.WriteFile("manifest.json", forDocker, 0o644))
}

// dockerManifest is the table of contents of a docker archive, and points into the layout.
func dockerManifest(image v1.Image, tag name.Tag) ([]byte, error) {
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	blob := func(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }
	entry := tarball.Descriptor{Config: blob(manifest.Config.Digest), RepoTags: []string{tag.String()}}
	for _, layer := range manifest.Layers {
		entry.Layers = append(entry.Layers, blob(layer.Digest))
	}
	return json.Marshal(tarball.Manifest{entry})
}

// ReadIndex opens what WriteIndex has stored.
func ReadIndex(dir string) (v1.ImageIndex, error) {
	folder, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	contents, err := folder.IndexManifest()
	if err != nil {
		return nil, err
	}
	if len(contents.Manifests) != 1 {
		return nil, fmt.Errorf("%s holds %d images, and not one", dir, len(contents.Manifests))
	}
	return folder.ImageIndex(contents.Manifests[0].Digest)
}

// Pack puts that folder into an archive, which is what container runtimes load.
func Pack(dir, archive string) error {
	file, err := os.Create(archive)
	if err != nil {
		return err
	}
	writer := tar.NewWriter(file)
	return errors.Join(writer.AddFS(os.DirFS(dir)), writer.Close(), file.Close())
}
