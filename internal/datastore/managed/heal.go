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
	// differsFromPeers is true if that is all that the member says. The fault may then be a peer's.
	differsFromPeers bool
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
	var lastWords string
	var keepsDying bool
	if len(ailing) == 1 {
		lastWords, keepsDying = lastExit(ailing[0], pods)
	}
	hasLostData := keepsDying && ShowsLostData(lastWords)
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
	isAnnounced := member.IsLearner && member.ClientURL == ""
	switch {
	case isAnnounced && keepsDying: // what its volume holds is of a member that has been removed
		next.step = emptyVolume
	case hasLostData:
		next.step = removeMember
		next.differsFromPeers = strings.Contains(lastWords, differsFromPeers)
	case member.IsLearner:
		next.step = awaitLearner
	default:
		return repair{}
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
		err = remove(ctx, store, members, next)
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

// remove takes the member out. One that only differs from a peer is the damaged one if the other two agree.
func remove(ctx context.Context, store *etcd.Store, members []etcd.Member, next repair) error {
	if next.differsFromPeers {
		others := slices.DeleteFunc(slices.Clone(members), func(member etcd.Member) bool { return member.ID == next.memberID })
		doAgree, err := store.Agree(ctx, others)
		if err != nil {
			return err
		}
		if !doAgree {
			return plane.Stall(v1alpha2.ReasonMembersDisagree, "The two members that serve hold different data, so one of them is damaged, and %s may be sound. "+
				"No volume is deleted. Compare them with etcdctl endpoint hashkv, and delete the damaged one's claim and pod. %s", next.pod.Name, orSnapshot)
		}
	}
	return store.Remove(ctx, next.memberID)
}

// MayPauseMember says whether one member may be defragmented, which stops it for a while. The other two then have to make the quorum.
// In a roll, all three can be ready just before the next is stopped.
func MayPauseMember(ready int32, isRolling bool, healing plane.Verdict) bool {
	return ready == Members && !isRolling && !healing.IsUnmet()
}

// lastExit gives the end of a member's log, if it keeps exiting by itself while the others run the same template.
func lastExit(pod corev1.Pod, all []corev1.Pod) (lastWords string, keepsDying bool) {
	const firstCodeOfSignal = 128
	revision := func(pod corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }
	if pod.DeletionTimestamp != nil || slices.ContainsFunc(all, func(other corev1.Pod) bool { return revision(other) != revision(pod) }) {
		return "", false
	}
	status := kube.StatusOf(pod, containerName)
	ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	if status.RestartCount == 0 || status.State.Running != nil || ended == nil {
		return "", false
	}
	hasExited := ended.Reason == "Error" || ended.Reason == "Completed"
	if hasExited && ended.ExitCode < firstCodeOfSignal {
		return ended.Message, true
	}
	return "", false
}

// differsFromPeers is how etcd's check for corruption fails.
const differsFromPeers = "found data inconsistency with peers"

// signsOfLostData are in what etcd says, or in the stack of its panic, when its files are empty, damaged or out of date.
var signsOfLostData = []string{
	differsFromPeers,
	"has already been bootstrapped",
	"Was the raft log corrupted, truncated, or lost?", "(*raftLog).commitTo",
	"crc mismatch", "wal: max entry size limit exceeded", "wal: file not found", "wal: snapshot not found", "proto: ",
	"invalid database", "checksum error", "go.etcd.io/bbolt",
	"failed to recover v3 backend from snapshot",
}

// signsOfNodeFault are the system's own errors. A new volume would not mend those, and the data may well be sound.
var signsOfNodeFault = []string{
	"no space left on device", "disk quota exceeded", "permission denied", "read-only file system", "input/output error",
	"too many open files", "cannot allocate memory", "out of memory",
}

// ShowsLostData says whether the end of a member's log proves that its volume is of no more use.
func ShowsLostData(lastWords string) bool {
	isSaid := func(sign string) bool { return strings.Contains(lastWords, sign) }
	return slices.ContainsFunc(signsOfLostData, isSaid) && !slices.ContainsFunc(signsOfNodeFault, isSaid)
}

// empty gives a member that is no longer part of the cluster a new volume. The StatefulSet makes both again.
func (e Etcd) empty(ctx context.Context, h kube.Host, pod corev1.Pod) error {
	volume, err := kube.GetCached[corev1.PersistentVolumeClaim](ctx, h, e.Key(dataVolume+"-"+pod.Name))
	if volume != nil {
		err = dropVolume(ctx, h, volume)
	}
	if err != nil {
		return err
	}
	return kube.Delete(ctx, h, &pod)
}

// allEmpty says whether every member has died of finding no data of its own, and no cluster to join.
func allEmpty(pods []corev1.Pod) bool {
	return len(pods) == Members && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		status := kube.StatusOf(pod, containerName)
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		isEmpty := !status.Ready && ended != nil && strings.Contains(ended.Message, "cannot fetch cluster info")
		return !isEmpty
	})
}
