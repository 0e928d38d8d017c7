package managed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A PersistentVolume that has held the store's data is set to Retain, so that it outlives its claim and the namespace.

const (
	// storeAnnotation is the UID of the DataStore whose data a volume holds. One that is made again under the same name starts over.
	storeAnnotation = "hangar.cluster.x-k8s.io/datastore"
	// policyAnnotation is the reclaim policy that the volume had before.
	policyAnnotation = "hangar.cluster.x-k8s.io/reclaim-policy"
)

func claimSpec(class string, size resource.Quantity) corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		StorageClassName: &class,
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
	}
}

// claimSize is what that claim asks for, given the members' size. The snapshots get half as much again, so that three of a full store fit:
// the one that undoes a rebuild, the newest, and the one that is being written.
func (e Etcd) claimSize(name string, members resource.Quantity) resource.Quantity {
	if name != e.snapshotVolume() {
		return members
	}
	return *resource.NewQuantity(members.Value()/2*3, members.Format)
}

func claimVolume(name string) corev1.Volume {
	return corev1.Volume{Name: dataVolume, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
}

// ensureClaim returns the claim of that name, and makes it if there is none.
func (e Etcd) ensureClaim(ctx context.Context, h kube.Host, l layout, name string) (*corev1.PersistentVolumeClaim, error) {
	claim, err := kube.GetCachedOrLive[corev1.PersistentVolumeClaim](ctx, h, e.Key(name))
	if claim != nil || err != nil {
		return claim, err
	}
	claim = &corev1.PersistentVolumeClaim{ObjectMeta: e.unowned(name), Spec: claimSpec(l.class, e.claimSize(name, l.wantedSize))}
	return claim, kube.WriteError(h.Client.Create(ctx, claim), claim)
}

// RetainVolumes sets the volumes of the ready members, and that of the snapshots, to Retain.
func (e Etcd) RetainVolumes(ctx context.Context, h kube.Host) error {
	pods, err := e.memberPods(ctx, h)
	if err != nil {
		return err
	}
	claims := []string{e.snapshotVolume()}
	for _, pod := range pods {
		if kube.IsReady(pod) { // an empty volume must never pass for one with data
			claims = append(claims, dataVolume+"-"+pod.Name)
		}
	}
	for _, name := range claims {
		err = errors.Join(err, e.retain(ctx, h, name))
	}
	return err
}

func (e Etcd) retain(ctx context.Context, h kube.Host, claimName string) error {
	claim, err := kube.GetCached[corev1.PersistentVolumeClaim](ctx, h, e.Key(claimName))
	if claim == nil || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil {
		return err
	}
	volume, err := kube.GetCachedOrLive[corev1.PersistentVolume](ctx, h, types.NamespacedName{Name: claim.Spec.VolumeName})
	if volume == nil {
		return err
	}
	if volume.Annotations[storeAnnotation] == string(e.UID) && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		return nil
	}
	changed := volume.DeepCopy()
	metav1.SetMetaDataLabel(&changed.ObjectMeta, plane.OwnerLabel, e.Store)
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, storeAnnotation, string(e.UID))
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, policyAnnotation, cmp.Or(volume.Annotations[policyAnnotation], string(volume.Spec.PersistentVolumeReclaimPolicy)))
	changed.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	return kube.WriteError(h.Client.Patch(ctx, changed, client.MergeFrom(volume)), changed)
}

// dropVolume deletes a claim whose data is of no use, and lets its volume go as it would have without Hangar.
func dropVolume(ctx context.Context, h kube.Host, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName == "" {
		return kube.Delete(ctx, h, claim)
	}
	volume, err := kube.GetLive[corev1.PersistentVolume](ctx, h, types.NamespacedName{Name: claim.Spec.VolumeName})
	if err != nil {
		return err
	}
	if volume != nil && volume.Annotations[policyAnnotation] != "" {
		changed := volume.DeepCopy()
		changed.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimPolicy(volume.Annotations[policyAnnotation])
		delete(changed.Annotations, storeAnnotation)
		if err := h.Client.Patch(ctx, changed, client.MergeFrom(volume)); err != nil {
			return kube.WriteError(err, changed)
		}
	}
	return kube.Delete(ctx, h, claim)
}

