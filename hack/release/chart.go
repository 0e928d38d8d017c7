package release

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hangar-capi/hangar/hack/image"
)

// chartPlaceholder is the version that the chart has in the checkout.
const chartPlaceholder = "0.0.0-dev"

// Chart is the Helm chart's file.
func (r Release) Chart() string { return filepath.Join(r.Dir, "hangar-"+r.Version+".tgz") }

// writeChart packs the chart with this release's version and image.
func (r Release) writeChart() error {
	filled := map[string]*strings.Replacer{
		// A chart's own version has no leading v.
		"Chart.yaml":  strings.NewReplacer(chartPlaceholder, strings.TrimPrefix(r.Version, "v")),
		"values.yaml": strings.NewReplacer(placeholder, r.Image),
	}
	chart, files := os.DirFS(filepath.Join(r.Source, "charts", "hangar")), map[string]image.File{}
	err := fs.WalkDir(chart, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(chart, name)
		if replacer, ok := filled[name]; ok {
			content = []byte(replacer.Replace(string(content)))
		}
		files["hangar/"+name] = image.File{Content: content}
		return err
	})
	if err != nil {
		return err
	}
	return writeTarball(r.Chart(), files)
}
