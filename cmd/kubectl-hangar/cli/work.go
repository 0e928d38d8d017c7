package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// This file has what the commands share that ask for work on a control plane.

type controlPlane = v1alpha2.KamajiControlPlane

// A job is one request to a control plane.
type job struct {
	// edit makes the request.
	edit func(*controlPlane)
	// question is asked first, unless it is empty.
	question string
	// isDone is asked only of a status that describes the request.
	isDone func(*controlPlane) bool
	// refusal, if set, finds a condition that ends the job although Stalled has an earlier cause.
	refusal func(*controlPlane) *metav1.Condition
	// follows, if set, names the condition that tells the job's progress while it is false.
	follows string
	// endsAtAnyStall is true for a job that has failed if a stall from before it remains.
	endsAtAnyStall bool
	// ifStalled is added to the error of a job that has stalled.
	ifStalled string
	// result is the last line of a job that is done.
	result string
}

// run submits a job, and follows it to its end.
func (a *app) run(ctx context.Context, flags workFlags, kcp *controlPlane, j job) error {
	asked := kcp.DeepCopy()
	j.edit(asked)
	if err := a.submit(ctx, flags, change{before: kcp, after: asked, question: j.question}); err != nil || flags.isDryRun {
		return err
	}
	return a.finish(ctx, flags, kcp, asked, j)
}

// finish follows a job that has been submitted.
func (a *app) finish(ctx context.Context, flags workFlags, before, asked *controlPlane, j job) error {
	if !flags.waits {
		return show(a, summarize(asked), fmt.Sprintf("Asked. To follow it: kubectl hangar status %s --namespace %s --watch\n", asked.Name, asked.Namespace))
	}
	ended, err := follow(ctx, a, flags.timeout, asked, func(now *controlPlane) progress { return j.look(before, asked, now) })
	if err != nil {
		return err
	}
	return show(a, summarize(ended), j.result+"\n")
}

// look says how the job stands, from the control plane before the request, with it, and now.
func (j job) look(before, asked, now *controlPlane) progress {
	if paused := conditionOf(now, clusterv1.PausedCondition); status.Holds(paused) {
		return progress{failing, noteOf(paused)}
	}
	if !hasObserved(now, asked) {
		return unobserved
	}
	if j.isDone(now) {
		return progress{state: done}
	}
	if j.refusal != nil {
		if refusal := j.refusal(now); refusal != nil {
			return progress{stalled, noteOf(*refusal) + j.ifStalled}
		}
	}
	stall, earlier := conditionOf(now, v1alpha2.StalledCondition), conditionOf(before, v1alpha2.StalledCondition)
	if followed := conditionOf(now, j.follows); followed.Status == metav1.ConditionFalse && !status.Holds(stall) {
		return progressOf(followed)
	}
	if !status.Holds(stall) {
		return awaited(now)
	}

	// A stall from before need not stop the job, which may even be its remedy, as a restore is of lost data. It hides the job's own progress.
	isFromBefore := stall.Reason == earlier.Reason && stall.LastTransitionTime.Equal(&earlier.LastTransitionTime)
	restored := conditionOf(now, v1alpha2.RestoredCondition)
	switch {
	case isFromBefore && isTransferring(now) && status.IsFailure(restored):
		return progress{failing, transferNote(now) + noteOf(restored)}
	case isFromBefore && isTransferring(now):
		return progress{working, transferNote(now) + noteOf(stall)}
	case isFromBefore && !j.endsAtAnyStall:
		return progress{failing, noteOf(stall)}
	default:
		return progress{stalled, noteOf(stall) + j.ifStalled}
	}
}

// hasObserved says whether the status describes the request, or a later one.
func hasObserved(now, asked *controlPlane) bool {
	for _, name := range status.RequestAnnotations {
		if now.Status.ObservedAnnotations[name] != now.Annotations[name] {
			return false
		}
	}
	return now.Status.ObservedGeneration >= asked.Generation
}

// awaited says what a control plane that is not stalled waits for.
func awaited(kcp *controlPlane) progress {
	found := progressOf(status.Diagnose(kcp.Status).Cause)
	reconciling := conditionOf(kcp, v1alpha2.ReconcilingCondition)
	if status.Holds(reconciling) {
		found = progressOf(reconciling)
	}
	if status.IsFailure(reconciling) {
		return found
	}
	// A rotation's message includes what its pods wait for.
	var stages string
	for _, name := range []string{v1alpha2.RotatingCACondition, v1alpha2.RotatingKeysCondition} {
		if rotating := conditionOf(kcp, name); status.Holds(rotating) {
			stages += fmt.Sprintf("%s, %s ", name, noteOf(rotating))
		}
	}
	if stages != "" {
		return progress{working, stages}
	}
	found.note = transferNote(kcp) + found.note
	return found
}

