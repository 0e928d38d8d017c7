package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (a *app) restartCommand() *cobra.Command {
	var flags workFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "restart NAME",
		Short: "Replace a control plane's pods",
		Long:  "Replace a control plane's pods, by setting spec.rollout.after. New pods serve before the old ones go.",
		RunE:  func(cmd *cobra.Command, names []string) error { return a.restart(cmd.Context(), flags, names[0]) },
	})
	flags.addTo(cmd)
	return cmd
}

func (a *app) restart(ctx context.Context, flags workFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if err := checkCanRoll(kcp); err != nil {
		return err
	}
	oldest := kcp.Status.OldestPodCreatedAt
	if isHibernating(kcp) {
		return fmt.Errorf("%s sleeps, and gets new pods when it wakes", nameOf(kcp))
	}
	if oldest == nil {
		return fmt.Errorf("%s has no pods. kubectl hangar status %s says why", nameOf(kcp), name)
	}
	// Only pods that are older than the time are replaced, and this machine's clock may be behind.
	after := metav1.NewTime(time.Now().Truncate(time.Second))
	if !after.After(oldest.Time) {
		after.Time = oldest.Add(time.Second)
	}
	return a.run(ctx, flags, kcp, job{
		edit:     func(kcp *controlPlane) { kcp.Spec.Rollout.After = &after },
		question: fmt.Sprintf("Replace the pods of %s? Watches, and streams such as kubectl exec, end with the old ones.", nameOf(kcp)),
		isDone: func(kcp *controlPlane) bool {
			hasOlderPod := kcp.Status.OldestPodCreatedAt.Before(&after)
			return !hasOlderPod && isAtRest(kcp)
		},
		result: nameOf(kcp) + " serves on new pods.",
	})
}
