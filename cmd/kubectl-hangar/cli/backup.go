package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

func (a *app) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Take, list and verify backups",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usageError("add create, list or verify") },
	}
	cmd.AddCommand(a.backupCreateCommand(), a.backupListCommand(), a.backupVerifyCommand())
	return cmd
}

type createFlags struct {
	workFlags
	destination locationFlags
	name        string
}

func (a *app) backupCreateCommand() *cobra.Command {
	var flags createFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:     "create NAME",
		Short:   "Back a cluster up now",
		Example: "  kubectl hangar backup create demo --name before-upgrade",
		RunE:    func(cmd *cobra.Command, names []string) error { return a.createBackup(cmd.Context(), flags, names[0]) },
	})
	cmd.Flags().StringVar(&flags.name, "name", "", "The Backup's name. The default is a new one.")
	flags.destination.addTo(cmd, "to", "The URL to write below. The default is the control plane's spec.backup.destination.")
	flags.addTo(cmd)
	return cmd
}

func (a *app) createBackup(ctx context.Context, flags createFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	destination := flags.destination.over(kcp)
	switch {
	case !recordOf(kcp).Served:
		return fmt.Errorf("%s has not served yet, so there is nothing to back up", nameOf(kcp))
	case !isComplete(destination):
		return fmt.Errorf("%s has no spec.backup.destination. Set that, or give --to, --secret and --encryption-secret", nameOf(kcp))
	}
	wanted := &hangarv1.Backup{
		TypeMeta:   metav1.TypeMeta{APIVersion: hangarv1.GroupVersion.String(), Kind: "Backup"},
		ObjectMeta: metav1.ObjectMeta{Namespace: kcp.Namespace, Name: flags.name},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: name},
	}
	if flags.name == "" {
		wanted.GenerateName = name + "-"
	}
	if flags.destination != (locationFlags{}) {
		wanted.Spec.Destination = &destination
	}
	if flags.isDryRun {
		return a.showManifest(wanted)
	}
	if err := a.create(ctx, wanted); err != nil {
		return err
	}
	if !flags.waits {
		return show(a, entryOfObject(wanted), fmt.Sprintf("Asked for Backup %s.\n", nameOf(wanted)))
	}
	taken, err := follow(ctx, a, flags.timeout, wanted, backupProgress)
	if err != nil {
		return fmt.Errorf("taking Backup %s: %w", nameOf(wanted), err)
	}
	entry := entryOfObject(taken)
	return show(a, entry, fmt.Sprintf("Backup %s is complete: %d keys, %s, at %s\n", nameOf(taken), entry.Keys, bytesText(entry.Bytes), entry.URL))
}

func backupProgress(one *hangarv1.Backup) progress {
	now := progressOfRequest(one.Status.Conditions, hangarv1.CompleteCondition)
	isWriting := status.Find(one.Status.Conditions, hangarv1.CompleteCondition).Reason == string(v1alpha2.ReasonBackingUp)
	if now.state == working && isWriting && one.Status.TotalKeys > 0 {
		now.note = fmt.Sprintf("%d of %d keys are written.", one.Status.Keys, one.Status.TotalKeys)
	}
	return now
}