func transferNote(kcp *controlPlane) string {
	transfer := kcp.Status.Storage.Transfer
	if transfer == nil {
		return ""
	}
	return fmt.Sprintf("[%s] ", transfer.Phase)
}

// isTransferring says whether a transfer is being worked on.
func isTransferring(kcp *controlPlane) bool {
	waiting := []v1alpha2.TransferPhase{v1alpha2.TransferPending, v1alpha2.TransferFailed, v1alpha2.TransferInterrupted}
	transfer := kcp.Status.Storage.Transfer
	return transfer != nil && !slices.Contains(waiting, transfer.Phase)
}

// hasAllPods says whether the pods that the spec asks for are there, new and available, and no others.
func hasAllPods(kcp *controlPlane) bool {
	wanted, s := ptr.Deref(kcp.Spec.Replicas, 0), kcp.Status
	if isHibernating(kcp) {
		wanted = 0
	}
	return ptr.Deref(s.Replicas, 0) == wanted && ptr.Deref(s.UpToDateReplicas, 0) == wanted && ptr.Deref(s.AvailableReplicas, 0) == wanted
}

// isAtRest says whether the control plane has its pods and serves, or sleeps.
func isAtRest(kcp *controlPlane) bool {
	return kcp.Status.Storage.Transfer == nil && hasAllPods(kcp) && (kcp.Status.Ready || isAsleep(kcp))
}

func isAsleep(kcp *controlPlane) bool { return isScaledToZero(kcp) || isHibernating(kcp) }

func isScaledToZero(kcp *controlPlane) bool { return ptr.Deref(kcp.Spec.Replicas, 1) == 0 }

func isHibernating(kcp *controlPlane) bool {
	return status.Holds(conditionOf(kcp, v1alpha2.HibernatingCondition))
}

func conditionOf(kcp *controlPlane, name string) metav1.Condition {
	return status.Find(kcp.Status.Conditions, name)
}

// recordOf is empty if the record is damaged. The control plane is then stalled, and says so.
func recordOf(kcp *controlPlane) plane.Record {
	record, _ := plane.ReadRecord(kcp.Annotations)
	return record
}

// These refuse a request that Hangar would not act on now. It would stay in the object, and take effect at a time that no one has chosen.

func checkAttended(kcp *controlPlane) error {
	if kcp.DeletionTimestamp != nil {
		return fmt.Errorf("%s is being deleted", nameOf(kcp))
	}
	if paused := conditionOf(kcp, clusterv1.PausedCondition); status.Holds(paused) {
		return fmt.Errorf("%s is paused, so Hangar would not act. %s", nameOf(kcp), paused.Message)
	}
	return nil
}

func checkBuiltin(kcp *controlPlane) error {
	if recordOf(kcp).Engine == v1alpha2.EngineKamaji {
		return fmt.Errorf("%s runs on the Kamaji engine, and this needs the built-in one. kubectl hangar convert brings it there", nameOf(kcp))
	}
	return nil
}

// checkValid fails while the spec is invalid, unless that is for the field which the request replaces, if it names one.
func checkValid(kcp *controlPlane, replaced string) error {
	stall := conditionOf(kcp, v1alpha2.StalledCondition)
	isInvalid := status.Holds(stall) && stall.Reason == string(v1alpha2.ReasonInvalidSpec)
	hasOneProblem := !strings.Contains(stall.Message, "; ")
	isMended := replaced != "" && hasOneProblem && strings.HasPrefix(stall.Message, replaced)
	if isInvalid && !isMended {
		return fmt.Errorf("%s takes no change until its spec is valid. %s", nameOf(kcp), stall.Message)
	}
	return nil
}

// checkTakesOrders fails unless the built-in engine would act on an edit of the control plane.
func checkTakesOrders(kcp *controlPlane) error {
	return cmp.Or(checkAttended(kcp), checkBuiltin(kcp), checkValid(kcp, ""))
}

// checkCanRoll fails unless the control plane has pods that Hangar would replace.
func checkCanRoll(kcp *controlPlane) error {
	if isScaledToZero(kcp) {
		return fmt.Errorf("%s sleeps, and this needs pods. Raise its spec.replicas first", nameOf(kcp))
	}
	return checkTakesOrders(kcp)
}
