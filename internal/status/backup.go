package status

import (
	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OfBackup gives a Backup's status, from its figures and its verdict.
func OfBackup(backup *hangarv1.Backup, figures hangarv1.BackupStatus, verdict plane.Verdict) hangarv1.BackupStatus {
	conditions := &Conditions{List: backup.Status.DeepCopy().Conditions, Generation: backup.Generation}
	conditions.Set(hangarv1.CompleteCondition, verdict)
	setProgress(conditions, Report{Upkeep: verdict})
	figures.Conditions, figures.ObservedGeneration = conditions.List, backup.Generation
	return figures
}
