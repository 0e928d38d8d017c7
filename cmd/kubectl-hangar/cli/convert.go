package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

type convertFlags struct {
	workFlags
	store        string
	isEverywhere bool
}

func (a *app) convertCommand() *cobra.Command {
	var flags convertFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "convert [NAME]",
		Short: "Bring a cluster from Kamaji to the built-in engine",
		Long: `Bring a cluster from Kamaji to the built-in engine, by setting spec.engine. Its API is down while the data is copied, and there is no way back.
With --dry-run, print what would be refused and what would differ, for NAME or for every cluster that Kamaji runs. The exit code is 1 if one would be refused.`,
		Example: "  kubectl hangar convert --dry-run -A\n  kubectl hangar convert demo --to default",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			switch {
			case len(names) == 0 && !flags.isDryRun:
				return usageError("give one NAME, that of a control plane. Only --dry-run looks at all")
			case len(names) == 0:
				return a.previewFleet(cmd.Context(), flags)
			case flags.isEverywhere:
				return usageError("NAME does not go with --all-namespaces")
			default:
				return a.convert(cmd.Context(), flags, names[0])
			}
		},
	})
	cmd.Flags().StringVar(&flags.store, "to", "", "Hangar's DataStore for the data. The default is the one of the name in spec.dataStoreName, or else default.")
	completeFlag(cmd, "to", a.completeStores())
	cmd.Flags().BoolVarP(&flags.isEverywhere, "all-namespaces", "A", false, "With --dry-run, look at the control planes of every namespace.")
	flags.addTo(cmd)
	cmd.Flags().Lookup("dry-run").Usage = "Print the findings, and change nothing."
	return cmd
}

// askConversion is the edit that asks for one.
func (f convertFlags) askConversion(kcp *controlPlane) {
	kcp.Spec.Engine = v1alpha2.EngineBuiltin
	if f.store != "" {
		placeIn(kcp, f.store)
	}
	if transfer := kcp.Status.Storage.Transfer; transfer != nil && transfer.Phase == v1alpha2.TransferFailed {
		metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.RetryAnnotation, newValue())
	}
}

func (a *app) previewFleet(ctx context.Context, flags convertFlags) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	if flags.isEverywhere {
		namespace = ""
	}
	var all v1alpha2.KamajiControlPlaneList
	if err := a.list(ctx, &all, client.InNamespace(namespace)); err != nil {
		return err
	}
	previews := []preview{}
	var unchecked []error
	for i := range all.Items {
		if kcp := &all.Items[i]; recordOf(kcp).Engine == v1alpha2.EngineKamaji {
			one, err := a.preview(ctx, flags, kcp)
			if err != nil {
				unchecked = append(unchecked, fmt.Errorf("checking %s: %w", nameOf(kcp), err))
				continue
			}
			previews = append(previews, one)
		}
	}
	if len(previews) == 0 && len(unchecked) == 0 {
		a.say("Kamaji runs none of the %d control planes that were found.", len(all.Items))
	}
	outcome := a.showPreviews(previews...)
	return cmp.Or(errors.Join(unchecked...), outcome)
}

func (a *app) convert(ctx context.Context, flags convertFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	j := job{
		edit:   flags.askConversion,
		isDone: func(kcp *controlPlane) bool { return recordOf(kcp).Engine == v1alpha2.EngineBuiltin && isAtRest(kcp) },
		refusal: func(kcp *controlPlane) *metav1.Condition {
			if stall := conditionOf(kcp, v1alpha2.StalledCondition); status.Holds(stall) && recordOf(kcp).Engine == v1alpha2.EngineKamaji {
				stall.Message += " The request stays in spec.engine. To take it back, set that to Kamaji, and put the store's name back."
				return &stall
			}
			return nil
		},
		result: nameOf(kcp) + " runs on the built-in engine.",
	}
	switch record := recordOf(kcp); {
	case record.Engine == "":
		return fmt.Errorf("the manager has not taken %s over yet. kubectl hangar status says why", nameOf(kcp))
	case record.Engine == v1alpha2.EngineBuiltin && (flags.isDryRun || !record.Conversion.HasSwitched()):
		return show(a, summarize(kcp), nameOf(kcp)+" runs on the built-in engine already.\n")
	case record.Engine == v1alpha2.EngineBuiltin: // a wait that was cut short
		return a.finish(ctx, flags.workFlags, kcp, kcp, j)
	}

	found, err := a.preview(ctx, flags, kcp)
	switch {
	case apierrors.IsForbidden(err) && !flags.isDryRun:
		a.say("You may not read all that the checks need, so they are left to the manager. %v", err)
	case err != nil:
		return err
	case flags.isDryRun || found.IsRefused:
		return a.showPreviews(found)
	default:
		for _, finding := range found.Findings {
			a.say("%s", oneLine(finding.String()))
		}
	}
	if err := checkAttended(kcp); err != nil {
		return err
	}
	j.question = fmt.Sprintf("Convert %s, with its data in %s? Its API is down for the whole copy, and there is no way back to Kamaji.",
		nameOf(kcp), cmp.Or(found.DataStore, flags.store, "the DataStore of its spec"))
	return a.run(ctx, flags.workFlags, kcp, j)
}
