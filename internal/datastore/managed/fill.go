package managed

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/snapshot"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

// A filler is a pod that makes one member's volume, while the members are down. It has the members' labels, since it decides which node
// a new volume belongs to, and each rule that places the members has to place it. For that it also stays until all three are done.

const (
	// fillerLabel holds the name of the member whose volume a filler has.
	fillerLabel   = "hangar.cluster.x-k8s.io/fills"
	fillContainer = "fill"
	scratchDir    = "/scratch"
	// neverReady is a readiness gate that no one opens. It keeps a filler out of the members' Service.
	neverReady = "hangar.cluster.x-k8s.io/member"
)

// IsFiller says whether a pod in the storage namespace fills a member's volume.
func IsFiller(pod corev1.Pod) bool { return pod.Labels[fillerLabel] != "" }

func (e Etcd) fillers(ctx context.Context, h kube.Host) ([]corev1.Pod, error) {
	pods, err := kube.PodsOf(ctx, h, hangarv1.StorageNamespace, e.Store)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !IsFiller(pod) }), err
}

// workWhileDown does the work of Stopping or Filling, and says what that waits for. Once it is done, it saves the next phase.
func (e Etcd) workWhileDown(ctx context.Context, h kube.Host, l layout, keys Keys, members *appsv1.StatefulSet) error {
	var err error
	if keys.Rebuilds.Current.Phase == Stopping {
		err = e.awaitMembersGone(ctx, h, members)
	} else {
		keys, err = e.fill(ctx, h, l, keys)
	}
	if err == nil {
		err = e.SaveRebuilds(ctx, h, keys, keys.Rebuilds.Advanced())
	}
	return plane.VerdictOr(err, plane.Retry(v1alpha2.ReasonRebuilding, "The members' volumes are being made."))
}

// awaitMembersGone does not ask the cache: a filler must never share a volume with a member that runs.
func (e Etcd) awaitMembersGone(ctx context.Context, h kube.Host, members *appsv1.StatefulSet) error {
	if members.Status.ObservedGeneration < members.Generation {
		return plane.Wait(v1alpha2.ReasonRebuilding, "The store is being rebuilt from a snapshot. Waiting for its members to stop.")
	}
	for i := range Members {
		pod, err := kube.GetLive[corev1.Pod](ctx, h, e.Key(e.member(i)))
		if err != nil {
			return err
		}
		if pod != nil {
			return plane.Wait(v1alpha2.ReasonRebuilding, "The store is being rebuilt from a snapshot. Waiting for pod %s to go. If its node is lost, delete the Node.", pod.Name)
		}
	}
	return nil
}

// fill returns no error once every volume is made.
func (e Etcd) fill(ctx context.Context, h kube.Host, l layout, keys Keys) (Keys, error) {
	existing, err := e.fillers(ctx, h)
	if err != nil {
		return keys, err
	}
	var running []corev1.Pod
	for i := range Members {
		pod, err := e.syncFiller(ctx, h, l, i, existing)
		if err != nil {
			return keys, err
		}
		running = append(running, *pod)
	}
	if slices.ContainsFunc(running, func(pod corev1.Pod) bool { return !hasSucceeded(pod, fillContainer) }) {
		trouble, _ := kube.PodTrouble(running)
		return keys, cmp.Or(trouble, plane.Wait(v1alpha2.ReasonRebuilding, "The members' volumes are being made, by pods such as %s.", running[0].Name))
	}
	return e.noteSpread(ctx, h, keys, running)
}

// hasSucceeded says whether one container of a pod has ended without an error.
func hasSucceeded(pod corev1.Pod, container string) bool {
	ended := kube.StatusOf(pod, container).State.Terminated
	return ended != nil && ended.ExitCode == 0
}

