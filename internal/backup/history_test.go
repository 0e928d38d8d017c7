package backup

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/schedule"
)

func TestHistoryOfADailySchedule(t *testing.T) {
	today := time.Date(2027, 1, 10, 0, 0, 0, 0, time.UTC)
	const complete, underWay, fails = v1alpha2.ReasonComplete, v1alpha2.ReasonBackingUp, v1alpha2.ReasonDestinationFails
	// days has the state of each day's Backup, from today back. A day without one is empty.
	type days = []v1alpha2.Reason
	for name, tt := range map[string]struct {
		days       days
		sinceDue   time.Duration
		lacks      bool
		hasSurplus bool
		reason     v1alpha2.Reason
	}{
		"there is none yet":                {lacks: true, reason: underWay},
		"the first is under way":           {days: days{underWay}, reason: underWay},
		"the next has just become due":     {days: days{"", complete}, lacks: true, reason: complete},
		"it is not made":                   {days: days{"", complete}, sinceDue: time.Hour, lacks: true, reason: v1alpha2.ReasonBackupOverdue},
		"it is under way":                  {days: days{underWay, complete, complete}, sinceDue: time.Hour, reason: complete},
		"it is complete, and one too many": {days: days{complete, complete, complete}, hasSurplus: true, reason: complete},
		"none piles up behind a failure":   {days: days{"", fails, complete, complete}, sinceDue: time.Hour, reason: fails},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			var backups []hangarv1.Backup
			for ago, state := range slices.Backward(tt.days) {
				one := HistoryOf(nil, "present").Scheduled(types.NamespacedName{Name: "demo"}, today.AddDate(0, 0, -ago))
				one.Status.Conditions = []metav1.Condition{{Type: hangarv1.CompleteCondition, Status: metav1.ConditionFalse, Reason: string(state)}}
				if state == complete {
					one.Status.Conditions[0].Status = metav1.ConditionTrue
				}
				if state != "" {
					backups = append(backups, *one)
				}
			}
			times, err := schedule.Parse("@daily")
			g.Expect(err).NotTo(HaveOccurred())
			history, now := HistoryOf(backups, "present"), today.Add(tt.sinceDue)
			verdict, recheckAt := history.Verdict(times, now)
			g.Expect(verdict.Reason).To(Equal(tt.reason))
			g.Expect(recheckAt).To(BeTemporally(">", now))
			g.Expect(history.Lacks(today)).To(Equal(tt.lacks))
			if tt.hasSurplus {
				g.Expect(history.Surplus(2, "")).To(Equal(&backups[0]))
				g.Expect(history.Surplus(2, backups[0].Name)).To(BeNil(), "one that is to be restored stays")
			} else {
				g.Expect(history.Surplus(2, "")).To(BeNil())
			}
		})
	}
}
