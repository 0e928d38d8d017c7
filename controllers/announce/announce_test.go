package announce_test

import (
	"testing"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
)

func TestANewMessageUnderTheSameReasonIsLoggedAndMakesNoEvent(t *testing.T) {
	var logged string
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { logged += line }, funcr.Options{}))
	stalled := func(message string) []metav1.Condition {
		return []metav1.Condition{{Type: v1alpha2.StalledCondition, Status: metav1.ConditionTrue, Reason: "Refused", Message: message}}
	}
	g, recorder := NewWithT(t), events.NewFakeRecorder(1)
	announce.Changes(ctx, recorder, &v1alpha2.KamajiControlPlane{}, stalled("The first cause."), stalled("The second cause."))
	g.Expect(logged).To(ContainSubstring("The second cause."))
	g.Expect(recorder.Events).To(BeEmpty())
}
