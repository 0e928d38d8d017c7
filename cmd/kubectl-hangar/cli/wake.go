package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

func (a *app) wakeCommand() *cobra.Command {
	var flags workFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "wake NAME",
		Short: "Wake a control plane that hibernates",
		Long: "Wake a control plane that hibernates, by setting the annotation " + v1alpha2.WakeAnnotation + " and removing spec.hibernation.asleep. " +
			"It stays awake through the rest of a scheduled sleep.",
		RunE: func(cmd *cobra.Command, names []string) error { return a.wake(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	return cmd
}

func (a *app) wake(ctx context.Context, flags workFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if isScaledToZero(kcp) {
		return fmt.Errorf("%s has no pods because its spec.replicas is 0. Raise that", nameOf(kcp))
	}
	if err := checkTakesOrders(kcp); err != nil {
		return err
	}
	return a.run(ctx, flags, kcp, job{
		edit: func(kcp *controlPlane) {
			metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.WakeAnnotation, newValue())
			kcp.Spec.Hibernation.Asleep = false
		},
		isDone: func(kcp *controlPlane) bool { return kcp.Status.Ready },
		result: nameOf(kcp) + " serves.",
	})
}
