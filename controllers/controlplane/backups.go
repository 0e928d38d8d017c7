package controlplane

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/plane"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=backups,verbs=list;watch;create;delete

// backupIndex finds Backups by their control plane's name.
const backupIndex = "controlPlane"

// schedule makes the Backup that is due, and says how the last one stands, and how long it is until the next.
func (s *pass) schedule(ctx context.Context, p *plane.Plane, record plane.Record) (plane.Verdict, time.Duration) {
	var all hangarv1.BackupList
	if err := s.Host.Client.List(ctx, &all, client.InNamespace(p.Namespace), client.MatchingFields{backupIndex: p.Name}); err != nil {
		return plane.VerdictOf(err), 0
	}
	var taken time.Time
	for _, one := range all.Items {
		if isComplete(one) && one.Status.TakenAt != nil && one.Status.TakenAt.After(taken) {
			taken = one.Status.TakenAt.Time
			metrics.LastBackup.WithLabelValues(p.Namespace, p.Name).Set(float64(taken.Unix()))
		}
	}
	if p.Spec.Backup == nil || p.Spec.Backup.Schedule == "" {
		return plane.Verdict{}, 0
	}
	if record.Storage == "" {
		return plane.Skip(v1alpha2.ReasonEarlierStage, "The cluster has to serve first."), 0
	}
	schedule, _ := backup.ParseSchedule(p.Spec.Backup.Schedule) // the engine has checked it
	due, next := schedule.Around(s.Now())
	scheduled := slices.DeleteFunc(all.Items, func(one hangarv1.Backup) bool { return one.Labels[hangarv1.ScheduledLabel] == "" })
	slices.SortFunc(scheduled, func(a, b hangarv1.Backup) int {
		return strings.Compare(b.Labels[hangarv1.ScheduledLabel], a.Labels[hangarv1.ScheduledLabel])
	})
	verdict, err := s.takeDue(ctx, p, due.Format(backup.DueLayout), scheduled)
	// The files are removed by the backup that pushes them out.
	if keep := backup.Keep(*p.Spec.Backup); verdict.IsDone() && len(scheduled) > keep && isComplete(scheduled[0]) {
		err = kube.Delete(ctx, s.Host, &scheduled[len(scheduled)-1])
	}
	return plane.VerdictOr(err, verdict), next.Sub(s.Now())
}

// takeDue lets no Backups pile up behind one that fails: that one is tried on, with the destination as it then stands.
func (s *pass) takeDue(ctx context.Context, p *plane.Plane, due string, newestFirst []hangarv1.Backup) (plane.Verdict, error) {
	verdict := plane.Wait(v1alpha2.ReasonBackingUp, "The first backup is being taken.")
	for _, one := range newestFirst[:min(2, len(newestFirst))] {
		state := meta.FindStatusCondition(one.Status.Conditions, hangarv1.CompleteCondition)
		if state != nil && state.Status == metav1.ConditionTrue {
			verdict = plane.Succeed(v1alpha2.ReasonComplete, "Backup %s is complete.", one.Name)
			break
		} else if state != nil && state.Reason != string(v1alpha2.ReasonBackingUp) {
			return plane.Wait(v1alpha2.Reason(state.Reason), "Backup %s fails. %s", one.Name, state.Message), nil
		}
	}
	if len(newestFirst) > 0 && (!isComplete(newestFirst[0]) || newestFirst[0].Labels[hangarv1.ScheduledLabel] >= due) {
		return verdict, nil
	}
	// It has no owner, so that it still names its file after the cluster has gone.
	wanted := &hangarv1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name + "-" + strings.ToLower(due), Labels: map[string]string{hangarv1.ScheduledLabel: due}},
		Spec:       hangarv1.BackupSpec{ControlPlaneName: p.Name},
	}
	return verdict, kube.WriteError(client.IgnoreAlreadyExists(s.Host.Client.Create(ctx, wanted)), wanted)
}

func isComplete(one hangarv1.Backup) bool {
	return meta.IsStatusConditionTrue(one.Status.Conditions, hangarv1.CompleteCondition)
}
