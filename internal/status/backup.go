package status

import (
	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/plane"
)

// OfBackup gives a Backup's status, from its figures and its verdict.
func OfBackup(backup *hangarv1.Backup, figures hangarv1.BackupStatus, verdict plane.Verdict) hangarv1.BackupStatus {
	conditions := &conditionList{list: backup.Status.DeepCopy().Conditions, generation: backup.Generation}
	conditions.set(hangarv1.CompleteCondition, trueIfDone(verdict))
	conditions.setProgress(verdict)
	figures.Conditions = conditions.list
	figures.ObservedGeneration = backup.Generation
	return figures
}
