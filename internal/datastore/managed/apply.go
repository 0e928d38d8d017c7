package managed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const smallestQuota = 16 << 20

// Kubernetes takes a StorageClass with either annotation for a default one.
const (
	defaultClassAnnotation     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultClassAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
)

// Applied is how the members stand after Apply.
type Applied struct {
	// Keys are nil if they could not be read.
	Keys *Keys
	// IsSpecUsable is false if the spec, or the keys, kept Apply from doing anything.
	IsSpecUsable bool
	// Expiry is when the first of their certificates ends.
	Expiry time.Time
	// IsRolling is true if they are being replaced. The cache may not show that yet.
	IsRolling bool
	// IsOnTrial is true if they were left as they are, since a new image has yet to pass its trial.
	IsOnTrial bool
}

// Apply makes or updates everything that the etcd runs on. While a rebuild keeps the members down, it does that one's work.
func (e Etcd) Apply(ctx context.Context, h kube.Host, spec hangarv1.ManagedEtcd, mirror plane.Mirror, ownImage OwnImage, now time.Time) (Applied, error) {
	l, err := e.computeLayout(ctx, h, spec, mirror, ownImage)
	if err != nil {
		return e.asItStands(ctx, h), err
	}
	keys, err := e.openKeys(ctx, h, now)
	if err != nil {
		return e.asItStands(ctx, h), err
	}
	applied := Applied{Keys: &keys, IsSpecUsable: true}
	// etcd reads its certificates again for each connection, so renewing them restarts nothing.
	files, err := kube.SyncCertificates(ctx, h, e.owned(e.FilesSecret()), "", e.rotate, func(current pki.Files) (pki.Files, error) {
		return e.memberFiles(keys, current, now)
	})
	if err != nil {
		return applied, err
	}
	applied.Expiry = files.Expiry()
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return applied, err
	}
	keys, err = e.noteSpread(ctx, h, keys, pods)
	if err != nil {
		return applied, err
	}
	l.rebuild, l.isSpread, l.authorities = keys.Rebuilds.Current, keys.IsSpread, kube.Digest(keys.CA.Bundle(), keys.PeerCA.Bundle())
	if err := e.prepare(ctx, h, l, keys, now); err != nil {
		return applied, err
	}

	if l.rebuild.KeepsMembersDown() {
		members, err := e.applyMembers(ctx, h, l.withRunningImage(), 0)
		if err != nil {
			return applied, err
		}
		return applied, e.workWhileDown(ctx, h, l, keys, members)
	}
	if areGone, err := e.removeFillers(ctx, h); !areGone {
		return applied, plane.VerdictOr(err, plane.Wait(v1alpha2.ReasonRebuilding, "The members start once the pods that have made their volumes have gone."))
	}
	reviveErr := e.reviveTrimmers(ctx, h, l) // a refusal must not keep the other changes from the members
	// The old image with the rest of the change would start a roll, and a second change in mid-roll can stop two members at once.
	if err := e.tryImage(ctx, h, l, now); err != nil {
		applied.IsOnTrial = true
		if l.rebuild.Phase == Starting && l.rebuild.From != "" { // no member runs, and they need not wait for the trial
			_, startErr := e.applyMembers(ctx, h, l.withRunningImage(), Members)
			err = cmp.Or(startErr, err)
		}
		return applied, err
	}
	members, err := e.applyMembers(ctx, h, l, Members)
	if err != nil {
		return applied, err
	}
	applied.IsRolling = isRolling(members)
	return applied, cmp.Or(e.replaceStuck(ctx, h, members), reviveErr)
}

// asItStands is the result when nothing could be applied. It has the keys, so that a store which serves is still watched for going back in time.
func (e Etcd) asItStands(ctx context.Context, h kube.Host) Applied {
	secret, _ := kube.GetLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret())) // the first failure is the one to report
	if secret == nil {
		return Applied{}
	}
	keys, err := e.parseKeys(secret)
	if err != nil {
		return Applied{}
	}
	return Applied{Keys: &keys}
}

