package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

func (a *app) retryCommand() *cobra.Command {
	var flags workFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "retry NAME",
		Short: "Try again what Hangar has given up",
		Long:  "Try again a readiness check that has run out of attempts, or a migration, a restore or a conversion that has failed.",
		RunE:  func(cmd *cobra.Command, names []string) error { return a.retry(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	return cmd
}

func (a *app) retry(ctx context.Context, flags workFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if err := checkAttended(kcp); err != nil {
		return err
	}
	var question string
	if transfer := kcp.Status.Storage.Transfer; transfer != nil {
		question = fmt.Sprintf("Try the %s of %s again? Its API may be down while the data is copied.", transfer.Kind, nameOf(kcp))
	}
	return a.run(ctx, flags, kcp, job{
		edit: func(kcp *controlPlane) {
			metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.RetryAnnotation, newValue())
		},
		question: question,
		isDone: func(kcp *controlPlane) bool {
			return isAtRest(kcp) && !status.Holds(conditionOf(kcp, v1alpha2.StalledCondition)) && !status.Holds(conditionOf(kcp, v1alpha2.ReconcilingCondition))
		},
		endsAtAnyStall: true,
		result:         nameOf(kcp) + " has settled.",
	})
}
