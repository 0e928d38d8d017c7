package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/validate"
)

func (a *app) validateCommand() *cobra.Command {
	var files resource.FilenameOptions
	var options validate.Options
	engine := oneOf(string(v1alpha2.EngineBuiltin), string(v1alpha2.EngineBuiltin), string(v1alpha2.EngineKamaji))
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check manifests as the API server and the manager would, without a cluster",
		Long: `Check Hangar's kinds in manifests, without a cluster: first against their CRDs, then with the manager's own checks of a new object.
It lists the checks that need a cluster as skipped. The exit code is 1 if an object is invalid, or a file cannot be read.`,
		Example: "  kubectl hangar validate -f clusters/ --recursive\n  helm template cluster/ | kubectl hangar validate -f -",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			options.DefaultEngine = v1alpha2.Engine(engine.value)
			options.Namespace = cmp.Or(*a.kubeFlags.Namespace, metav1.NamespaceDefault)
			return a.validate(files, options)
		},
	}
	addManifestFlags(cmd, &files, "The manifests")
	cmd.MarkFlagsOneRequired("filename", "kustomize")
	engine.addTo(cmd, "default-engine", "The manager's flag of that name.")
	cmd.Flags().BoolVar(&options.AllowsHosting, "hosting", false, "The manager has the feature gates for hosting pods in another cluster on.")
	cmd.Flags().StringSliceVar(&options.PrivilegedNamespaces, "privileged-namespaces", nil, "Those labelled privileged for Pod Security, beside any in the manifests.")
	return cmd
}

func (a *app) validate(files resource.FilenameOptions, options validate.Options) error {
	manifests, readErr := a.readManifests(files)
	if len(manifests) == 0 {
		return readErr
	}
	report, err := validate.All(manifests, options)
	if err != nil {
		return err
	}
	if err := show(a, report, a.reportText(report)); err != nil {
		return err
	}
	if readErr == nil && report.Invalid > 0 {
		return exitError{code: exitFailed}
	}
	return readErr
}

func (a *app) reportText(report validate.Report) string {
	var text strings.Builder
	for _, result := range report.Results {
		verdict := paint(a.Out, green, "valid")
		if len(result.Errors) > 0 {
			verdict = paint(a.Out, red, "invalid")
		}
		fmt.Fprintf(&text, "%s: %s %s is %s\n", oneLine(result.Source), oneLine(result.Kind), oneLine(result.Name), verdict)
		for _, problem := range result.Errors {
			fmt.Fprintf(&text, "  error: %s\n", oneLine(problem))
		}
		for _, problem := range result.Warnings {
			fmt.Fprintf(&text, "  warning: %s\n", oneLine(problem))
		}
	}
	if len(report.Skipped) > 0 {
		fmt.Fprintf(&text, "Skipped, since they need a cluster:\n  %s\n", strings.Join(report.Skipped, "\n  "))
	}
	fmt.Fprintf(&text, "%d valid, %d invalid, %d of other kinds\n", len(report.Results)-report.Invalid, report.Invalid, report.OtherKinds)
	return text.String()
}