// prepare sees to what must exist before the members do.
func (e Etcd) prepare(ctx context.Context, h kube.Host, l layout, keys Keys, now time.Time) error {
	if err := ensurePriorityClass(ctx, h); err != nil {
		return err
	}
	for _, object := range e.fixtures() {
		if _, err := kube.Apply(ctx, h, object); err != nil {
			return err
		}
	}
	// The keeper comes first, since its snapshots may be all that is left.
	if err := e.applyKeeper(ctx, h, l, keys, now); err != nil {
		return err
	}
	if keys.Formed && l.isNew {
		if err := e.awaitVolumes(ctx, h, l); err != nil {
			return err
		}
	}
	return e.ensureSnapshotClaim(ctx, h, l)
}

// awaitVolumes is for a store that has served, and has no StatefulSet. A new one would make empty volumes
// under the names of those that a restore has yet to bring back.
func (e Etcd) awaitVolumes(ctx context.Context, h kube.Host, l layout) error {
	if err := e.reclaimVolumes(ctx, h, l); err != nil {
		return err
	}
	count, err := e.countVolumes(ctx, h)
	if err != nil || count >= Quorum || l.rebuild.KeepsMembersDown() {
		return err
	}
	return plane.Stall(v1alpha2.ReasonDataMissing, "The store has served, and its volumes are missing. Restore the claims %s and its two siblings. %s", e.Key(e.volume(0)), orSnapshot)
}

const orSnapshot = "Or set the annotation " + hangarv1.RestoreSnapshotAnnotation + " to one of status.snapshots."

// podsOfApp lists one kind of the store's pods, by name.
func (e Etcd) podsOfApp(ctx context.Context, h kube.Host, app string) ([]corev1.Pod, error) {
	pods, err := kube.PodsOf(ctx, h, hangarv1.StorageNamespace, e.Store)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Labels[appLabel] != app }), err
}

// memberPods lists the members' pods, by name.
func (e Etcd) memberPods(ctx context.Context, h kube.Host) ([]corev1.Pod, error) {
	pods, err := e.podsOfApp(ctx, h, memberApp)
	return slices.DeleteFunc(pods, IsFiller), err
}

