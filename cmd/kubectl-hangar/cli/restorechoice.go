package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// This file finds the backup that restore is to use.

// A chosenBackup is one that is known to be complete.
type chosenBackup struct {
	// Restore has either its name or its source.
	v1alpha2.Restore
	// title is the name of the Backup, or the URL of the file.
	title string
	// of is the control plane that it was taken of.
	of      string
	takenAt time.Time
	keys    int64
}

func (a *app) chooseBackup(ctx context.Context, flags restoreFlags, kcp *controlPlane) (chosenBackup, error) {
	if flags.backup != "" {
		var named hangarv1.Backup
		if err := a.client.Get(ctx, client.ObjectKey{Namespace: kcp.Namespace, Name: flags.backup}, &named); err != nil {
			return chosenBackup{}, err
		}
		return chooseObject(named)
	}
	if id := recordOf(kcp).Storage; id != "" && flags.source == (locationFlags{}) {
		backups, err := a.backupsOf(ctx, kcp.Namespace, kcp.Name)
		if err != nil {
			return chosenBackup{}, err
		}
		// The newest of all may hold what the last restore has replaced, and a command that is run twice must not bring that back.
		for _, one := range backups {
			if backup.IsComplete(one) && !backup.IsOfAnother(one, id) && !backup.IsSafetyBackup(one) {
				return chooseObject(one)
			}
		}
	}
	at := flags.source.over(kcp)
	if !isComplete(at) {
		return chosenBackup{}, fmt.Errorf("%s has no Backup and no spec.backup.destination. Give --from, --secret and --encryption-secret", nameOf(kcp))
	}
	from, err := a.finder(kcp.Namespace).Locate(ctx, at)
	if err != nil {
		return chosenBackup{}, err
	}
	found, err := a.search(ctx, from)
	if err != nil {
		return chosenBackup{}, err
	}
	files, err := filesOf(kcp, from, found)
	if err != nil {
		return chosenBackup{}, err
	}
	return a.chooseFile(ctx, files)
}

func chooseObject(one hangarv1.Backup) (chosenBackup, error) {
	if one.Status.TakenAt == nil {
		return chosenBackup{}, fmt.Errorf("the Backup %s is not complete. %s", one.Name, noteOf(status.Find(one.Status.Conditions, hangarv1.CompleteCondition)))
	}
	return chosenBackup{
		Restore: v1alpha2.Restore{BackupName: one.Name}, title: one.Name, of: one.Namespace + "/" + one.Spec.ControlPlaneName,
		takenAt: one.Status.TakenAt.Time, keys: one.Status.Keys,
	}, nil
}

// filesOf keeps the files of the one cluster that is meant: the one whose file or folder was named, or else the control plane's.
func filesOf(kcp *controlPlane, from backup.Location, found []backup.File) ([]backup.File, error) {
	where := func(keep func(backup.File) bool) []backup.File {
		return slices.DeleteFunc(slices.Clone(found), func(file backup.File) bool { return !keep(file) })
	}
	if len(found) == 1 && found[0].String() == from.String() {
		return found, nil
	}
	isClustersFolder := func(file backup.File) bool { return file.ClusterID != "" && file.Folder().String() == from.String() }
	if named := where(isClustersFolder); len(named) > 0 {
		return restorable(named), nil
	}
	id := recordOf(kcp).Storage
	if own := where(func(file backup.File) bool { return id != "" && file.ClusterID == id }); len(own) > 0 {
		return restorable(own), nil
	}

	namesakes := restorable(where(func(file backup.File) bool { return file.ControlPlane == client.ObjectKeyFromObject(kcp) }))
	newest := firstOfEach(namesakes, func(file backup.File) string { return file.Folder().String() })
	switch len(newest) {
	case 0:
		return nil, fmt.Errorf("none of the %d backups at %s is of %s. kubectl hangar backup list --from shows them, and --from here takes any one", len(found), from, nameOf(kcp))
	case 1:
		return namesakes, nil
	}
	// The newest of all may be of an empty cluster that was made under this name after the loss.
	message := fmt.Sprintf("%d clusters have had the name %s. Choose one:", len(newest), nameOf(kcp))
	for _, file := range newest {
		message += fmt.Sprintf("\n  --from '%s'   its newest backup is of %s, with %s", file.Folder(), timeText(file.At), bytesText(file.Size))
	}
	return nil, errors.New(message)
}

// chooseFile takes the newest of the files that is whole.
func (a *app) chooseFile(ctx context.Context, files []backup.File) (chosenBackup, error) {
	for _, file := range a.openEach(ctx, files) {
		read, err := a.readWhole(ctx, file.Location)
		if errors.Is(err, backup.ErrNotWhole) {
			a.say("%s", paint(a.ErrOut, yellow, oneLine(plane.VerdictOf(err).Message)))
			continue
		}
		return chosenBackup{
			Restore: v1alpha2.Restore{Source: file.Location.Location}, title: file.String(), of: read.ControlPlane, takenAt: read.Taken, keys: read.Records,
		}, err
	}
	return chosenBackup{}, errors.New("no backup there is whole. One of the data that a restore has replaced is taken only if --from names its file")
}
