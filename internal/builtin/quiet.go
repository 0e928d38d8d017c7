package builtin

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hibernation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/scrape"
)

// MeasureQuiet says for how long no person has called. It asks each API server, if the last answers are old enough.
// The quiet is kept in memory, so it starts again with the manager.
func (e *Engine) MeasureQuiet(ctx context.Context, scope Scope, hasWorkers bool) (hibernation.Quiet, error) {
	key := scope.Spec.Self()
	stored, _ := e.quiets.Load(key)
	quiet, _ := stored.(hibernation.Quiet)
	if scope.Now.Before(quiet.NextSampleAt(hibernation.QuietPeriod(scope.Spec))) {
		return quiet, nil
	}
	sample, err := sampleActivity(ctx, scope, hasWorkers)
	lacksReadyPod := len(sample) == 0 && !scope.Targets.Pods.ID.IsRemote
	if err != nil || lacksReadyPod {
		return hibernation.Quiet{}, err
	}
	quiet = quiet.After(sample, scope.Now)
	e.quiets.Store(key, quiet)
	return quiet, nil
}

// EndQuiet has the next measurement start from nothing.
func (e *Engine) EndQuiet(scope Scope) { e.quiets.Delete(scope.Spec.Self()) }

// sampleActivity is empty for the pods in a hosting cluster, which the manager does not reach. Only time then counts.
func sampleActivity(ctx context.Context, scope Scope, hasWorkers bool) (map[string]hibernation.Activity, error) {
	target := scope.Targets.Pods
	if target.ID.IsRemote {
		return nil, nil
	}
	pods, err := kube.PodsOf(ctx, target.Host, target.ID.Namespace, target.ID.Name)
	if err != nil {
		return nil, err
	}
	sample := map[string]hibernation.Activity{}
	for _, pod := range pods {
		if !kube.IsReady(pod) {
			continue
		}
		run := fmt.Sprint(pod.UID, "/", kube.StatusOf(pod, plane.APIServerContainer).RestartCount)
		sample[run], err = activityOf(ctx, target.Host, &pod, hasWorkers)
		if err != nil {
			return nil, plane.Retry(v1alpha2.ReasonActivityUnknown, "The metrics of pod %s do not tell: %v.", pod.Name, err)
		}
	}
	return sample, nil
}

func activityOf(ctx context.Context, host kube.Host, pod *corev1.Pod, hasWorkers bool) (hibernation.Activity, error) {
	response, err := scrape.Get(ctx, host, client.ObjectKeyFromObject(pod), "/metrics", http.Header{})
	if err != nil {
		return hibernation.Activity{}, err
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	return hibernation.ReadActivity(http.MaxBytesReader(nil, response.Body, scrape.SizeLimit), hasWorkers)
}
