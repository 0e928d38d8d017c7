package backup

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/schedule"
)

// DueLayout spells the time at which a backup was due, so that it sorts.
const DueLayout = "20060102T1504Z"

// RetentionCount is how many scheduled backups are kept.
func RetentionCount(spec v1alpha2.BackupSchedule) int { return int(cmp.Or(spec.Keep, 24)) }

// CheckSchedule refuses a spec.backup that cannot be used. A URL is left out of the message, since it may hold a secret.
func CheckSchedule(wanted *v1alpha2.BackupSchedule) (problems field.ErrorList) {
	if wanted == nil {
		return nil
	}
	path := field.NewPath("spec", "backup")
	if _, err := schedule.Parse(wanted.Schedule); wanted.Schedule != "" && err != nil {
		problems = append(problems, field.Invalid(path.Child("schedule"), wanted.Schedule, err.Error()))
	}
	if _, err := bucket.Parse(wanted.Destination.URL); err != nil {
		problems = append(problems, field.Invalid(path.Child("destination", "url"), field.OmitValueType{}, err.Error()))
	}
	return problems
}

// CheckRestore refuses a spec.restore whose URL names no backup.
func CheckRestore(wanted *v1alpha2.Restore) field.ErrorList {
	if wanted == nil || wanted.BackupName != "" {
		return nil
	}
	source, err := bucket.Parse(wanted.Source.URL)
	if err == nil && source.Path == "" && !source.IsFolder {
		err = errors.New("must name one backup, or end in a slash for the newest in a folder")
	}
	if err != nil {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "restore", "source", "url"), field.OmitValueType{}, err.Error())}
	}
	return nil
}

// ScheduleOfStore is a DataStore's spec.backup, in the form that a control plane's has. It is nil if there is none.
func ScheduleOfStore(store *hangarv1.DataStore) *v1alpha2.BackupSchedule {
	return (*v1alpha2.BackupSchedule)(store.Spec.Backup)
}

// A Coverage is the schedule that backs a control plane up.
type Coverage struct {
	// BackupSchedule has been checked.
	v1alpha2.BackupSchedule
	// DataStore is the one whose schedule it is. It is empty for the control plane's own.
	DataStore string
}

// CoverageOf is the control plane's own schedule, or else that of the store which has its data. It is nil if neither has one.
func CoverageOf(ctx context.Context, h kube.Host, own *v1alpha2.BackupSchedule, storeName string) (*Coverage, error) {
	if own != nil && own.Schedule != "" {
		return &Coverage{BackupSchedule: *own}, nil
	}
	store, err := kube.GetCached[hangarv1.DataStore](ctx, h, types.NamespacedName{Name: storeName})
	if store == nil || store.Spec.Backup == nil || len(CheckSchedule(ScheduleOfStore(store))) > 0 {
		return nil, err
	}
	return &Coverage{BackupSchedule: *ScheduleOfStore(store), DataStore: storeName}, nil
}
