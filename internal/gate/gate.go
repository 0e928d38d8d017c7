// Package gate holds MachineHealthCheck back while workers are without their control plane, and until the pods that they depend on are running.
//
// It uses the annotation skip-remediation on each Machine. Delaying initialization or pausing would also stop
// the workers that those pods need, and a raised timeout would be put back by a topology or by GitOps.
package gate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// A tenant's pods are read in pages, and only so many, since one Ready pod is enough and a reply's size is bounded.
const pageSize, mostPages = 10, 100

// A Gate is how the gate of one cluster stands. The zero value is no gate.
type Gate struct {
	On bool
	// Opened is zero while the gate is closed.
	Opened time.Time
	// Deadline is when a closed gate opens anyway. It is zero before initialization.
	Deadline time.Time

	// IsDown and IsCutOff hold Machines with or without a gate. See the functions of those names.
	IsDown, IsCutOff bool
}

// Of reads the gate of a control plane. The maximum hold ends on time even if no one has recorded that.
func Of(kcp *v1alpha2.KamajiControlPlane, record plane.Record, now time.Time) Gate {
	if kcp.Spec.RemediationGate == nil || !kcp.DeletionTimestamp.IsZero() {
		return Gate{}
	}
	return of(kcp.Spec.RemediationGate, record.Gate, now)
}

func of(spec *v1alpha2.RemediationGate, record plane.GateRecord, now time.Time) Gate {
	g := Gate{On: true, Opened: record.Opened}
	if !record.Since.IsZero() {
		g.Deadline = record.Since.Add(time.Duration(spec.MaxHoldSeconds) * time.Second)
	}
	if g.Opened.IsZero() && !g.Deadline.IsZero() && !now.Before(g.Deadline) {
		g.Opened = g.Deadline
	}
	return g
}

// Advance gives the gate's record after a look at its pods, and its verdict, which is nil if there is no gate.
func Advance(spec *v1alpha2.RemediationGate, from plane.Record, pods plane.Verdict, now time.Time) (plane.GateRecord, *plane.Verdict) {
	record := from.Gate
	if spec == nil {
		record.Since = time.Time{}
		return record, nil
	}
	now = now.UTC().Round(0)
	if record.Since.IsZero() && from.Served {
		record.Since = now
	}
	if opened := of(spec, record, now).Opened; record.Opened.IsZero() && !opened.IsZero() {
		record.Opened, record.Forced = opened, true
	} else if record.Opened.IsZero() && pods.IsDone() {
		record.Opened = now
	}

	verdict := pods
	switch {
	case record.Forced:
		verdict = plane.Succeed(v1alpha2.ReasonMaxHoldReached, "The gate opened at the end of its maximum hold, without having seen all of: %s.", describe(spec.Pods))
	case !record.Opened.IsZero():
		verdict = plane.Succeed(v1alpha2.ReasonPodsReady, "The gate has opened, and does not close again.")
	case pods.State == plane.Unknown && from.Served:
		verdict = awaiting(spec.Pods)
	case pods.State == plane.Unknown:
		verdict = awaiting(spec.Pods)
		verdict.State = plane.Waiting // there is nothing to poll yet
	}
	return record, &verdict
}

// Look finds out which of the selectors have no Ready pod in the tenant.
func Look(ctx context.Context, c *tenant.Client, selectors []v1alpha2.PodSelector) plane.Verdict {
	var missing []v1alpha2.PodSelector
	var failure error
	for _, selector := range selectors {
		found, err := hasReadyPod(ctx, c, selector)
		failure = cmp.Or(failure, err)
		if !found {
			missing = append(missing, selector)
		}
	}
	if len(missing) == 0 {
		return plane.Succeed(v1alpha2.ReasonPodsReady, "")
	}
	verdict := awaiting(missing)
	if failure != nil {
		verdict.Message += " " + dial.Describe(c.Endpoint, failure).Message
	}
	return verdict
}

func hasReadyPod(ctx context.Context, c *tenant.Client, wanted v1alpha2.PodSelector) (bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(&wanted.Selector)
	if err != nil {
		return false, err
	}
	h, err := c.Host()
	if err != nil {
		return false, err
	}
	var page corev1.PodList
	for range mostPages {
		if err := h.Client.List(ctx, &page, client.InNamespace(wanted.Namespace), client.MatchingLabelsSelector{Selector: selector},
			client.MatchingFields{"status.phase": string(corev1.PodRunning)}, client.Limit(pageSize), client.Continue(page.Continue)); err != nil {
			return false, err
		}
		if found := slices.ContainsFunc(page.Items, kube.IsReady); found || page.Continue == "" {
			return found, nil
		}
	}
	return false, nil
}

func awaiting(selectors []v1alpha2.PodSelector) plane.Verdict {
	return plane.Retry(v1alpha2.ReasonWaitingForPods, "No Machine is remediated until the cluster has a Ready pod for each of: %s.", describe(selectors))
}

func describe(selectors []v1alpha2.PodSelector) string {
	texts := make([]string, len(selectors))
	for i, pods := range selectors {
		texts[i] = metav1.FormatLabelSelector(&pods.Selector) + " in " + pods.Namespace
	}
	return strings.Join(texts, "; ")
}
