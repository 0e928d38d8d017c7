package cli

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// with is a control plane in that phase of a transfer, if one is named, with conditions such as "Stalled=True:DataMissing".
func with(phase v1alpha2.TransferPhase, conditions string) *controlPlane {
	kcp := &controlPlane{}
	if phase != "" {
		kcp.Status.Storage.Transfer = &v1alpha2.TransferStatus{Phase: phase}
	}
	for word := range strings.FieldsSeq("Available=False:PodsStarting " + conditions) {
		name, value, _ := strings.Cut(word, "=")
		status, reason, _ := strings.Cut(value, ":")
		meta.SetStatusCondition(&kcp.Status.Conditions, metav1.Condition{Type: name, Status: metav1.ConditionStatus(status), Reason: reason, LastTransitionTime: metav1.Unix(1, 0)})
	}
	return kcp
}

func TestAJobEndsOnlyForItsOwnStallAndWaitsWithoutLimitOnlyWhileItAdvances(t *testing.T) {
	const lost = "Stalled=True:DataMissing "
	never := func(*controlPlane) bool { return false }
	restore, retry := job{isDone: never, refusal: restoreRefusal}, job{isDone: never, endsAtAnyStall: true}
	stalledAgain := with("", lost)
	meta.FindStatusCondition(stalledAgain.Status.Conditions, "Stalled").LastTransitionTime = metav1.NewTime(time.Now())
	notSeen := with("", lost)
	notSeen.Annotations = map[string]string{v1alpha2.RetryAnnotation: "new"}

	for name, tt := range map[string]struct {
		job         job
		before, now *controlPlane
		want        state
		note        string
	}{
		"pods start":             {restore, with("", ""), with("", "Reconciling=True:PodsStarting"), working, "PodsStarting"},
		"pods crash":             {restore, with("", ""), with("", "Reconciling=True:ContainerFailing"), failing, "ContainerFailing"},
		"a store is down":        {restore, with("", ""), with("Pending", "Reconciling=True:ConnectionRefused"), failing, "ConnectionRefused"},
		"a new stall":            {restore, with("", ""), with("Copying", lost), stalled, "DataMissing"},
		"its remedy advances":    {restore, with("", lost), with("Copying", lost+"Restored=False:Restoring"), working, "Copying"},
		"its remedy fails":       {restore, with("", lost), with("Verifying", lost+"Restored=False:DestinationFails"), failing, "DestinationFails"},
		"its remedy is refused":  {restore, with("", lost), with("Verifying", lost+"Restored=False:BackupRefused"), stalled, "BackupRefused"},
		"an old stall remains":   {restore, with("", lost), with("", lost), failing, "DataMissing"},
		"the same stall is back": {restore, with("", lost), stalledAgain, stalled, "DataMissing"},
		"a retry mends nothing":  {retry, with("", lost), with("", lost), stalled, "DataMissing"},
		"a retry is not seen":    {retry, with("", lost), notSeen, working, "manager"},
		"someone pauses it":      {retry, with("", ""), with("", "Paused=True:Paused"), failing, "Paused"},
	} {
		got := tt.job.look(tt.before, tt.before, tt.now)
		NewWithT(t).Expect(got.state).To(Equal(tt.want), name)
		NewWithT(t).Expect(got.note).To(ContainSubstring(tt.note), name)
	}
}

func TestARotationsQuestionGoesByTheGraceInForce(t *testing.T) {
	g, kcp := NewWithT(t), &controlPlane{}
	g.Expect(rotation{keys: true}.question(kcp)).To(ContainSubstring("after 24h"))
	kcp.Spec.KeyRotation.GraceSeconds = new(int32(0))
	g.Expect(rotation{keys: true}.question(kcp)).To(ContainSubstring("at once"))
	g.Expect(rotation{keys: true, grace: new(time.Hour)}.question(kcp)).To(ContainSubstring("after 1h"))
}
