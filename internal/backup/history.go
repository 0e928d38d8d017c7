package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/schedule"
)

// ControlPlaneIndex finds cached Backups by their control plane's name.
const ControlPlaneIndex = "controlPlane"

// overdueAfter is how long after it was due a scheduled Backup may be missing before BackedUp says so.
const overdueAfter = time.Minute

// IndexByControlPlane adds ControlPlaneIndex to a cache.
func IndexByControlPlane(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &hangarv1.Backup{}, ControlPlaneIndex, func(object client.Object) []string {
		one, _ := object.(*hangarv1.Backup)
		return []string{one.Spec.ControlPlaneName}
	})
}

// A History is what one control plane's Backups amount to.
type History struct {
	// scheduled are those that the schedule has made, newest first.
	scheduled []hangarv1.Backup
	// Last is the newest complete one, scheduled or not. It is nil if there is none.
	Last *v1alpha2.LastBackup

	// IsEmpty is true if no Backup names the control plane, complete or not.
	IsEmpty bool

	clusterID string
	// others are the names of those that are of an earlier cluster of the same name.
	others []string
}

// ReadHistory lists a control plane's Backups from the cache.
func ReadHistory(ctx context.Context, h kube.Host, controlPlane types.NamespacedName, clusterID string) (History, error) {
	var all hangarv1.BackupList
	if err := h.Client.List(ctx, &all, client.InNamespace(controlPlane.Namespace), client.MatchingFields{ControlPlaneIndex: controlPlane.Name}); err != nil {
		return History{}, fmt.Errorf("listing Backups: %w", err)
	}
	return HistoryOf(all.Items, clusterID), nil
}

// HistoryOf sums up those of a control plane's Backups that are of the cluster with that lasting id.
func HistoryOf(backups []hangarv1.Backup, clusterID string) History {
	history := History{clusterID: clusterID, IsEmpty: len(backups) == 0}
	for _, one := range backups {
		if IsOfAnother(one, clusterID) {
			history.others = append(history.others, one.Name)
			continue
		}
		taken := one.Status.TakenAt
		if IsComplete(one) && taken != nil && (history.Last == nil || history.Last.TakenAt.Before(taken)) {
			history.Last = &v1alpha2.LastBackup{Name: one.Name, TakenAt: *taken, URL: one.Status.URL}
		}
		if dueOf(one) != "" {
			history.scheduled = append(history.scheduled, one)
		}
	}
	slices.SortFunc(history.scheduled, func(a, b hangarv1.Backup) int { return strings.Compare(dueOf(b), dueOf(a)) })
	return history
}

// IsOfAnother says whether a Backup is known to be of another cluster than the one with that lasting id.
func IsOfAnother(one hangarv1.Backup, clusterID string) bool {
	id := one.Labels[hangarv1.ClusterIDLabel]
	if id == "" && one.Status.URL != "" {
		id = clusterIDIn(one.Status.URL)
	}
	return id != "" && id != clusterID
}

// IsComplete says whether a backup is whole at its destination.
func IsComplete(one hangarv1.Backup) bool {
	return meta.IsStatusConditionTrue(one.Status.Conditions, hangarv1.CompleteCondition)
}

func dueOf(one hangarv1.Backup) string { return one.Labels[hangarv1.ScheduledLabel] }

// Lacks says whether the Backup that was due then is to be made. None piles up behind one that fails:
// that one is tried on, with the destination as it then stands.
func (h History) Lacks(due time.Time) bool {
	if len(h.scheduled) == 0 {
		return true
	}
	newest := h.scheduled[0]
	return IsComplete(newest) && dueOf(newest) < due.Format(DueLayout)
}

// Surplus returns the oldest scheduled Backup but the spared one, if there are more than are kept, and the newest is complete. Otherwise it returns nil.
// Its file is removed by the backup that has pushed it out.
func (h History) Surplus(retentionCount int, spared string) *hangarv1.Backup {
	if len(h.scheduled) <= retentionCount || !IsComplete(h.scheduled[0]) {
		return nil
	}
	for _, one := range slices.Backward(h.scheduled[retentionCount:]) {
		if one.Name != spared {
			return &one
		}
	}
	return nil
}

// Verdict says how the schedule stands, and when that can change with no event. It is that of the condition BackedUp.
func (h History) Verdict(times schedule.Schedule, now time.Time) (verdict plane.Verdict, recheckAt time.Time) {
	due, next := times.Around(now.Add(-overdueAfter))
	recheckAt = next.Add(overdueAfter)
	if len(h.scheduled) > 0 && h.Lacks(due) {
		return plane.Wait(v1alpha2.ReasonBackupOverdue, "The Backup that is due has not been made yet. If none comes, read this control plane's events."), recheckAt
	}
	// The newest may still be under way, and the one before it then counts.
	for _, one := range h.scheduled[:min(2, len(h.scheduled))] {
		complete := meta.FindStatusCondition(one.Status.Conditions, hangarv1.CompleteCondition)
		switch {
		case complete == nil || complete.Reason == string(v1alpha2.ReasonBackingUp):
		case complete.Status == metav1.ConditionTrue:
			return plane.Succeed(v1alpha2.ReasonComplete, "Backup %s is complete.", one.Name), recheckAt
		default:
			return plane.Wait(v1alpha2.Reason(complete.Reason), "Backup %s fails. %s", one.Name, complete.Message), recheckAt
		}
	}
	if len(h.scheduled) == 0 {
		return plane.Wait(v1alpha2.ReasonBackingUp, "The first Backup has not been made yet. If none comes, read this control plane's events."), recheckAt
	}
	return plane.Wait(v1alpha2.ReasonBackingUp, "The first backup is being taken."), recheckAt
}

// Scheduled renders the Backup that is due at that time. It has no owner, so that it still names its file after the cluster has gone.
func (h History) Scheduled(controlPlane types.NamespacedName, due time.Time) *hangarv1.Backup {
	stamp := due.Format(DueLayout)
	name := controlPlane.Name + "-" + strings.ToLower(stamp)
	if slices.Contains(h.others, name) {
		name += "-" + h.clusterID
	}
	return &hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: controlPlane.Namespace,
			Name:      name,
			Labels:    map[string]string{hangarv1.ScheduledLabel: stamp, hangarv1.ClusterIDLabel: h.clusterID},
		},
		Spec: hangarv1.BackupSpec{ControlPlaneName: controlPlane.Name},
	}
}