// newestVolumes finds, for each of the store's claims, its newest retained volume. An older one is that of a member which was replaced, and is out of date.
func (e Etcd) newestVolumes(ctx context.Context, h kube.Host) (map[string]corev1.PersistentVolume, error) {
	var all corev1.PersistentVolumeList
	if err := h.Live.List(ctx, &all, client.MatchingLabels{plane.OwnerLabel: e.Store}); err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	slices.SortFunc(all.Items, func(a, b corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	newest := map[string]corev1.PersistentVolume{}
	for _, volume := range all.Items {
		claim := volume.Spec.ClaimRef
		isOurs := volume.Annotations[storeAnnotation] == string(e.UID) && claim != nil && claim.Namespace == hangarv1.StorageNamespace
		if isOurs && volume.DeletionTimestamp == nil {
			newest[claim.Name] = volume
		}
	}
	return newest, nil
}

// releasedVolumes are those of the newest that have lost their claims.
func (e Etcd) releasedVolumes(ctx context.Context, h kube.Host) (map[string]corev1.PersistentVolume, error) {
	volumes, err := e.newestVolumes(ctx, h)
	maps.DeleteFunc(volumes, func(_ string, volume corev1.PersistentVolume) bool { return volume.Status.Phase == corev1.VolumeBound })
	return volumes, err
}

// ensureSnapshotClaim gives the keeper its volume. If the claim was deleted, that is the one which has the snapshots, even if it still shows as bound.
func (e Etcd) ensureSnapshotClaim(ctx context.Context, h kube.Host, l layout) error {
	name := e.snapshotVolume()
	claim, err := kube.GetCachedOrLive[corev1.PersistentVolumeClaim](ctx, h, e.Key(name))
	if claim != nil || err != nil {
		return err
	}
	volumes, err := e.newestVolumes(ctx, h)
	if err != nil {
		return err
	}
	if volume, isThere := volumes[name]; isThere {
		return e.reclaim(ctx, h, l, volume)
	}
	_, err = e.ensureClaim(ctx, h, l, name)
	return err
}

// reclaimVolumes makes a claim again for each retained volume that has lost its own.
func (e Etcd) reclaimVolumes(ctx context.Context, h kube.Host, l layout) error {
	released, err := e.releasedVolumes(ctx, h)
	for _, volume := range released {
		err = errors.Join(err, e.reclaim(ctx, h, l, volume))
	}
	return err
}

func (e Etcd) reclaim(ctx context.Context, h kube.Host, l layout, volume corev1.PersistentVolume) error {
	name := volume.Spec.ClaimRef.Name
	log.FromContext(ctx).Info("Claiming a retained volume again", "claim", name, "volume", volume.Name)
	// Without the old claim's UID, the volume waits for any claim of that name.
	freed := volume.DeepCopy()
	freed.Spec.ClaimRef = &corev1.ObjectReference{Namespace: hangarv1.StorageNamespace, Name: name}
	if err := h.Client.Patch(ctx, freed, client.MergeFromWithOptions(&volume, client.MergeFromWithOptimisticLock{})); err != nil {
		return kube.WriteError(err, freed)
	}
	// A provisioner may have rounded the size up, and a claim for more than the spec's would pass for a wish to shrink.
	size := slices.MinFunc([]resource.Quantity{e.claimSize(name, l.wantedSize), *volume.Spec.Capacity.Storage()}, func(a, b resource.Quantity) int { return a.Cmp(b) })
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: e.unowned(name), Spec: claimSpec(volume.Spec.StorageClassName, size)}
	claim.Spec.VolumeName = volume.Name
	return kube.WriteError(client.IgnoreAlreadyExists(h.Client.Create(ctx, claim)), claim)
}
