package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

type restoreFlags struct {
	workFlags
	backup           string
	source           locationFlags
	manifests        resource.FilenameOptions
	identity         choice
	store            string
	skipSafetyBackup bool
}

func (a *app) restoreCommand() *cobra.Command {
	flags := restoreFlags{identity: oneOf("", string(v1alpha2.IdentityKeep), string(v1alpha2.IdentityNew))}
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "restore NAME",
		Short: "Replace a cluster's data with a backup's, or make a cluster from one",
		Long: `Restore a cluster's newest backup, or the one that you name. This shows when it was taken before it asks.

A control plane that exists is restored in place: its API is down meanwhile, and its present data is saved first.
With --filename, the cluster's manifests are applied with the backup in them, as after the loss of a management cluster.`,
		Example: `  kubectl hangar restore demo
  kubectl hangar restore demo --backup before-upgrade
  kubectl hangar restore demo --filename demo.yaml --identity Keep`,
		RunE: func(cmd *cobra.Command, names []string) error {
			if flags.store != "" {
				if err := a.checkStore(cmd.Context(), flags.store); err != nil {
					return err
				}
			}
			if hasManifests(flags.manifests) {
				return a.restoreNew(cmd.Context(), flags, names[0])
			}
			return a.restoreInPlace(cmd.Context(), flags, names[0])
		},
	})
	cmd.Flags().StringVar(&flags.backup, "backup", "", "Restore this Backup.")
	completeFlag(cmd, "backup", a.completeBackups())
	flags.source.addTo(cmd, "from", "Restore the newest backup at this URL: a destination, a cluster's folder, or one file. The default is the control plane's spec.backup.destination.")
	addManifestFlags(cmd, &flags.manifests, "The manifests of a cluster that does not exist")
	flags.identity.addTo(cmd, "identity", "Whether a new control plane keeps the backup's keys, or is a clone with its own. The default is Keep at the backup's endpoint.")
	cmd.Flags().StringVar(&flags.store, "store", "", "Restore into this DataStore, since the present one is lost.")
	completeFlag(cmd, "store", a.completeStores())
	cmd.Flags().BoolVar(&flags.skipSafetyBackup, "skip-safety-backup", false, "Erase the present data without saving it first.")
	for _, name := range []string{"from", "secret", "encryption-secret"} {
		cmd.MarkFlagsMutuallyExclusive("backup", name)
	}
	flags.addTo(cmd)
	return cmd
}

func (a *app) restoreInPlace(ctx context.Context, flags restoreFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if errors.Is(err, errNoControlPlane) {
		return fmt.Errorf("%w. To make it from a backup, give its manifests with --filename", err)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(checkAttended(kcp), checkBuiltin(kcp), checkValid(kcp, "spec.restore"), checkNoTransfer(kcp)); err != nil {
		return err
	}
	j, err := a.restoreJob(ctx, flags, kcp)
	if err != nil {
		return err
	}
	j.question = fmt.Sprintf("Replace all the data of %s with it? Its API is down meanwhile. The present data is saved first.", nameOf(kcp))
	if flags.skipSafetyBackup {
		j.question = fmt.Sprintf("Replace all the data of %s with it? Its API is down meanwhile. THE PRESENT DATA IS LOST FOR GOOD.", nameOf(kcp))
	}
	j.ifStalled = fmt.Sprintf(` The request stays, and goes ahead once that is mended. To take it back: kubectl patch ktcp %s --namespace %s --type=merge --patch='{"spec": {"restore": null}}'`,
		kcp.Name, kcp.Namespace)
	return a.run(ctx, flags.workFlags, kcp, j)
}

// checkNoTransfer keeps a command that is run twice from starting a healthy transfer again.
func checkNoTransfer(kcp *controlPlane) error {
	isInTrouble := status.Holds(conditionOf(kcp, v1alpha2.StalledCondition)) || status.IsFailure(conditionOf(kcp, v1alpha2.ReconcilingCondition))
	if isTransferring(kcp) && !isInTrouble {
		return fmt.Errorf("a %s of %s is under way. To follow it: kubectl hangar status %s --namespace %s --watch", kcp.Status.Storage.Transfer.Kind, nameOf(kcp), kcp.Name, kcp.Namespace)
	}
	return nil
}

// restoreJob chooses the backup, and tells the user of it.
func (a *app) restoreJob(ctx context.Context, flags restoreFlags, kcp *controlPlane) (job, error) {
	chosen, err := a.chooseBackup(ctx, flags, kcp)
	if err != nil {
		return job{}, err
	}
	a.say("Backup: %s\nOf:     %s, with %d keys\nTaken:  %s", oneLine(chosen.title), oneLine(chosen.of), chosen.keys, timeText(chosen.takenAt))

	wanted := chosen.Restore
	wanted.Identity = v1alpha2.RestoreIdentity(flags.identity.value)
	wanted.SkipSafetyBackup = flags.skipSafetyBackup
	// Hangar acts once for each name or URL, and this one may have been restored before.
	if recordOf(kcp).HasData() {
		if wanted.BackupName != "" {
			wanted.BackupName += "#" + newValue()
		} else {
			wanted.Source.URL += "#" + newValue()
		}
	}
	return job{
		edit: func(kcp *controlPlane) {
			kcp.Spec.Restore = &wanted
			if flags.store != "" {
				placeIn(kcp, flags.store)
			}
		},
		isDone: func(kcp *controlPlane) bool {
			return status.Holds(conditionOf(kcp, v1alpha2.RestoredCondition)) && isAtRest(kcp)
		},
		refusal: restoreRefusal,
		result:  fmt.Sprintf("%s has its data of %s.", nameOf(kcp), timeText(chosen.takenAt)),
	}, nil
}

// restoreRefusal is the condition Restored, if that says that the restore cannot go ahead.
func restoreRefusal(kcp *controlPlane) *metav1.Condition {
	final := []v1alpha2.Reason{
		v1alpha2.ReasonBackupRefused, v1alpha2.ReasonDoesNotFit, v1alpha2.ReasonRestoredBefore, v1alpha2.ReasonSafetyBackupFailed,
		v1alpha2.ReasonIdentityNeeded, v1alpha2.ReasonSecretMissing, v1alpha2.ReasonKeysInvalid, v1alpha2.ReasonRevisionTooLow,
	}
	restored := conditionOf(kcp, v1alpha2.RestoredCondition)
	if !slices.Contains(final, v1alpha2.Reason(restored.Reason)) {
		return nil
	}
	return &restored
}