// replaceStuck deletes the members that cannot run with an outdated template. A StatefulSet replaces one pod and waits
// for it to be ready, which takes a quorum, so a corrected image or placement would never reach the other two.
func (e Etcd) replaceStuck(ctx context.Context, h kube.Host, members *appsv1.StatefulSet) error {
	pods, err := e.memberPods(ctx, h)
	if err != nil || members.Status.ObservedGeneration != members.Generation {
		return err
	}
	for _, pod := range pods {
		_, hasTrouble := kube.PodTrouble([]corev1.Pod{pod})
		isOutdated := pod.Labels[appsv1.StatefulSetRevisionLabel] != members.Status.UpdateRevision
		// One that lacks only its trimmer is part of the quorum, and reviveTrimmers sees to it.
		if hasTrouble && isOutdated && !kube.StatusOf(pod, containerName).Ready {
			if err := kube.Delete(ctx, h, &pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// computeLayout checks the spec against the volumes that exist, and grows them.
func (e Etcd) computeLayout(ctx context.Context, h kube.Host, spec hangarv1.ManagedEtcd, mirror plane.Mirror, ownImage OwnImage) (layout, error) {
	if ownImage.Name == "" {
		return layout{}, plane.Stall(v1alpha2.ReasonImageUnavailable, "A managed etcd needs Hangar's own image, which the manager does not know: start it with --sidecar-image.")
	}
	if err := Check(spec); err != nil {
		return layout{}, err
	}
	size := *cmp.Or(spec.Size, &defaultVolume)
	l := layout{spec: spec, image: cmp.Or(spec.Image, mirror.EtcdImage()), size: size, capacity: size, wantedSize: size, ownImage: ownImage}

	running, err := kube.GetCachedOrLive[appsv1.StatefulSet](ctx, h, e.Key(e.Name()))
	if err != nil {
		return layout{}, err
	}
	l.isNew = running == nil
	if !l.isNew {
		l.runningImage = running.Spec.Template.Spec.Containers[0].Image
	}
	if l.isNew || len(running.Spec.VolumeClaimTemplates) == 0 {
		l.class, err = storageClass(ctx, h, e.Store, spec.StorageClassName)
		return l, err
	}
	template := running.Spec.VolumeClaimTemplates[0].Spec
	l.class, l.size = *cmp.Or(template.StorageClassName, new("")), *template.Resources.Requests.Storage()
	if spec.StorageClassName != "" && spec.StorageClassName != l.class {
		return layout{}, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.managed.storageClassName cannot be changed: the volumes are of class %s.", l.class)
	}
	l.capacity, err = e.growVolumes(ctx, h, size)
	return l, err
}

// growVolumes asks for the size on each volume, and returns how much of it all members have so far.
func (e Etcd) growVolumes(ctx context.Context, h kube.Host, size resource.Quantity) (resource.Quantity, error) {
	capacity := size
	for _, name := range e.allVolumes() {
		volume, err := kube.GetCached[corev1.PersistentVolumeClaim](ctx, h, e.Key(name))
		if err != nil {
			return capacity, err
		}
		if volume == nil || volume.Status.Phase != corev1.ClaimBound {
			continue
		}
		if has := volume.Status.Capacity.Storage(); has.Cmp(capacity) < 0 && name != e.snapshotVolume() {
			capacity = *has
		}
		wanted := e.claimSize(name, size)
		switch asked := volume.Spec.Resources.Requests.Storage(); asked.Cmp(wanted) {
		case 1:
			return capacity, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.managed.size cannot shrink: volume %s has %s.", volume.Name, asked)
		case -1:
			before := volume.DeepCopy()
			volume.Spec.Resources.Requests[corev1.ResourceStorage] = wanted
			if err := h.Client.Patch(ctx, volume, client.MergeFrom(before)); err != nil {
				return capacity, kube.WriteError(err, volume)
			}
		}
	}
	return capacity, nil
}

// storageClass finds the class for new volumes. Without one nothing is made, since a claim's class cannot be corrected later.
func storageClass(ctx context.Context, h kube.Host, store, named string) (string, error) {
	var classes storagev1.StorageClassList
	if err := h.Client.List(ctx, &classes); err != nil {
		return "", fmt.Errorf("listing StorageClasses: %w", err)
	}
	var chosen *storagev1.StorageClass
	for _, class := range classes.Items {
		isDefault := class.Annotations[defaultClassAnnotation] == "true" || class.Annotations[betaDefaultClassAnnotation] == "true"
		// Of several defaults, Kubernetes takes the newest.
		isNewest := chosen == nil || chosen.CreationTimestamp.Before(&class.CreationTimestamp)
		isBestDefault := named == "" && isDefault && isNewest
		if class.Name == named || isBestDefault {
			chosen = &class
		}
	}
	switch {
	case chosen != nil:
		return chosen.Name, nil
	case named != "":
		return "", plane.Stall(v1alpha2.ReasonNoStorageClass, "StorageClass %s does not exist. Create it, or change spec.managed.storageClassName of DataStore %s.", named, store)
	default:
		return "", plane.Stall(v1alpha2.ReasonNoStorageClass,
			"There is no default StorageClass for etcd's volumes. Mark one as the default, or set spec.managed.storageClassName of DataStore %s.", store)
	}
}

// EnsureNamespace gives the namespace no label of clusterctl's or Helm's, so that neither removes it.
func EnsureNamespace(ctx context.Context, h kube.Host) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: hangarv1.StorageNamespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	return kube.WriteError(client.IgnoreAlreadyExists(h.Client.Create(ctx, namespace)), namespace)
}

// Observed is how the members' pods stand.
type Observed struct {
	Ready int32
	// Trouble is what the others wait for.
	Trouble plane.Verdict
	// Apart is the verdict of the condition MembersApart.
	Apart plane.Verdict
}

// Observe looks at the members' pods.
func (e Etcd) Observe(ctx context.Context, h kube.Host) Observed {
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return Observed{Trouble: plane.VerdictOf(err)}
	}
	if allEmpty(pods) {
		return Observed{Trouble: plane.Stall(v1alpha2.ReasonDataMissing,
			"Every member's volume is empty, and etcd is not started anew. Restore the volumes of StatefulSet %s. If their claims were deleted, they are still there, as Released PersistentVolumes. %s", e.Key(e.Name()), orSnapshot)}
	}
	trouble, _ := kube.PodTrouble(pods)
	starting := plane.Wait(v1alpha2.ReasonPodsStarting, "Waiting for %d of the %d pods of StatefulSet %s to be ready.", Quorum, Members, e.Key(e.Name()))
	return Observed{Ready: int32(len(pods) - len(notReady(pods))), Trouble: cmp.Or(trouble, starting), Apart: apart(pods)}
}
