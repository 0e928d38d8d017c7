package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/validate"
)

// addManifestFlags adds kubectl's flags for naming files. The usage of the first starts with what they hold.
func addManifestFlags(cmd *cobra.Command, options *resource.FilenameOptions, what string) {
	cmd.Flags().StringSliceVarP(&options.Filenames, "filename", "f", nil, what+": a file, a folder, or - for standard input. It may be repeated.")
	utilruntime.Must(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
	cmd.Flags().BoolVarP(&options.Recursive, "recursive", "R", false, "Read the folders inside a folder too.")
	cmd.Flags().StringVarP(&options.Kustomize, "kustomize", "k", "", "Render this folder with Kustomize, in place of --filename.")
}

func hasManifests(options resource.FilenameOptions) bool {
	return len(options.Filenames) > 0 || options.Kustomize != ""
}

// readManifests reads with kubectl's own reader. With an error, it still returns what it could read.
func (a *app) readManifests(options resource.FilenameOptions) (manifests []validate.Manifest, err error) {
	const standardInput = "STDIN"
	builder := resource.NewLocalBuilder().Unstructured().ContinueOnError().Flatten()
	var piped []byte
	if slices.Contains(options.Filenames, "-") {
		piped, err = io.ReadAll(transform.NewReader(a.In, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
		if err != nil {
			return nil, fmt.Errorf("reading standard input: %w", err)
		}
		builder.Stream(bytes.NewReader(piped), standardInput)
		options.Filenames = slices.DeleteFunc(slices.Clone(options.Filenames), func(name string) bool { return name == "-" })
	}
	infos, err := builder.FilenameParam(false, &options).Do().Infos()

	sources := sets.New[string]()
	for _, info := range infos {
		if object, isObject := info.Object.(*unstructured.Unstructured); isObject {
			manifests = append(manifests, validate.Manifest{Source: info.Source, Object: object})
			sources.Insert(info.Source)
		}
	}
	for _, source := range sets.List(sources) {
		text := piped
		if source != standardInput {
			text, _ = os.ReadFile(source) // what Kustomize has rendered is no file
		}
		// That reader ends a document only after a line feed, and would drop the later ones in silence.
		if bytes.Contains(text, []byte("\r---")) {
			err = errors.Join(err, fmt.Errorf("%s has lines that end in CR alone, so kubectl reads only its first document: save it with LF or CRLF", source))
		}
	}
	if err == nil && len(manifests) == 0 {
		return nil, errors.New("the input holds no object")
	}
	return manifests, err
}
