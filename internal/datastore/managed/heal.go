package managed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/etcd"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Heal takes the next step in replacing a member that has lost its data: remove it, add a learner, empty its volume, promote it.
// It acts only while both others are ready, and keeps no state, so it resumes after a crash. With nothing to do, it returns nil.
func (e Etcd) Heal(ctx context.Context, h kube.Host, store *etcd.Store) error {
	pods, err := e.memberPods(ctx, h)
	ailing := slices.DeleteFunc(slices.Clone(pods), kube.IsReady)
	if err != nil || len(pods) != Members || len(ailing) > 1 {
		return err
	}
	members, err := store.Members(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.IsLearner && m.ClientURL != "" }); i >= 0 && (len(ailing) == 0 || !isBroken(ailing[0], pods)) {
		return cmp.Or(store.Promote(ctx, members, members[i].ID), replacing(members[i].PeerURL))
	}
	if len(ailing) == 0 {
		return nil
	}

	pod := ailing[0]
	peerURL := e.memberURL(pod.Name, peerPort)
	switch i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.PeerURL == peerURL }); {
	case i < 0:
		err = store.AddLearner(ctx, peerURL)
	case !isBroken(pod, pods) && !members[i].IsLearner:
		return nil
	case !isBroken(pod, pods): // the learner is starting
	case members[i].IsLearner && members[i].ClientURL == "":
		err = e.empty(ctx, h, pod)
	default:
		err = store.Remove(ctx, members[i].ID)
	}
	return cmp.Or(err, replacing(peerURL))
}

func replacing(peerURL string) error {
	return plane.Retry(v1alpha2.ReasonReplacingMember, "The member %s has lost its data, and is being replaced.", peerURL)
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
		return status.RestartCount > 0 && status.State.Running == nil && ended != nil && (ended.Reason == "Error" || ended.Reason == "Completed") && ended.ExitCode < 128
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
