package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/archive"
	"github.com/hangar-capi/hangar/internal/backup"
)

const stateWhole = "Whole"

type verifyFlags struct {
	sourceFlags
	backup string
	all    bool
}

func (a *app) backupVerifyCommand() *cobra.Command {
	var flags verifyFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "verify [NAME]",
		Short: "Read each cluster's newest backup to its end",
		Long: "Read each cluster's newest backup to its end, on this machine: it must open with the key, and match its checksum.\n\n" +
			sourceHelp,
		Example: "  kubectl hangar backup verify demo\n  kubectl hangar backup verify --from s3://bucket/prefix --key-file backup.key",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			name := cmp.Or(names...)
			switch {
			case flags.URL != "" && !flags.hasKey():
				return usageError("--from needs --key-file, or --secret and --encryption-secret")
			case flags.URL != "":
				return a.verifyFiles(cmd.Context(), flags, name)
			case flags.hasKey():
				return usageError("a key or a Secret needs --from")
			default:
				return a.verifyBackups(cmd.Context(), flags, name)
			}
		},
	})
	flags.addTo(cmd)
	cmd.Flags().StringVar(&flags.backup, "backup", "", "Verify this Backup.")
	completeFlag(cmd, "backup", a.completeBackups())
	cmd.Flags().BoolVar(&flags.all, "all", false, "Verify the older ones too.")
	cmd.MarkFlagsMutuallyExclusive("backup", "from")
	return cmd
}

func (a *app) verifyFiles(ctx context.Context, flags verifyFlags, name string) error {
	files, err := a.findFiles(ctx, flags.sourceFlags, name)
	if err != nil {
		return err
	}
	if !flags.all && len(files) > 1 {
		files = firstOfEach(restorable(files), func(file backup.File) string { return file.Folder().String() })
	}
	if len(files) == 0 {
		return errors.New("all that is there holds data which a restore has replaced. --all verifies that too")
	}
	var entries []backupEntry
	for _, file := range files {
		read, err := a.readWhole(ctx, file.Location)
		entries = append(entries, entryOfFile(file).with(read.Header, stateWhole, err))
	}
	return a.showFiles(entries)
}

func (a *app) verifyBackups(ctx context.Context, flags verifyFlags, name string) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	backups, err := a.backupsOf(ctx, namespace, name)
	if err != nil {
		return err
	}
	backups = slices.DeleteFunc(backups, func(one hangarv1.Backup) bool {
		if flags.backup != "" {
			return one.Status.URL == "" || one.Name != flags.backup
		}
		return one.Status.URL == "" || (backup.IsSafetyBackup(one) && !flags.all)
	})
	if len(backups) == 0 {
		return fmt.Errorf("the namespace %s has no such Backup that is complete. --from looks in an object store", namespace)
	}
	if !flags.all {
		backups = firstOfEach(backups, func(one hangarv1.Backup) string { return one.Spec.ControlPlaneName })
	}
	var entries []backupEntry
	for _, one := range backups {
		entries = append(entries, a.verifyBackup(ctx, &one))
	}
	return a.showFiles(entries)
}

func (a *app) verifyBackup(ctx context.Context, one *hangarv1.Backup) backupEntry {
	var read archive.Summary
	file, err := a.finder(one.Namespace).LocateSource(ctx, v1alpha2.Restore{BackupName: one.Name})
	if err == nil {
		read, err = a.readWhole(ctx, file)
	}
	if err == nil && read.Checksum != one.Status.Checksum {
		err = fmt.Errorf("%s is a whole backup, but not the one that Backup %s has written", file, one.Name)
	}
	return entryOfObject(one).with(read.Header, stateWhole, err)
}

// restorable leaves out what restores have saved of the data that they replaced. Such a file counts only if it is named.
func restorable(files []backup.File) []backup.File {
	return slices.DeleteFunc(slices.Clone(files), func(file backup.File) bool { return file.IsSafetyBackup })
}

func firstOfEach[T any](all []T, groupOf func(T) string) (firsts []T) {
	isSeen := map[string]bool{}
	for _, one := range all {
		if group := groupOf(one); !isSeen[group] {
			isSeen[group] = true
			firsts = append(firsts, one)
		}
	}
	return firsts
}
