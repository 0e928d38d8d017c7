//go:build linux

package drill

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// Roll has a control plane's pods replaced, and waits until the old ones have gone and it has settled.
func Roll(ctx context.Context, admin client.Client, key client.ObjectKey) error {
	var kcp v1alpha2.KamajiControlPlane
	if err := admin.Get(ctx, key, &kcp); err != nil {
		return err
	}
	asked := time.Now().Truncate(time.Second)
	patch := fmt.Appendf(nil, `{"spec": {"rollout": {"after": %q}}}`, asked.Format(time.RFC3339))
	if err := admin.Patch(ctx, &kcp, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	return lab.Await(ctx, 5*time.Minute, func(ctx context.Context) error {
		var pods corev1.PodList
		if err := errors.Join(admin.Get(ctx, key, &kcp), admin.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingLabels{plane.PodLabel: key.Name})); err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.CreationTimestamp.Time.Before(asked) {
				return fmt.Errorf("pod %s is still there: %s", pod.Name, fixtures.Describe(kcp.Status.Conditions))
			}
		}
		if !meta.IsStatusConditionFalse(kcp.Status.Conditions, v1alpha2.ReconcilingCondition) {
			return fmt.Errorf("it has not settled: %s", fixtures.Describe(kcp.Status.Conditions))
		}
		return nil
	})
}
