package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/hangar-capi/hangar/hack/image"
)

// writeTarball packs files, by their names in the archive, and compresses them.
func writeTarball(file string, files map[string]image.File) error {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(files[name].Header(name)); err != nil {
			return err
		}
		if _, err := archive.Write(files[name].Content); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), compressor.Close()); err != nil {
		return err
	}
	return os.WriteFile(file, packed.Bytes(), 0o644)
}
