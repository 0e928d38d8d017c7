// Package announce tells people of changed conditions, in events and in the log.
package announce

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/internal/status"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Changes announces what differs between two lists of an object's conditions.
func Changes(ctx context.Context, recorder events.EventRecorder, object client.Object, before, after []metav1.Condition) {
	for _, event := range status.Changes(before, after) {
		kind := corev1.EventTypeNormal
		if event.IsWarning {
			kind = corev1.EventTypeWarning
		}
		recorder.Eventf(object, nil, kind, event.Reason, event.Condition, "%s", event.Note)
		log.FromContext(ctx).Info(event.Note, "reason", event.Reason)
	}
}
