//go:build linux

package drill

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/kube"
)

// MoveTo does for the workload what a rolling update would: it starts a pod on that worker, and ends the former once no traffic goes there.
func MoveTo(ctx context.Context, l lab.Lab, tenant client.Client, worker string) error {
	images, err := lab.AppImages(ctx)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	if err := errors.Join(l.Node(worker).Load(ctx, images...), tenant.List(ctx, &pods, client.InNamespace(name), client.MatchingLabels{"app": name})); err != nil {
		return err
	}
	former := &pods.Items[0]
	next := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: name, GenerateName: name + "-", Labels: former.Labels}, Spec: *former.Spec.DeepCopy()}
	next.Spec.NodeName = worker
	if err := tenant.Create(ctx, next); err != nil {
		return err
	}
	err = lab.Await(ctx, 3*time.Minute, func(ctx context.Context) error {
		if err := tenant.Get(ctx, client.ObjectKeyFromObject(next), next); err != nil || !kube.IsReady(*next) {
			return errors.Join(err, errors.New("the new pod is not ready"))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := tenant.Patch(ctx, former, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": null}}`))); err != nil {
		return err
	}
	err = lab.Await(ctx, time.Minute, func(ctx context.Context) error {
		return eachWorkersRules(ctx, l, tenant, func(worker, rules string) error {
			if strings.Contains(rules, former.Status.PodIP+":8443") {
				return fmt.Errorf("kube-proxy on %s still leads to the former pod", worker)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return tenant.Delete(ctx, former)
}
