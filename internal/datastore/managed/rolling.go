package managed

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Running is what the cache shows of the members. It is empty if they have yet to be made.
type Running struct {
	Image     string
	IsRolling bool
	IsOnTrial bool
}

// Running looks at the members' StatefulSet, and for a trial.
func (e Etcd) Running(ctx context.Context, h kube.Host) (Running, error) {
	members, err := kube.GetCached[appsv1.StatefulSet](ctx, h, e.Key(e.Name()))
	if members == nil {
		return Running{}, err
	}
	trials, err := e.trials(ctx, h)
	return Running{Image: members.Spec.Template.Spec.Containers[0].Image, IsRolling: isRolling(members), IsOnTrial: len(trials) > 0}, err
}

// OtherRollingTo names another store that is replacing its members with that image, if one is. It reads them past the cache, as that may have just begun.
// A store that has never served does not count: its members may never be ready, whatever the image.
func (e Etcd) OtherRollingTo(ctx context.Context, h kube.Host, image string) (string, error) {
	var all appsv1.StatefulSetList
	if err := h.Live.List(ctx, &all, client.InNamespace(hangarv1.StorageNamespace), client.HasLabels{plane.OwnerLabel}); err != nil {
		return "", fmt.Errorf("listing the stores' StatefulSets: %w", err)
	}
	for _, members := range all.Items {
		if members.Name == e.Name() || !isRolling(&members) || members.Spec.Template.Spec.Containers[0].Image != image {
			continue
		}
		store, err := kube.GetCached[hangarv1.DataStore](ctx, h, client.ObjectKey{Name: members.Labels[plane.OwnerLabel]})
		if err != nil {
			return "", err
		}
		if store != nil && For(store).served {
			return store.Name, nil
		}
	}
	return "", nil
}

func isRolling(members *appsv1.StatefulSet) bool {
	status := members.Status
	// The current revision becomes the updated one only when every member has it, and is ready.
	return status.ObservedGeneration < members.Generation || status.CurrentRevision != status.UpdateRevision || status.UpdatedReplicas < status.Replicas
}
