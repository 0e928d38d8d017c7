package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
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
func readManifests(options resource.FilenameOptions) (manifests []validate.Manifest, err error) {
	infos, err := resource.NewLocalBuilder().Unstructured().ContinueOnError().FilenameParam(false, &options).Flatten().Do().Infos()
	for _, info := range infos {
		if object, isObject := info.Object.(*unstructured.Unstructured); isObject {
			manifests = append(manifests, validate.Manifest{Source: info.Source, Object: object})
		}
	}
	if err == nil && len(manifests) == 0 {
		return nil, errors.New("the input holds no object")
	}
	return manifests, err
}