// syncFiller returns one member's filler. It makes that, and its claim, once every outdated one has gone.
func (e Etcd) syncFiller(ctx context.Context, h kube.Host, l layout, member int, existing []corev1.Pod) (*corev1.Pod, error) {
	claim, err := e.ensureClaim(ctx, h, l, e.volume(member))
	if err != nil {
		return nil, err
	}
	wanted, err := e.filler(l, member)
	if err != nil {
		return nil, err
	}
	// A volume that exists may be bound to a node, and to insist on another would leave the pod pending.
	isPlaced := claim.Status.Phase == corev1.ClaimBound
	if !isPlaced {
		wanted.Spec.TopologySpreadConstraints = e.withSpread(wanted.Spec.TopologySpreadConstraints)
	}
	for _, pod := range existing {
		if pod.Labels[fillerLabel] != e.member(member) {
			continue
		}
		trouble, _ := kube.PodTrouble([]corev1.Pod{pod})
		isSpreadInVain := isPlaced && trouble.Reason == v1alpha2.ReasonPodUnschedulable && pod.Annotations[spreadAnnotation] != ""
		if pod.Name == wanted.Name && pod.Status.Phase != corev1.PodFailed && !isSpreadInVain {
			return &pod, nil
		}
		return wanted, kube.Delete(ctx, h, &pod)
	}
	if !isPlaced {
		wanted.Annotations = map[string]string{spreadAnnotation: "true"}
	}
	return wanted, kube.WriteError(client.IgnoreAlreadyExists(h.Client.Create(ctx, wanted)), wanted)
}

// spreadAnnotation marks a filler that insists on a node of its own. The cache does not keep a pod's spec.
const spreadAnnotation = "hangar.cluster.x-k8s.io/spread"

// filler renders the pod. It is named after its spec, which cannot be changed.
func (e Etcd) filler(l layout, member int) (*corev1.Pod, error) {
	rebuild := l.rebuild
	fill := ownProgram(l, fillContainer, slices.Concat([]string{snapshot.FillCommand}, e.identityFlags(e.member(member)), []string{
		"--id=" + rebuild.ID,
		"--snapshot=" + rebuild.From,
		fmt.Sprint("--revision=", rebuild.Revision),
		fmt.Sprint("--keep-old=", rebuild.Saved == ""),
		"--keeper=" + e.keeperAddress().String(),
		"--scratch=" + scratchDir,
		"--files=" + pkiDir,
	}))
	fill.VolumeMounts = append(memberMounts(), corev1.VolumeMount{Name: "scratch", MountPath: scratchDir})

	spec := e.podSpec(l, e.FilesSecret())
	spec.InitContainers = []corev1.Container{fill}
	// It asks for what its member will, so that the volume is made where that fits. Its trimmer is there only for those requests, and deletes nothing while no etcd runs.
	spec.Containers = []corev1.Container{ownProgram(l, snapshot.IdleCommand, []string{snapshot.IdleCommand}), trimmerOf(l)}
	spec.Containers[0].Resources = memberResources(l)
	spec.PriorityClassName = podspec.StorePriorityClass
	spec.Volumes = append(spec.Volumes, claimVolume(e.volume(member)), corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: neverReady}}
	spec.ImagePullSecrets = e.pullSecretsOf(l)
	spec.TerminationGracePeriodSeconds = new(int64(1))

	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, fmt.Errorf("encoding the filler of %s: %w", e.member(member), err)
	}
	meta := e.owned(e.member(member) + "-fill-" + kube.Digest(encoded)[:8])
	meta.Labels[fillerLabel] = e.member(member)
	return &corev1.Pod{ObjectMeta: meta, Spec: spec}, nil
}

// removeFillers says whether all have gone, so that the members can have the volumes.
func (e Etcd) removeFillers(ctx context.Context, h kube.Host) (areGone bool, err error) {
	pods, err := e.fillers(ctx, h)
	if err != nil {
		return false, err
	}
	return len(pods) == 0, deletePods(ctx, h, slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }))
}
