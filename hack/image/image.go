// Package image assembles container images from files, with no container engine and no base image.
package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// A File is an entry of an image: content, or a symbolic link.
type File struct {
	Content    []byte
	Executable bool
	LinkTo     string
}

// Header describes the file in a tar archive.
func (f File) Header(name string) *tar.Header {
	switch {
	case f.LinkTo != "":
		return &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: f.LinkTo, Mode: 0o777}
	case f.Executable:
		return &tar.Header{Name: name, Mode: 0o755, Size: int64(len(f.Content))}
	default:
		return &tar.Header{Name: name, Mode: 0o644, Size: int64(len(f.Content))}
	}
}

// A Spec describes an image of one layer. The same spec always gives the same image.
type Spec struct {
	Arch   string
	Config v1.Config
	// Files are keyed by their absolute paths.
	Files map[string]File
	// Compression is a level of gzip's.
	Compression int
}

// Image assembles it.
func (s Spec) Image() (v1.Image, error) {
	content, err := s.Layer()
	if err != nil {
		return nil, fmt.Errorf("packing the layer: %w", err)
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithCompressionLevel(s.Compression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, fmt.Errorf("compressing the layer: %w", err)
	}
	assembled, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: s.Arch, Config: s.Config, RootFS: v1.RootFS{Type: "layers"}})
	if err == nil {
		assembled, err = mutate.AppendLayers(assembled, layer)
	}
	if err != nil {
		return nil, fmt.Errorf("assembling the image: %w", err)
	}
	return assembled, nil
}

// Write stores the image as a docker archive, under each of the tags.
func (s Spec) Write(archive string, tags ...string) error {
	assembled, err := s.Image()
	if err != nil {
		return err
	}
	images := map[name.Tag]v1.Image{}
	for _, text := range tags {
		tag, err := name.NewTag(text)
		if err != nil {
			return fmt.Errorf("reading the image's name: %w", err)
		}
		images[tag] = assembled
	}
	return tarball.MultiWriteToFile(archive, images)
}

// Layer packs the files as a tar archive.
func (s Spec) Layer() ([]byte, error) {
	headers := map[string]*tar.Header{"/tmp": {Typeflag: tar.TypeDir, Mode: 0o1777}}
	for target, file := range s.Files {
		headers[target] = file.Header(target)
		for dir := path.Dir(target); dir != "/"; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var content bytes.Buffer
	writer := tar.NewWriter(&content)
	for _, target := range slices.Sorted(maps.Keys(headers)) {
		headers[target].Name = strings.TrimPrefix(target, "/")
		if err := writer.WriteHeader(headers[target]); err != nil {
			return nil, err
		}
		if _, err := writer.Write(s.Files[target].Content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return content.Bytes(), err
}
