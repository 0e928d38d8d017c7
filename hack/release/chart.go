package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Chart is the Helm chart's file.
func (r Release) Chart() string { return filepath.Join(r.Dir, "hangar-"+r.Version+".tgz") }

// writeChart packs the chart with this release's version and image.
func (r Release) writeChart() error {
	filled := map[string]*strings.Replacer{
		// A chart's own version has no leading v.
		"Chart.yaml":  strings.NewReplacer(strings.TrimPrefix(Version, "v"), strings.TrimPrefix(r.Version, "v")),
		"values.yaml": strings.NewReplacer(Default("").Image, r.Image),
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive, chart := tar.NewWriter(compressor), os.DirFS(filepath.Join(r.Source, "charts", "hangar"))
	err := fs.WalkDir(chart, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(chart, name)
		if replacer, ok := filled[name]; ok {
			content = []byte(replacer.Replace(string(content)))
		}
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: "hangar/" + name, Mode: 0o644, Size: int64(len(content))}))
		if err == nil {
			_, err = archive.Write(content)
		}
		return err
	})
	err = errors.Join(err, archive.Close(), compressor.Close())
	if err != nil {
		return err
	}
	return os.WriteFile(r.Chart(), packed.Bytes(), 0o644)
}
