// Package announce tells people of changed conditions, in events and in the log.
package announce

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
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
	// These two say what is awaited. A new message under the same reason is worth no event, but the log should have it.
	for _, name := range []string{v1alpha2.StalledCondition, v1alpha2.ReconcilingCondition} {
		was, now := meta.FindStatusCondition(before, name), meta.FindStatusCondition(after, name)
		if was != nil && now != nil && now.Message != "" && now.Message != was.Message {
			log.FromContext(ctx).Info(now.Message, "condition", name, "reason", now.Reason)
		}
	}
}
