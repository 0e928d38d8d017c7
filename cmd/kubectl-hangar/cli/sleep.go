package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

func (a *app) sleepCommand() *cobra.Command {
	var flags workFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "sleep NAME",
		Short: "Stop a control plane's pods until something wakes it",
		Long:  "Stop a control plane's pods until something wakes it, by setting the annotation " + v1alpha2.SleepAnnotation + ". Its data and its address stay.",
		RunE:  func(cmd *cobra.Command, names []string) error { return a.sleep(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	return cmd
}

func (a *app) sleep(ctx context.Context, flags workFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if err := checkTakesOrders(kcp); err != nil {
		return err
	}
	if isAsleep(kcp) {
		return show(a, summarize(kcp), nameOf(kcp)+" sleeps already.\n")
	}
	return a.run(ctx, flags, kcp, job{
		edit: func(kcp *controlPlane) {
			metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, v1alpha2.SleepAnnotation, newValue())
		},
		question: fmt.Sprintf("Put %s to sleep? Its API is down until it wakes, also for the pods on its workers.", nameOf(kcp)),
		isDone:   func(kcp *controlPlane) bool { return isHibernating(kcp) && hasAllPods(kcp) },
		refusal: func(kcp *controlPlane) *metav1.Condition {
			if record := recordOf(kcp).Sleep; record.IsAsleep() || record.IsByAnnotation() {
				return nil
			}
			return &metav1.Condition{Reason: string(v1alpha2.ReasonAwake), Message: "Something has woken it again at once."}
		},
		follows: v1alpha2.HibernatingCondition,
		result:  nameOf(kcp) + " sleeps.",
	})
}
