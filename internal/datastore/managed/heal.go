package managed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A repairStep is one step of replacing a member that has lost its data. They come in this order.
type repairStep string

const (
	noRepair     repairStep = ""
	removeMember repairStep = "RemoveMember"
	addLearner   repairStep = "AddLearner"
	emptyVolume  repairStep = "EmptyVolume"
	awaitLearner repairStep = "AwaitLearner"
	promote      repairStep = "Promote"
)

// A repair is the next step, and whom it is for.
type repair struct {
	step    repairStep
	peerURL string
	// memberID is zero if etcd does not list the member. pod is empty for a promotion.
	memberID uint64
	pod      corev1.Pod
}

// mayRepair says whether all the pods exist, and at most one is not ready.
func mayRepair(pods []corev1.Pod) bool {
	return len(pods) == Members && len(notReady(pods)) <= 1
}

func notReady(pods []corev1.Pod) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), kube.IsReady)
}

// nextRepair decides the step from what exists alone, so a repair resumes after a crash.
func (e Etcd) nextRepair(pods []corev1.Pod, members []etcd.Member) repair {
	if !mayRepair(pods) {
		return repair{}
	}
	ailing := notReady(pods)
	hasLostData := len(ailing) == 1 && isBroken(ailing[0], pods)
	started := slices.IndexFunc(members, func(m etcd.Member) bool { return m.IsLearner && m.ClientURL != "" })
	if started >= 0 && !hasLostData {
		return repair{step: promote, peerURL: members[started].PeerURL, memberID: members[started].ID}
	}
	if len(ailing) == 0 {
		return repair{}
	}

	next := repair{pod: ailing[0], peerURL: e.memberURL(ailing[0].Name, peerPort)}
	listed := slices.IndexFunc(members, func(m etcd.Member) bool { return m.PeerURL == next.peerURL })
	if listed < 0 {
		next.step = addLearner
		return next
	}
	member := members[listed]
	next.memberID = member.ID
	switch {
	case !hasLostData && !member.IsLearner:
		return repair{}
	case !hasLostData:
		next.step = awaitLearner
	case member.IsLearner && member.ClientURL == "":
		next.step = emptyVolume
	default:
		next.step = removeMember
	}
	return next
}

// Heal takes the next step in replacing a member that has lost its data. With nothing to do, it returns nil.
func (e Etcd) Heal(ctx context.Context, h kube.Host, store *etcd.Store) error {
	pods, err := e.memberPods(ctx, h)
	if err != nil || !mayRepair(pods) {
		return err
	}
	members, err := store.Members(ctx)
	if err != nil {
		return err
	}
	next := e.nextRepair(pods, members)
	if next.step == noRepair {
		return nil
	}
	log.FromContext(ctx).Info("Replacing a member", "step", next.step, "member", next.peerURL)
	switch next.step {
	case removeMember:
		err = store.Remove(ctx, next.memberID)
	case addLearner:
		err = store.AddLearner(ctx, next.peerURL)
	case emptyVolume:
		err = e.empty(ctx, h, next.pod)
	case promote:
		err = store.Promote(ctx, members, next.memberID)
	}
	if err != nil {
		return err
	}
	return plane.Retry(v1alpha2.ReasonReplacingMember, "The member %s has lost its data, and is being replaced.", next.peerURL)
}

// MayPauseMember says whether one member may be defragmented, which stops it for a while. The other two then have to make the quorum.
func MayPauseMember(ready int32, healing plane.Verdict) bool {
	return ready == Members && !healing.IsUnmet()
}

// isBroken says whether a member keeps dying for a reason that only its data can explain:
// the others run the same template, and it is not short of memory.
func isBroken(pod corev1.Pod, all []corev1.Pod) bool {
	revision := func(pod corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }
	if pod.DeletionTimestamp != nil || slices.ContainsFunc(all, func(other corev1.Pod) bool { return revision(other) != revision(pod) }) {
		return false
	}
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if status.RestartCount == 0 || status.State.Running != nil || ended == nil {
			return false
		}
		const firstCodeOfSignal = 128
		hasExited := ended.Reason == "Error" || ended.Reason == "Completed"
		return hasExited && ended.ExitCode < firstCodeOfSignal
	})
}

// empty gives a member that is no longer part of the cluster a new volume. The StatefulSet makes both again.
func (e Etcd) empty(ctx context.Context, h kube.Host, pod corev1.Pod) error {
	volume, err := kube.GetCached[corev1.PersistentVolumeClaim](ctx, h, e.Key(dataVolume+"-"+pod.Name))
	if volume != nil {
		err = kube.Delete(ctx, h, volume)
	}
	if err != nil {
		return err
	}
	return kube.Delete(ctx, h, &pod)
}

// allEmpty says whether every member has died of finding no data of its own, and no cluster to join.
func allEmpty(pods []corev1.Pod) bool {
	return len(pods) == Members && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
			ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			return !status.Ready && ended != nil && strings.Contains(ended.Message, "cannot fetch cluster info")
		})
	})
}
